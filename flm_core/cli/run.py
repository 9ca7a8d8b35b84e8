"""`flm run`"""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..settings import model_argument, options
from ..terminal import echo_piece, progress_bars
from .fastflowlm import idle_flags
from .flags import key_flag, max_tokens_flag, model_flags, url_flag

if TYPE_CHECKING:
    from ..client.api import Client

_HELP = """\
/input FILE QUESTION  Ask about a picture or a video. Put quotes around a name with spaces.
/clear                Forget the conversation.
/bye                  Leave, as does Ctrl+D. Ctrl+C stops an answer."""
_INPUT = re.compile(r"""/input\s+(?:"([^"]+)"|'([^']+)'|(\S+))\s*(.*)""")


@click.command()
@model_argument
@max_tokens_flag(4096)
@url_flag
@key_flag
@model_flags
@options("ctx_len")
@idle_flags
def run(model: str | None, max_tokens: int, url: str | None, api_key: str | None, **flags: Any) -> None:
    """Chat with a model in the terminal.

    It starts a server of its own, unless --url names one.
    """
    from .private_server import connect

    history: list[dict[str, Any]] = []
    failed = False
    with connect(model, url, api_key, flags) as client:
        click.echo(f"Chatting with {client.model['id']}. /help lists the commands.", err=True)
        for line in _lines():
            if line in ("/bye", "/exit"):
                break
            if line == "/clear":
                history.clear()
            elif re.fullmatch(r"/[a-z?]+", line):
                click.echo(_HELP)
            else:
                try:
                    history += _exchange(client, history, line, max_tokens)
                except click.ClickException as error:
                    error.show()
                    failed = True
                except KeyboardInterrupt:
                    click.echo("\nStopped.", err=True)
    if failed and not sys.stdin.isatty():  # A script has no other way to tell.
        raise SystemExit(1)


def _lines() -> Iterator[str]:
    with suppress(ImportError):
        importlib.import_module("readline")  # Gives `input` editing and history, where it exists.
    with suppress(EOFError):
        while True:
            if line := click.format_filename(input(">>> " if sys.stdin.isatty() else "")).strip():
                yield line


def _exchange(
    client: "Client", history: list[dict[str, Any]], line: str, max_tokens: int
) -> list[dict[str, Any]]:
    """Print the answer to a line, and return both as messages."""
    from ..client.content import text_part, user
    from ..client.files import part_of_file

    with ExitStack() as bars:
        report = bars.enter_context(progress_bars())
        content = [text_part(line)]
        if match := _INPUT.fullmatch(line):
            path = Path(match[1] or match[2] or match[3]).expanduser()
            content = [
                part_of_file(path, client, report, partial(click.echo, err=True)),
                text_part(match[4] or "Describe this."),
            ]

        def show(text: str) -> None:
            bars.close()
            echo_piece(text)

        question = user(*content)
        answer = client.ask([*history, question], report, show, max_tokens=max_tokens)
    click.echo()
    return [question, {"role": "assistant", "content": answer.text}]

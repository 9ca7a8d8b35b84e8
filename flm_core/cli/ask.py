"""`flm ask`"""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import click

from ..terminal import echo_piece, progress_bars
from .flags import fps_flag, json_flag, key_flag, max_tokens_flag, model_flag, question_argument, url_flag


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@question_argument
@fps_flag("Frames to take from a second of video.")
@click.option("--max-frames", type=click.IntRange(min=1), help="Most frames to take from each video.")
@max_tokens_flag(512)
@json_flag
@model_flag
@url_flag
@key_flag
def ask(
    files: tuple[Path, ...],
    question: str,
    fps: float | None,
    max_frames: int | None,
    max_tokens: int,
    as_json: bool,
    **server: str | None,
) -> None:
    """Ask a running server about pictures and videos.

    Without --fps or --max-frames, a video gives 2 frames a second, but at most 16, evenly spread.
    """
    from ..client.api import Client
    from ..client.content import text_part
    from ..client.files import file_parts

    with Client(**server) as client, ExitStack() as bars:
        report = bars.enter_context(progress_bars())
        parts = [part for path in files for part in file_parts(path, client, report, fps, max_frames)]

        def show(text: str) -> None:
            bars.close()
            if not as_json:
                echo_piece(text)

        message = {"role": "user", "content": [*parts, text_part(question)]}
        answer = client.ask([message], report, show, max_tokens=max_tokens, temperature=0)
    click.echo(json.dumps(asdict(answer)) if as_json else "")
    if answer.finish_reason == "length":
        click.echo("The answer was cut short; raise --max-tokens for the rest.", err=True)

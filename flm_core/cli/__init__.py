"""The `flm` command. A subcommand is imported only when it is needed."""

import importlib
import io
import sys
from typing import Any

import click

from flm_plugins.base import ModelError, RequestError

from ..registry import DuplicateModel, UnknownModel

COMMANDS = {
    **{name: name for name in ("serve", "ask", "watch", "scan", "run", "bench")},
    **dict.fromkeys(("pull", "list", "check", "remove", "devices", "validate"), "models"),
    **dict.fromkeys(("port", "version", "help"), "serve"),
}
"""The module of each."""


class _LazyGroup(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        """On Windows click expands wildcards, which is right for files, and not for `--cors-origins *`."""
        options["windows_expand_args"] = sys.argv[1:2] in (["ask"], ["scan"])
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ModelError, RequestError, UnknownModel, DuplicateModel) as error:
            raise click.ClickException(str(error)) from error


@click.group("flm", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(None, "-v", "--version", package_name="flm-frames", message="flm-frames %(version)s")
def main() -> None:
    """Ask a small model about video frames."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # On Windows, a file or a pipe would get the ANSI code page.
            stream.reconfigure(encoding="utf-8", errors="replace")

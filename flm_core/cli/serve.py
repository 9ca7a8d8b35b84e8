"""`flm serve`, and the commands that describe it."""

import json
import socket
import sys
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import click

from ..registry import DuplicateModel, Registry, UnknownModel
from ..settings import FLAGS, Settings, model_argument, options
from .fastflowlm import idle_flags
from .flags import json_flag


@click.command()
@model_argument
@options(*FLAGS)
@idle_flags
@click.option(
    "--waitress",
    is_flag=True,
    default=sys.platform == "win32",
    envvar="FLM_WAITRESS",
    help="Serve with waitress instead of gunicorn, as on Windows.",
)
def serve(waitress: bool, **flags: Any) -> None:
    """Serve MODEL, by default minicpm-v-4.7:1b, fetching it if need be."""
    from ..http import servers as server

    settings = Settings.from_env(**flags)
    if waitress and not find_spec("waitress"):
        raise click.ClickException("--waitress needs that server: pip install waitress")
    try:
        registry = Registry(settings)
        if settings.model:
            registry.find()
    except DuplicateModel as error:
        raise click.ClickException(str(error)) from None
    except UnknownModel as error:
        broken = "".join(f"\nThe plugin {plugin} is broken: {why}" for plugin, why in registry.broken.items())
        raise click.ClickException(f"{error}{broken}") from None
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {settings.address}: {str(error.strerror).partition(' (while')[0]}. "
            "Stop what is using it, or choose another --port or --host."
        ) from None
    (server.run_waitress if waitress else server.run_gunicorn)(settings)


@click.command("port")
@json_flag
@options("port")
def show_port(as_json: bool, port: int) -> None:
    """Print the port that `flm serve` would listen on."""
    click.echo(json.dumps({"port": port}) if as_json else f"Server Port: {port}")  # FastFlowLM's two forms


@click.command()
@json_flag
def version(as_json: bool) -> None:
    """Print the version."""
    number = metadata.version("flm-frames")
    click.echo(json.dumps({"version": number}) if as_json else f"flm-frames {number}")


@click.command("help")
@click.pass_context
def show_help(context: click.Context) -> None:
    """Show this message."""
    click.echo(context.find_root().get_help())

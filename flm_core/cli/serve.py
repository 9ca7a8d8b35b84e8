"""`flm serve`"""

import socket
import sys
from typing import Any

import click

from ..registry import DuplicateModel, Registry, UnknownModel
from ..settings import FLAGS, Settings, model_argument, options


@click.command()
@model_argument
@options(*FLAGS)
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

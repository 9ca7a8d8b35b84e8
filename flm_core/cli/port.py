"""`flm port`"""

import json

import click

from ..settings import options
from .flags import json_flag


@click.command("port")
@json_flag
@options("port")
def show_port(as_json: bool, port: int) -> None:
    """Print the port that `flm serve` would listen on."""
    click.echo(json.dumps({"port": port}) if as_json else f"Server Port: {port}")  # FastFlowLM's two forms

"""`flm version`"""

import json
from importlib import metadata

import click

from .flags import json_flag


@click.command()
@json_flag
def version(as_json: bool) -> None:
    """Print the version."""
    number = metadata.version("flm-frames")
    click.echo(json.dumps({"version": number}) if as_json else f"flm-frames {number}")

"""`flm remove`"""

from typing import Any

import click

from ..settings import options
from .flags import find_model


@click.command()
@click.argument("name", metavar="MODEL")
@options("model_path", "model_dir")
def remove(name: str, **flags: Any) -> None:
    """Delete what `flm pull` stored for a model."""
    model = find_model(name, flags)
    model.remove()
    click.echo(f"Nothing is stored for {model.name} any more.")

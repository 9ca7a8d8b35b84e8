"""`flm pull`"""

from typing import Any

import click

from ..terminal import echo_facts, progress_bars
from .flags import find_model, model_flags


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--force", is_flag=True, help="Do it all again, even if the model is installed.")
@model_flags
def pull(name: str, force: bool, **flags: Any) -> None:
    """Download a model and prepare it for this machine."""
    model = find_model(name, flags)
    with progress_bars() as report:
        model.prepare(report, force=force)
    click.echo(f"{model.name} is installed.")
    # The caches belong to a running server, and are always empty here.
    echo_facts({key: value for key, value in model.status().items() if key != "caches"})

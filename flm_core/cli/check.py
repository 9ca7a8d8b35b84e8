"""`flm check`"""

from typing import Any

import click

from ..terminal import echo_facts, progress_bars
from .flags import find_model, model_flags


@click.command()
@click.argument("name", metavar="MODEL")
@model_flags
def check(name: str, **flags: Any) -> None:
    """Verify a model's files, precision and device."""
    model = find_model(name, flags)
    with progress_bars() as report:
        result = model.check(report)
    click.echo(f"{model.name} {'passed' if result.passed else 'failed'} the check.")
    echo_facts(result.facts)
    if not result.passed:
        if not model.installed():
            click.echo(f"It is not installed with these options: run `flm pull {model.name}`.", err=True)
        raise SystemExit(1)

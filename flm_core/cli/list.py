"""`flm list`"""

import json
from dataclasses import asdict
from typing import Any

import click

from ..registry import Registry
from ..settings import Settings, options
from ..terminal import echo_table
from .flags import json_flag


@click.command("list")
@json_flag
@click.option("--quiet", is_flag=True, help="Print names only.")
@click.option("--filter", "which", type=click.Choice(["all", "installed", "not-installed"]), default="all")
@options("model_path", "precision")
def list_models(as_json: bool, quiet: bool, which: str, **flags: Any) -> None:
    """List the models, and any plugin that failed."""
    registry = Registry(Settings.from_env(**flags))
    broken = dict(registry.broken)
    rows: list[dict[str, Any]] = []
    for model in registry:
        try:
            installed = model.installed()
        except Exception as error:  # One plugin's fault must not hide the other models.
            broken[model.name] = f"{type(error).__name__}: {error}"
            continue
        if which in ("all", "installed" if installed else "not-installed"):
            about = {"description": model.description, "capabilities": asdict(model.capabilities)}
            rows.append({"name": model.name, "installed": installed, **about})

    if as_json:
        click.echo(json.dumps({"models": rows, "broken_plugins": broken}, indent=2))
        return
    if quiet:
        echo_table([[row["name"]] for row in rows])
    else:
        cells = [(row["name"], "yes" if row["installed"] else "no", row["description"]) for row in rows]
        echo_table([("MODEL", "INSTALLED", "DESCRIPTION"), *cells])
    for plugin, reason in broken.items():
        click.echo(f"The plugin {plugin} failed: {reason}", err=quiet)

"""The commands that work on the models themselves, with no server."""

import json
from dataclasses import asdict
from typing import Any

import click

from flm_plugins.base import Device

from ..registry import Registry
from ..settings import Settings, options
from ..terminal import echo_facts, echo_table, progress_bars
from .flags import find_model, json_flag, model_flags


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--force", is_flag=True, help="Do it all again, even if the model is installed.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
@model_flags
def pull(name: str, force: bool, quiet: bool, **flags: Any) -> None:
    """Download a model and prepare it for this machine."""
    model = find_model(name, flags)
    with progress_bars() as report:
        model.prepare((lambda *_: None) if quiet else report, force=force)
    click.echo(f"{model.name} is installed.")
    # The caches belong to a running server, and are always empty here.
    echo_facts({key: value for key, value in model.status().items() if key != "caches"})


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


@click.command()
@click.argument("name", metavar="MODEL")
@options("model_path", "model_dir")
def remove(name: str, **flags: Any) -> None:
    """Delete what `flm pull` stored for a model."""
    model = find_model(name, flags)
    model.remove()
    click.echo(f"Nothing is stored for {model.name} any more.")


@click.command()
@json_flag
def devices(as_json: bool) -> None:
    """List the devices that models can run on."""
    found = _devices()
    if as_json:
        click.echo(json.dumps({"devices": list(map(asdict, found))}, indent=2))
    else:
        _echo_devices(found)


@click.command()
@json_flag
def validate(as_json: bool) -> None:
    """Say whether any device can run a model, and fail if none can."""
    present = [device for device in _devices() if device.present]
    if as_json:
        click.echo(json.dumps({"ready": bool(present), "devices": list(map(asdict, present))}, indent=2))
    else:
        _echo_devices(present)
        click.echo("Ready." if present else "No device can run a model.")
    if not present:
        raise SystemExit(1)


def _devices() -> list[Device]:
    found: dict[Device, None] = {}  # Models that share a toolkit name the same devices.
    for model in Registry(Settings.from_env()):
        try:
            found |= dict.fromkeys(model.devices())
        except Exception as error:  # One plugin's fault must not hide the other devices.
            click.echo(f"{model.name} could not list its devices: {error}", err=True)
    return list(found)


def _echo_devices(found: list[Device]) -> None:
    cells = [(row.kind, row.provider, "yes" if row.present else "no", row.note) for row in found]
    echo_table([("KIND", "PROVIDER", "PRESENT", "NOTE"), *cells])

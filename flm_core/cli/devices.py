"""`flm devices`"""

import json
from dataclasses import asdict

import click

from flm_plugins.base import Device

from ..registry import Registry
from ..settings import Settings
from ..terminal import echo_table
from .flags import json_flag


@click.command()
@json_flag
def devices(as_json: bool) -> None:
    """List the devices that models can run on."""
    found: dict[Device, None] = {}  # Models that share a toolkit name the same devices.
    for model in Registry(Settings.from_env()):
        try:
            found |= dict.fromkeys(model.devices())
        except Exception as error:  # One plugin's fault must not hide the other devices.
            click.echo(f"{model.name} could not list its devices: {error}", err=True)
    if as_json:
        click.echo(json.dumps({"devices": [asdict(device) for device in found]}, indent=2))
    else:
        cells = [(row.kind, row.provider, "yes" if row.present else "no", row.note) for row in found]
        echo_table([("KIND", "PROVIDER", "PRESENT", "NOTE"), *cells])

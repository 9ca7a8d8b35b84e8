"""`flm watch --when` and `--config`: from flags to cameras, and from their alerts to every output."""

import json
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import click

from ..client.addresses import without_secrets
from ..client.api import Client
from ..client.deliveries import Courier, webhook
from ..client.monitor import Alert, Camera, Monitor
from ..client.sources import Feed
from ..client.zone import Zone
from ..terminal import one_line
from .cameras import Flags
from .flags import take_rule

ALERT_FPS = 2
_LIVE_PATIENCE = 30
"""Seconds. No camera is looked at while the server is waited for."""


def raise_alerts(shared: Flags, named: dict[str, Flags] | None) -> None:
    """Without `named` cameras there is one, which must be there at the start."""
    own = named or {without_secrets(shared["source"]): shared}
    cameras = [
        _camera(click.format_filename(name), flags, patient=bool(named)) for name, flags in own.items()
    ]
    with ExitStack() as stack:
        client = stack.enter_context(Client(shared["url"], shared["api_key"], shared["model"]))
        receivers = _receivers(shared, cameras, stack)
        click.echo(f"Watching with {client.model['id']}.", err=True)
        if any(camera.feed.live for camera in cameras):
            client.patience = _LIVE_PATIENCE
        monitor = Monitor(cameras, client)
        stack.callback(lambda: click.echo(monitor.savings.told("frames"), err=True))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that what waits is still delivered.
        for alert in monitor.alerts():
            for post in receivers:
                post(alert)
            _print(alert, as_json=shared["as_json"])
    if monitor.failures:
        raise SystemExit(1)


def _camera(name: str, flags: Flags, *, patient: bool) -> Camera:
    feed = Feed.of(
        flags["source"],
        flags["fps"] or (None if flags["size"] else ALERT_FPS),
        flags["live"],
        size=flags["size"],
        zone=flags["zone"] or Zone(),
        warn=lambda message: click.echo(one_line(f"{name}: {message}"), err=True),
        patient=patient,
    )
    questions = list(dict.fromkeys(flags["when"]))
    return Camera(name, feed, questions, take_rule(dict(flags)), flags["frame"], flags["describe"])


def _receivers(shared: Flags, cameras: Sequence[Camera], stack: ExitStack) -> list[Callable[[Alert], None]]:
    receivers: list[Callable[[Alert], None]] = []
    if shared["webhook"]:
        receivers.append(stack.enter_context(Courier("the webhook", webhook(shared["webhook"]))).post)
    if shared["mqtt"]:
        try:
            from ..client.mqtt import Broker
        except ImportError:
            raise click.ClickException(
                "MQTT needs the mqtt extra: in a clone, pip install '.[mqtt]'."
            ) from None
        broker = stack.enter_context(Broker(shared["mqtt"], cameras))
        receivers += [broker.set_states, stack.enter_context(Courier("the MQTT broker", broker.deliver)).post]
    return receivers


def _print(alert: Alert, *, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(alert))
        return
    when = alert["time"][:19].replace("T", " ")
    line = f"{when} {alert['source']} [{alert['position']:.1f} s] {alert['event']}"
    if "question" in alert:
        line += f": {alert['question']} ({alert['probability']:.2f}) {alert.get('description', '')}"
    click.echo(one_line(line))

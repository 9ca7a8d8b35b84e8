"""Alerts over MQTT, with Home Assistant's discovery. Needs paho-mqtt."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import click
import pybase64
from paho.mqtt.client import Client as MqttClient
from paho.mqtt.enums import CallbackAPIVersion

from .deliveries import Undelivered
from .monitor import Alert, Camera

_ACKNOWLEDGE_SECONDS = 5


class Broker:
    """States are retained, and all are sent again on each connection, so a broker may forget them."""

    def __init__(self, url: str, cameras: Sequence[Camera]) -> None:
        address = urlsplit(url)
        self._status = f"flm/watch-{_digest(*sorted(camera.name for camera in cameras))}/status"
        self._retained: dict[str, str | bytes] = {self._status: "online"}
        for camera in cameras:
            self._retained |= self._first_messages(camera)
        self._lock = threading.Lock()  # Keeps a state from being overtaken by an older one.
        self._problem = "not connected"

        self._mqtt = mqtt = MqttClient(CallbackAPIVersion.VERSION2)
        if address.username:
            mqtt.username_pw_set(unquote(address.username), unquote(address.password or ""))
        if secure := address.scheme == "mqtts":
            mqtt.tls_set()
        mqtt.will_set(self._status, "offline", qos=1, retain=True)
        mqtt.reconnect_delay_set(1, 5)
        mqtt.on_connect = self._connected
        mqtt.on_connect_fail = lambda *_: self._report("it cannot be reached")
        mqtt.connect_async(address.hostname or "", address.port or (8883 if secure else 1883))

    def __enter__(self) -> Self:
        self._mqtt.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RuntimeError, ValueError):
            self._mqtt.publish(self._status, "offline", qos=1, retain=True).wait_for_publish(1)
        self._mqtt.disconnect()

    def set_states(self, alert: Alert) -> None:
        """It does not wait. Unlike events, states need no queue: only the latest counts."""
        states = dict(_states(alert))
        with self._lock:
            self._retained |= states
            for topic, payload in states.items() if self._mqtt.is_connected() else ():
                self._mqtt.publish(topic, payload, qos=1, retain=True)

    def deliver(self, alert: Alert) -> None:
        if not self._mqtt.is_connected():
            raise Undelivered(self._problem)
        sent = self._mqtt.publish(f"{_topic(alert['source'])}/events", json.dumps(alert), qos=1)
        with suppress(RuntimeError, ValueError):  # paho's words for a connection that has just broken.
            sent.wait_for_publish(_ACKNOWLEDGE_SECONDS)
            if sent.is_published():
                return
        raise Undelivered("no acknowledgement")

    def _connected(self, mqtt: MqttClient, _data: object, _flags: object, reason: Any, _more: object) -> None:
        if reason.is_failure:
            self._report(f"it refuses us: {reason}")
            return
        with self._lock:
            self._problem = "not connected"
            for topic, payload in self._retained.items():
                mqtt.publish(topic, payload, qos=1, retain=True)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            click.echo(f"No connection to the MQTT broker: {problem}.", err=True)
        self._problem = problem

    def _first_messages(self, camera: Camera) -> Iterator[tuple[str, str]]:
        node, base = _slug(camera.name), _topic(camera.name)
        shared = {
            "availability": [{"topic": self._status}, {"topic": f"{base}/status"}],
            "availability_mode": "all",
            "device": {"identifiers": [f"flm-{node}"], "name": camera.name, "manufacturer": "flm-frames"},
        }

        def announced(kind: str, name: str, **config: str) -> tuple[str, str]:
            config |= {"name": name, "unique_id": f"flm-{node}-{kind}-{_slug(name)}"}
            return f"homeassistant/{kind}/flm-{node}/{_slug(name)}/config", json.dumps(shared | config)

        yield f"{base}/status", "online"
        for question in camera.questions:
            own = _topic(camera.name, question)
            yield f"{own}/state", "OFF"
            yield announced(
                "binary_sensor", question, state_topic=f"{own}/state", json_attributes_topic=f"{own}/event"
            )
            if camera.with_frame:
                yield announced("image", question, image_topic=f"{own}/frame")


def _states(alert: Alert) -> Iterator[tuple[str, str | bytes]]:
    if "question" not in alert:
        yield f"{_topic(alert['source'])}/status", alert["event"]
        return
    own = _topic(alert["source"], alert["question"])
    if "frame" in alert:
        yield f"{own}/frame", pybase64.b64decode(alert["frame"])
    yield f"{own}/event", json.dumps({name: value for name, value in alert.items() if name != "frame"})
    yield f"{own}/state", "ON" if alert["event"] == "start" else "OFF"


def _topic(*names: str) -> str:
    return "/".join(["flm", *map(_slug, names)])


def _slug(name: str) -> str:
    """In the few characters that discovery allows. A name that loses any gains a digest, to stay its own."""
    slug = re.sub("[^a-zA-Z0-9_-]+", "_", name).strip("_")[:48]
    return slug if slug == name else f"{slug.lower()}-{_digest(name)}"


def _digest(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:6]

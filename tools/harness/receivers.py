"""A webhook and a broker that record what they are sent."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from .server import wait_until


@contextmanager
def webhook(status: Callable[[], int] = lambda: 200) -> Iterator[tuple[str, list[tuple[float, Any]]]]:
    """Yields its URL, and a list of (arrival, event) for what it accepted."""
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            event, code = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), status()
            received.extend([(time.time(), event)] * (code == 200))
            self.send_response(code)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook/s3cret", received
        server.shutdown()


@contextmanager
def mosquitto(port: int) -> Iterator[list[tuple[float, str, bytes]]]:
    """Yields a list of (arrival, topic, payload) for all that is published."""

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    messages, listener = [], Client(CallbackAPIVersion.VERSION2)
    listener.on_message = lambda _, __, message: messages.append(
        (time.time(), message.topic, message.payload)
    )
    with subprocess.Popen(["/usr/sbin/mosquitto", "-p", str(port)], stderr=subprocess.DEVNULL) as broker:
        try:
            wait_until(listening)
            listener.connect("127.0.0.1", port)
            listener.subscribe("#")
            listener.loop_start()
            yield messages
        finally:
            listener.disconnect()
            broker.kill()

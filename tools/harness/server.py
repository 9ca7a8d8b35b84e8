"""Starts the real server in a process of its own."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import requests

ROOT = Path(__file__).parents[2]
FLM = [sys.executable, "-m", "flm_core"]
T = TypeVar("T")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], T], timeout: float = 30, what: object = "the condition") -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


class Server:
    """`flm serve ARGUMENTS` on a free port, by default with an empty store and the hub offline.

    Entering waits for `ready`: "health" for a 200 from /health, "port" for any answer, None for nothing.
    A variable set to None is removed. `gunicorn=True` runs `gunicorn -c gunicorn.conf.py wsgi:app` instead
    of `flm serve`, and `program` any other command that will answer on the port. It runs in `cwd`.
    """

    def __init__(
        self,
        *arguments: object,
        env: Mapping[str, object] | None = None,
        gunicorn: bool = False,
        ready: str | None = "health",
        timeout: float = 120,
        port: int | None = None,
        program: Sequence[str | Path] | None = None,
        cwd: Path = ROOT,
    ) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="flm-test-")
        self._log = Path(self._folder.name) / "log"
        self._ready, self._timeout = ready, timeout
        module = ["gunicorn", "-c", "gunicorn.conf.py", "wsgi:app"] if gunicorn else ["flm_core", "serve"]
        self._command = [*(program or [sys.executable, "-m", *module]), *map(str, arguments)]
        self._cwd = cwd
        own = {"FLM_SERVE_PORT": self.port, "FLM_MODEL_PATH": self._folder.name, "HF_HUB_OFFLINE": 1}
        variables = os.environ | own | dict(env or {})
        self._env = {name: str(value) for name, value in variables.items() if value is not None}

    def __enter__(self) -> Self:
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self._cwd, env=self._env, stdout=log, stderr=log
            )
        try:
            if self._ready:
                wait_until(self._answers, self._timeout, "the server to start")
        except BaseException as error:
            error.add_note(self.log)
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            for child in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.wait()
        self._folder.cleanup()

    def _answers(self) -> bool:
        assert self.process.poll() is None, "the server exited"
        try:
            health = self.get("/health")
        except requests.ConnectionError:
            return False
        assert self._ready == "port" or health.json().get("status") in ("ok", "loading"), health.text
        return health.ok or self._ready == "port"

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def worker(self) -> psutil.Process:
        """The process that holds the models."""
        parent = psutil.Process(self.process.pid)
        return next(iter(parent.children()), parent)

    def get(self, path: str, **arguments: Any) -> requests.Response:
        return requests.get(self.url + path, timeout=self._timeout, **arguments)

    def post(self, path: str, **arguments: Any) -> requests.Response:
        return requests.post(self.url + path, timeout=self._timeout, **arguments)

    def chat(
        self, content: object = None, headers: Mapping[str, str] | None = None, **fields: object
    ) -> requests.Response:
        """Send one user message, or `messages=`, and return the whole response."""
        return self.post("/v1/chat/completions", json=_body(content, fields), headers=headers)

    def begin_chat(self, content: object = None, **fields: object) -> socket.socket:
        """Send a request and return its socket, unread. Closing it hangs up."""
        body = json.dumps(_body(content, fields)).encode()
        return self.begin_post("/v1/chat/completions", len(body), body)

    def begin_post(self, path: str, length: int, body: bytes = b"") -> socket.socket:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        return self.connect(head.encode() + body)

    def connect(self, sent: bytes = b"") -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), self._timeout)
        connection.sendall(sent)
        return connection


def _body(content: object, fields: Mapping[str, object]) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": content}], **fields}

"""A server that lives as long as one command, so that `run` and `bench` work with nothing else started."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import click

from ..client.api import Client, ServerAway
from ..terminal import progress_bars
from .flags import find_model


@contextmanager
def connect(
    name: str | None, url: str | None, api_key: str | None, flags: Mapping[str, Any]
) -> Iterator[Client]:
    """The server at `url`, or else a private one."""
    if url:
        context = click.get_current_context()
        for flag in flags:
            if context.get_parameter_source(flag) is click.core.ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--{flag.replace('_', '-')} cannot change the server at --url.")
    with Client(url, api_key, name) if url else private_server(name, flags) as client:
        yield client


@contextmanager
def private_server(name: str | None, flags: Mapping[str, Any]) -> Iterator[Client]:
    """`flags` are fields of the settings. Call it on the main thread."""
    model = find_model(name, dict(flags))
    port, key = _free_port(), secrets.token_urlsafe()
    command = [
        sys.executable,
        "-P",
        "-m",
        "flm_core",
        "serve",
        model.name,
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    with ExitStack() as stack:
        with progress_bars() as report:
            if not model.installed():
                model.prepare(report)
            log = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace"))
            _exit_on_signals(stack)
            process = subprocess.Popen(
                [*command, *_arguments(flags)],
                env=os.environ | {"FLM_API_KEY": key},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Out of reach of Ctrl+C, which is to stop an answer and not the server.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            stack.callback(process.wait)
            stack.callback(process.terminate)
            client = stack.enter_context(Client(f"127.0.0.1:{port}", key, model.name))
            report(f"Loading {model.name}", 0, 0)
            _wait_until_ready(client, process, log)
        yield client


def _arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        values = map("=".join, value) if name == "provider_option" else [value]
        yield from (f"--{name.replace('_', '-')}={each}" for each in values if each is not None)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _exit_on_signals(stack: ExitStack) -> None:
    """By default these end Python with no cleaning up, which would leave the server running."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        previous = signal.signal(number, lambda received, _: sys.exit(128 + received))
        stack.callback(signal.signal, number, previous)


def _wait_until_ready(client: Client, process: subprocess.Popen[bytes], log: IO[str]) -> None:
    while process.poll() is None:
        with suppress(ServerAway):
            if client.health()["status"] == "ok":
                return
        time.sleep(0.1)
    log.seek(0)
    raise click.ClickException(f"The server did not start:\n{log.read()[-2000:].strip()}")

"""Runs `flm` as a user would."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np

from flm_plugins.base import Picture
from tests.support import plugin_env

COLOURS = {"red": (220, 30, 30), "green": (30, 180, 30), "blue": (30, 60, 220)}


def _invocation(arguments, plugins, env):
    variables = os.environ | {"HF_HUB_OFFLINE": "1"} | plugin_env(*plugins) | (env or {})
    return {
        "args": [sys.executable, "-m", "flm_core", *map(str, arguments)],
        "env": {name: str(value) for name, value in variables.items() if value is not None},
    }


def flm(*arguments, stdin=b"", plugins=(), env=None, code=0):
    done = subprocess.run(
        **_invocation(arguments, plugins, env), input=stdin, capture_output=True, timeout=600
    )
    done.stdout, done.stderr = (
        each.decode().replace(os.linesep, "\n") for each in (done.stdout, done.stderr)
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


@contextmanager
def started(*arguments, plugins=()):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(**_invocation(arguments, plugins, None), **pipes, bufsize=0) as process:
        try:
            yield process
        finally:
            process.terminate()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def seen(answer):
    """What a scripted model says that it was given last: text as it is, and each picture's digest."""
    parts = json.loads(answer)["messages"][-1]["parts"]
    return [part if isinstance(part, str) else part["sha"] for part in parts]


def digests(frames):
    return [Picture(np.ascontiguousarray(frame)).digest.hex() for frame in frames]


def solid(*names):
    return np.stack([np.full((224, 398, 3), COLOURS[name], np.uint8) for name in names])


def colours_in(text):
    return [word for word in text.lower().replace(",", " ").replace(".", " ").split() if word in COLOURS]

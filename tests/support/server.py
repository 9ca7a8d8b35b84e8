"""The real server, with the plugins of the tests."""

import http.client
import os
from pathlib import Path

import pytest

from tools.harness import server
from tools.harness.server import ROOT, free_port, wait_until

__all__ = ["HTTP_SERVERS", "ROOT", "TOY", "Server", "free_port", "plugin_env", "reply_on", "wait_until"]

TOY = "minicpm-v-4.7:toy"
HTTP_SERVERS = [
    pytest.param([], id="gunicorn", marks=pytest.mark.posix),
    pytest.param(["--waitress"], id="waitress"),
]
"""The flags that choose each."""


def reply_on(connection):
    """(status, body) of the reply that comes next on a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def plugin_env(*plugins):
    """Variables that install these folders of `tests/support/plugins`, each with its real entry point."""
    folders = [str(Path(__file__).parent / "plugins" / plugin) for plugin in plugins]
    return {"PYTHONPATH": os.pathsep.join(folders)} if folders else {}


class Server(server.Server):
    def __init__(self, *arguments, env=None, plugins=(), **options):
        super().__init__(*arguments, env=plugin_env(*plugins) | (env or {}), **options)

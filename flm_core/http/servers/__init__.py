"""The HTTP servers: gunicorn, and waitress where gunicorn does not run.

Each is adapted to give the application the same thing: a thread for each request from its headers on,
a body that is read only when asked for, and a `ClientSocket`.
"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

from flm_core.settings import Settings

MAX_CONNECTIONS = 1000


def gunicorn_config(settings: Settings) -> dict[str, Any]:
    return {
        "bind": settings.address,
        "workers": 1,  # Weights and caches exist once.
        "worker_class": f"{__name__}.gunicorn_worker.Worker",
        "worker_connections": MAX_CONNECTIONS,
        "timeout": 0,  # Compiling a graph can hold the interpreter for minutes, and is no hang.
        "graceful_timeout": 600,
        "keepalive": 75,
        "control_socket_disable": True,  # It has one path for all of a user's servers.
        "forwarder_headers": "",
        "proc_name": "flm",
        "on_starting": lambda _arbiter: _export_system_proxies(),
    }


def run_gunicorn(settings: Settings) -> None:
    from gunicorn.app.base import BaseApplication

    from .. import create_app

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in gunicorn_config(settings).items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return create_app(settings)

    Application().run()


def run_waitress(settings: Settings) -> None:
    from .waitress_server import serve

    serve(settings)


def _export_system_proxies() -> None:
    """macOS kills a forked process that asks it for its proxies. Python asks unless a variable names some."""
    if hasattr(urllib.request, "getproxies_macosx_sysconf"):
        # A new process asks, since asking starts threads that would make any later fork unsafe.
        asking = "import json, urllib.request; print(json.dumps(urllib.request.getproxies()))"
        proxies = json.loads(subprocess.check_output([sys.executable, "-c", asking])) or {"no": "*"}
        os.environ.update({f"{scheme}_proxy": url for scheme, url in proxies.items()})

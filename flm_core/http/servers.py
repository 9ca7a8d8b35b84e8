"""The HTTP servers: gunicorn, and waitress where gunicorn does not run."""

import os
import signal
import sys
from typing import Any

from flask import Flask

from ..scheduling.admission import http_threads
from ..settings import Settings
from . import create_app, service_of
from .body import MAX_BODY_BYTES
from .sockets import Listener


def gunicorn_config(settings: Settings) -> dict[str, Any]:
    def set_up(worker: Any) -> None:
        for listener in worker.sockets:
            listener.sock = Listener(listener.sock, settings.upload_timeout)
        # gunicorn's own handler takes its thread pool's lock, which the interrupted code may hold.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: _stop(worker.wsgi, at_once=True))

    def stop_work(_arbiter: Any, worker: Any) -> None:
        # After SIGTERM the answers have finished by now.
        if worker.booted and worker.pid == os.getpid():
            _stop(worker.wsgi)

    return {
        "bind": settings.address,
        "workers": 1,  # Weights and caches exist once.
        "worker_class": "gthread",
        "threads": http_threads(settings.q_len),
        "worker_connections": 1000 + http_threads(settings.q_len),
        "timeout": 0,  # Compiling a graph can hold the interpreter for minutes, and is no hang.
        "graceful_timeout": 600,
        "keepalive": 75,
        "control_socket_disable": True,  # It has one path for all of a user's servers.
        "forwarder_headers": "",
        "proc_name": "flm",
        "post_worker_init": set_up,
        "worker_exit": stop_work,
    }


def run_gunicorn(settings: Settings) -> None:
    from gunicorn.app.base import BaseApplication

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in gunicorn_config(settings).items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return create_app(settings)

    Application().run()


def run_waitress(settings: Settings) -> None:
    import waitress

    app = create_app(settings)
    waitress.serve(
        app,
        listen=settings.address,
        threads=http_threads(settings.q_len),
        connection_limit=100 + http_threads(settings.q_len),
        channel_timeout=max(1, round(settings.upload_timeout)),
        cleanup_interval=1,
        channel_request_lookahead=1,  # Without it, waitress does not notice a client leaving.
        max_request_body_size=2 * MAX_BODY_BYTES,  # Leave the refusal, in our error shape, to the app.
        recv_bytes=1 << 20,
    )
    _stop(app)


def _stop(app: Flask, *, at_once: bool = False) -> None:
    if at_once:  # A terminal's Ctrl-C arrives twice: directly, and from gunicorn's master.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
    if not service_of(app).close() or at_once:
        # Python would wait for a download's threads. The store is safe against an exit at any moment.
        if sys.stderr.isatty():
            print("\x1b[?25h", file=sys.stderr)  # A progress bar has hidden the cursor.
        os._exit(0)

"""One request from its headers to its last byte: its id, what it holds, and its line in the log."""

import logging
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar, cast
from urllib.parse import quote

from flask import Blueprint, Flask, Response, current_app, g, request

from ..admission import Hold
from ..errors import HUNG_UP, ApiError
from ..job import Job
from ..metrics import Metrics
from ..service import Service

log = logging.getLogger(__name__)
blueprint = Blueprint("exchange", __name__)

T = TypeVar("T")


def service_of(app: Flask) -> Service:
    return cast(Service, app.extensions["flm"])


class Exchange:
    """Unlike Flask's contexts, it lasts until a streamed reply has been sent."""

    def __init__(self) -> None:
        self.service = service_of(current_app)
        self.metrics = cast(Metrics, current_app.extensions["flm_metrics"])
        self.arrived = time.perf_counter()
        offered = request.headers.get("X-Request-ID", "")
        self.id = offered if re.fullmatch(r"[\w.:-]{1,64}", offered, re.ASCII) else secrets.token_hex(8)
        self.status = 0
        self.facts: dict[str, object] = {}
        """For the log line: names and numbers of ours, never the client's text."""
        self.cleanup = ExitStack()
        self._hung_up = _hang_up_test(request.environ)
        self._route = request.url_rule.rule if request.url_rule else "unknown"
        self._line = f"{request.remote_addr} {quote(request.method)} {quote(request.path[:200])}"

    def admit(self) -> Hold:
        return self.cleanup.enter_context(self.service.admission.enter())

    def run(self, job: Job[T], *, live: bool = False) -> Iterator[T | None]:
        """Queue the job, for no longer than this exchange lasts, and return its `events`."""
        job.id, job.abandoned = self.id, self._hung_up
        self.facts["model"] = job.model.name
        self.service.scheduler.submit(job)
        self.cleanup.callback(self.service.scheduler.cancel, job)
        return self._follow(job, live)

    def _follow(self, job: Job[T], live: bool) -> Iterator[T | None]:
        for event in job.events(live=live):
            if event is None and self._hung_up():
                self.service.scheduler.cancel(job)
                break
            yield event
        if job.cancelled and self._hung_up():
            raise ApiError(HUNG_UP, "The client hung up.")

    def close(self) -> None:
        self.cleanup.close()
        seconds = time.perf_counter() - self.arrived
        self.metrics.requests.labels(self._route, self.status).inc()
        self.metrics.request_seconds.labels(self._route).observe(seconds)
        facts = "".join(f" {name}={value}" for name, value in self.facts.items())
        log.info("id=%s %s %d %.3fs%s", self.id, self._line, self.status, seconds, facts)


def current() -> Exchange:
    return cast(Exchange, g.exchange)


def _hang_up_test(environ: Mapping[str, Any]) -> Callable[[], bool]:
    if connection := environ.get("gunicorn.socket"):
        return partial(_at_end, connection)
    return cast(Callable[[], bool], environ.get("waitress.client_disconnected", lambda: False))


def _at_end(connection: socket.socket) -> bool:
    try:
        # The base class's method, since a TLS socket refuses flags.
        return not socket.socket.recv(connection, 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True


@blueprint.before_app_request
def _open() -> None:
    g.exchange = Exchange()


@blueprint.after_app_request
def _close_later(response: Response) -> Response:
    exchange = current()
    exchange.status = response.status_code
    response.headers["X-Request-ID"] = exchange.id
    response.direct_passthrough = False  # Or Werkzeug would not call us back after a file.
    response.call_on_close(exchange.close)
    return response

"""One request from its headers to its last byte: its id, what it holds, and its line in the log."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TypeVar, cast
from urllib.parse import quote

from flask import Blueprint, Flask, Response, current_app, g, request

from ..admission import Hold
from ..errors import HUNG_UP, ApiError
from ..job import Job
from ..metrics import Metrics
from ..service import Service
from .connection import Connection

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
        self._connection = Connection(request.environ)
        self._route = request.url_rule.rule if request.url_rule else "unknown"
        self._line = f"{request.remote_addr} {quote(request.method)} {quote(request.path[:200], '/:')}"

    def admit(self) -> Hold:
        return self.cleanup.enter_context(self.service.admission.enter())

    def run(self, job: Job[T], *, live: bool = False) -> Iterator[T | None]:
        """Queue the job, for no longer than this exchange lasts, and return its `events`."""
        job.id, job.abandoned = self.id, self._connection.hung_up
        self.facts["model"] = job.model.name
        self.service.scheduler.submit(job)
        self.cleanup.callback(self.service.scheduler.cancel, job)
        return self._follow(job, live)

    def _follow(self, job: Job[T], live: bool) -> Iterator[T | None]:
        for event in job.events(live=live):
            if event is None and self._connection.hung_up():
                self.service.scheduler.cancel(job)
                break
            yield event
        if job.cancelled and self._connection.hung_up():
            raise ApiError(HUNG_UP, "The client hung up.")

    def close(self) -> None:
        self.cleanup.close()
        seconds = time.perf_counter() - self.arrived
        self.metrics.requests.labels(self._route, self.status).inc()
        self.metrics.request_seconds.labels(self._route).observe(seconds)
        if (self._route, self.status) != ("/health", 200):  # A load balancer asks every few seconds.
            facts = "".join(f" {name}={value}" for name, value in self.facts.items())
            log.info("id=%s %s %d %.3fs%s", self.id, self._line, self.status, seconds, facts)
        if self.status >= 400:
            self._connection.discard_body()


def current() -> Exchange:
    return cast(Exchange, g.exchange)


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

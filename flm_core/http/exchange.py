"""One request from its headers to its last byte: its id, what it holds, its failure and its log line."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import cast
from urllib.parse import quote

from flask import Blueprint, Flask, Response, current_app, g, jsonify, request
from werkzeug.exceptions import HTTPException

from ..errors import HUNG_UP, ApiError, explain
from ..metrics import Metrics
from ..scheduling.job import Call, Caller, Job
from ..scheduling.stream import CallEvent
from ..service import Service
from .body import read_body
from .connection import Connection

log = logging.getLogger(__name__)
blueprint = Blueprint("exchange", __name__)

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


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
        self.connection = Connection(request.environ)
        self._route = request.url_rule.rule if request.url_rule else "unknown"
        self._line = f"{request.remote_addr} {quote(request.method)} {quote(request.path[:200], '/:')}"

    def receive(self) -> bytes:
        """Read the body, and admit the request. From now on, `hold` counts its memory."""
        self.hold = self.cleanup.enter_context(self.service.admission.hold())
        body = read_body(self.hold)
        self.cleanup.enter_context(self.service.admission.place())
        return body

    def caller(self, alias: str | None = None) -> Caller:
        """From now on, it can be cancelled by either name."""
        caller = Caller(self.id, alias, self.connection.hung_up)
        self.cleanup.enter_context(self.service.scheduler.expecting(caller))
        return caller

    def ask(self, call: Call, caller: Caller, *, live: bool) -> Iterator[CallEvent | None]:
        """Submit the call, and return its `Job.events`."""
        job = self.service.submit(call, caller)
        return self.follow(job, len(call.request.pictures), live=live, tokens=True)

    def follow(
        self, job: Job, pictures: int, *, live: bool = False, tokens: bool = False
    ) -> Iterator[CallEvent | None]:
        """Count the job, with its `tokens` if it has any, and let it last no longer than this exchange."""
        self.facts |= {"model": job.model.name, "pictures": pictures}
        self.metrics.pictures.labels(job.model.name).inc(pictures)
        self.cleanup.callback(self._count, job, tokens)
        self.cleanup.callback(self.service.scheduler.cancel, job)
        return self._events(job, live)

    def _events(self, job: Job, live: bool) -> Iterator[CallEvent | None]:
        for event in job.events(live=live):
            if (event is None or job.cancelled) and self.connection.hung_up():
                self.service.scheduler.cancel(job)
                raise ApiError(HUNG_UP, "The client hung up.")
            yield event

    def _count(self, job: Job, tokens: bool) -> None:
        usage = job.usage
        self.metrics.count_usage(job.model.name, usage, self.arrived, tokens=tokens)
        if tokens:
            self.facts |= {
                "prompt_tokens": usage.prompt.total,
                "cached_tokens": usage.prompt.cached,
                "completion_tokens": usage.completion_tokens,
            }
        if usage.first_token:
            self.facts["first_token"] = f"{usage.first_token - self.arrived:.3f}s"

    def close(self) -> None:
        self.cleanup.close()
        seconds = time.perf_counter() - self.arrived
        self.metrics.requests.labels(self._route, self.status).inc()
        self.metrics.request_seconds.labels(self._route).observe(seconds)
        if self._route != "/health" or self.status not in (200, 503):  # It is asked every few seconds.
            facts = "".join(f" {name}={value}" for name, value in self.facts.items())
            log.info("id=%s %s %d %.3fs%s", self.id, self._line, self.status, seconds, facts)
        if self.status >= 400:
            self.connection.discard_body()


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


@blueprint.app_errorhandler(Exception)
def _fail(error: Exception) -> Response:
    briefly = fails_briefly(request.endpoint)
    if isinstance(error, HTTPException):
        unrouted = error.code == 404 and request.url_rule is None
        briefly |= unrouted and request.path.startswith("/api/")
        failure = ApiError(error.code or 500, _no_route() if unrouted else error.description or error.name)
        headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
    else:
        failure = explain(error, current().id)
        headers = _ERROR_HEADERS.get(failure.status, {})
    response = jsonify(failure.brief_body() if briefly else failure.body())
    response.status_code = failure.status
    response.headers.update(headers)
    return response


def fails_briefly(endpoint: str | None) -> bool:
    return bool(endpoint and endpoint.startswith("ollama."))


def _no_route() -> str:
    rules = (rule for rule in current_app.url_map.iter_rules() if not rule.arguments)
    routes = sorted((rule.rule, "POST" if "POST" in (rule.methods or ()) else "GET") for rule in rules)
    listed = ", ".join(f"{method} {path}" for path, method in routes)
    return f"There is no route {quote(request.path[:100], '/:')}. The routes are: {listed}."

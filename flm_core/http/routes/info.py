"""Routes that describe the server. None of them waits for a model."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version as package_version
from typing import Any

from flask import Blueprint, Response, jsonify
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from flm_core.scheduling.pool import status_of
from flm_core.settings import MIB
from flm_plugins.base import Model

from .. import exchange, replies
from ..body import MAX_BODY_BYTES
from ..openapi import TEXT, documented

log = logging.getLogger(__name__)
blueprint = Blueprint("info", __name__)

VERSION = package_version("flm-frames")
_STARTED = int(time.time())


@blueprint.get("/v1/models")
@documented(replies.Models)
def models() -> Response:
    """List the installed models, the served one first."""
    service = exchange.current().service
    installed = [model for model in service.registry if service.state_of(model) in ("installed", "loaded")]
    installed.sort(key=lambda model: model is not service.served)
    rows = []
    for model in installed:
        try:
            rows.append(_describe(model))
        except Exception as error:  # One damaged model must not hide the others.
            log.error("Left %s out of /v1/models: %r", model.name, error)
    return jsonify(object="list", data=rows)


@blueprint.get("/v1/models/<path:name>")
@documented(replies.Model)
def model(name: str) -> Response:
    """Describe one installed model."""
    return jsonify(_describe(exchange.current().service.choose_model(name, {})))


def _describe(model: Model) -> dict[str, Any]:
    return {
        "id": model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "flm-frames",
        "description": model.description,
        "max_model_len": model.context_length(),
        "capabilities": asdict(model.capabilities),
    }


@blueprint.get("/health")
@documented(replies.Health, unready=replies.Health)
def health() -> tuple[Response, int]:
    """200 once the served model can answer, and 503 until then."""
    service = exchange.current().service
    settings, ready = service.settings, service.ready
    return jsonify(
        status="ok" if ready else "loading" if service.starting else "unavailable",
        version=VERSION,
        model=service.served.name if service.served else None,
        requests=service.scheduler.counts(),
        limits={
            "max_raw_frames": settings.max_raw_frames,
            "max_raw_bytes": settings.max_raw_mb * MIB,
            "max_body_bytes": MAX_BODY_BYTES,
            "ctx_len": settings.ctx_len,
            "q_len": settings.q_len,
        },
        models={
            model.name: status_of(model) | {"state": service.state_of(model)} for model in service.registry
        },
    ), 200 if ready else 503


@blueprint.get("/api/npu/status")
@documented(replies.NpuStatus)
def npu_status() -> Response:
    """Say where the loaded models really run. `npu_available` is true only if part of one is on an NPU."""
    service = exchange.current().service
    placement = {model.name: status_of(model).get("placement") for model in service.pool.loaded}
    placed = {name: parts for name, parts in placement.items() if isinstance(parts, Mapping)}
    places = [(f"{name} {part}", where) for name, parts in placed.items() for part, where in parts.items()]
    return jsonify(
        npu_available=any(where.get("kind") == "npu" for _, where in places),
        active_requests=sum(service.scheduler.counts().values()),
        message="; ".join(
            f"{part} on {where.get('kind')} ({where.get('provider')})" for part, where in places
        )
        or "No loaded model reports where it runs.",
        placement=placed,
    )


@blueprint.get("/v1/version")
@blueprint.get("/api/version")
@documented(replies.Version)
def version() -> Response:
    """The version of flm-frames."""
    return jsonify(version=VERSION)


@blueprint.get("/metrics")
@documented(TEXT)
def metrics() -> Response:
    """Metrics in Prometheus' text format."""
    return Response(
        generate_latest(exchange.current().metrics.registry), content_type=CONTENT_TYPE_PLAIN_0_0_4
    )

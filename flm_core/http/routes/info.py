"""Routes that describe the server. None of them waits for a model."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from importlib.metadata import version as package_version

from flask import Blueprint, Response, jsonify, request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from flm_core.scheduling.pool import status_of
from flm_core.settings import MIB
from flm_plugins.base import Model

from .. import exchange, fields, replies
from ..body import MAX_BODY_BYTES
from ..openapi import TEXT, documented
from ..streams import Json

log = logging.getLogger(__name__)
blueprint = Blueprint("info", __name__)

VERSION = package_version("flm-frames")
STARTED = int(time.time())


@blueprint.get("/v1/models")
@documented(replies.Models)
def models() -> Response:
    """List the installed models, the served one first."""
    return jsonify(object="list", data=describe_each(exchange.current().service.installed(), _describe))


@blueprint.get("/v1/models/<path:name>")
@documented(replies.Model)
def model(name: str) -> Response:
    """Describe one installed model."""
    return jsonify(_describe(exchange.current().service.choose_model(name, {})))


def describe_each(models: Iterable[Model], describe: Callable[[Model], Json]) -> list[Json]:
    rows = []
    for model in models:
        try:
            rows.append(describe(model))
        except Exception as error:  # One damaged model must not hide the others.
            log.error("Left %s out of a list of models: %r", model.name, error)
    return rows


def capability_names(model: Model) -> list[str]:
    return ["completion", *(name for name, able in asdict(model.capabilities).items() if able)]


def _describe(model: Model) -> Json:
    able, context = model.capabilities, model.context_length()
    return {
        "id": model.name,
        "object": "model",
        "created": STARTED,
        "owned_by": "flm-frames",
        "description": model.description,
        "context_length": context,
        "max_model_len": context,
        "capabilities": capability_names(model),
        "architecture": {
            "input_modalities": ["text", *["image", "video"] * able.vision],
            "output_modalities": ["text"],
        },
        "supported_parameters": ["tools", "tool_choice"] * able.tools + ["reasoning"] * able.thinking,
    }


class PropsQuery(fields.Schema):
    model = fields.text(256)


@blueprint.get("/props")
@documented(replies.Props, query=PropsQuery)
def props() -> Response:
    """Describe a model as llama.cpp does: by default, the served one."""
    model = exchange.current().service.choose_model(
        PropsQuery().parse(request.args.to_dict()).get("model"), {}
    )
    able = model.capabilities
    return jsonify(
        model_alias=model.name,
        default_generation_settings={"n_ctx": model.context_length()},
        modalities={"vision": able.vision, "video": able.vision, "audio": False},
        chat_template_caps={"supports_tools": able.tools, "supports_tool_calls": able.tools},
        build_info=f"flm-frames {VERSION}",
    )


@blueprint.get("/health")
@documented(replies.Health, unready=replies.Health)
def health() -> tuple[Response, int]:
    """200 once the served model can answer, and 503 until then."""
    service = exchange.current().service
    settings, ready = service.settings, service.ready
    return jsonify(
        status="ok" if ready else "loading" if service.starting else "unavailable",
        version=VERSION,
        started=STARTED,
        model=service.served.name if service.served else None,
        progress=service.progress,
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
    """Say whether the server is idle, which is `npu_available`, and where the loaded models really run."""
    service = exchange.current().service
    placement = {model.name: status_of(model).get("placement") for model in service.pool.loaded}
    placed = {name: parts for name, parts in placement.items() if isinstance(parts, Mapping)}
    places = [(f"{name} {part}", where) for name, parts in placed.items() for part, where in parts.items()]
    active = sum(service.scheduler.counts().values())
    return jsonify(
        npu_available=not active,
        active_requests=active,
        on_npu=any(where.get("kind") == "npu" for _, where in places),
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

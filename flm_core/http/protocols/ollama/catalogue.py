"""Ollama's routes about models. They give no sizes, which plugins do not report."""

import hashlib
from datetime import UTC, datetime

from flask import Blueprint, Response, jsonify

from flm_core.errors import ApiError
from flm_core.http import exchange, fields, replies
from flm_core.http.body import read_small_json
from flm_core.http.fields import Schema
from flm_core.http.openapi import documented
from flm_core.http.routes.info import STARTED, capability_names, describe_each
from flm_core.http.streams import Json
from flm_core.registry import UnknownModel
from flm_plugins.base import Model

blueprint = Blueprint("catalogue", __name__)

_MODIFIED = datetime.fromtimestamp(STARTED, UTC).isoformat()
_NEVER = "2262-01-01T00:00:00Z"
"""A model stays loaded until another needs its room."""


class ModelName(Schema):
    model = fields.text(256)
    name = fields.text(256, metadata={"description": "The same, from older clients."})


@blueprint.get("/api/tags")
@documented(replies.OllamaModels)
def tags() -> Response:
    """List the installed models, the served one first."""
    return jsonify(models=describe_each(exchange.current().service.installed(), _entry))


@blueprint.get("/api/ps")
@documented(replies.OllamaModels)
def loaded() -> Response:
    """List the models that are in memory."""
    rows = describe_each(exchange.current().service.pool.loaded, _entry)
    return jsonify(models=[row | {"expires_at": _NEVER, "size_vram": 0} for row in rows])


@blueprint.post("/api/show")
@documented(replies.OllamaModel, body=ModelName)
def show() -> Response:
    """Describe one installed model."""
    entry = _entry(exchange.current().service.choose_model(_asked_for(), {}))
    family = entry["details"]["family"]
    facts = {"general.architecture": family, f"{family}.context_length": entry["context_length"]}
    return jsonify(entry | {"model_info": facts})


@blueprint.post("/api/pull")
@documented(replies.OllamaStatus, body=ModelName)
def pull() -> Response:
    """Succeed for a model that is installed. A request never downloads one."""
    service, name = exchange.current().service, _asked_for()
    try:
        service.choose_model(service.registry.find(name).name, {})
    except UnknownModel as error:
        raise ApiError(404, f"{error} Run `flm pull MODEL` on the server to install one.") from None
    return jsonify(status="success")


def _asked_for() -> str | None:
    body = ModelName().parse(read_small_json())
    return body.get("model") or body.get("name")  # type: ignore[no-any-return]


def _entry(model: Model) -> Json:
    family = model.name.partition(":")[0]
    blank = dict.fromkeys(("parent_model", "format", "parameter_size", "quantization_level"), "")
    return {
        "name": model.name,
        "model": model.name,
        "modified_at": _MODIFIED,
        "size": 0,
        "digest": hashlib.sha256(model.name.encode()).hexdigest(),  # Clients tell models apart by it.
        "details": {**blank, "family": family, "families": [family]},
        "capabilities": capability_names(model),
        "context_length": model.context_length(),
    }

"""`/openapi.json`, generated from the routes and their marshmallow schemas."""

import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from flask import Blueprint, Response, current_app, jsonify
from marshmallow import Schema
from marshmallow.validate import Range

from . import fields, replies
from .exchange import fails_briefly
from .guards import OPEN_ENDPOINTS
from .streams import Framing

blueprint = Blueprint("openapi", __name__)

View = TypeVar("View", bound=Callable[..., Any])
Content = type[Schema] | dict[str, Any]

BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
TEXT = {"text/plain": {"schema": {"type": "string"}}}

_operations: dict[Callable[..., Any], Callable[[], dict[str, Any]]] = {}


def documented(
    reply: Content,
    *,
    body: Content | None = None,
    query: type[Schema] | None = None,
    streams: Framing | None = None,
    unready: Content | None = None,
) -> Callable[[View], View]:
    """Put a view in the document, with its docstring as the summary."""

    def operation() -> dict[str, Any]:
        pieces = {"schema": {"description": "With `stream`: the answer in pieces."}}
        streamed = {streams.content_type.partition(";")[0]: pieces} if streams else {}
        responses = {"200": {"description": "Success", "content": _content(reply) | streamed}}
        if unready:
            responses["503"] = {"description": "Not ready", "content": _content(unready)}
        described: dict[str, Any] = {"responses": responses, "parameters": []}
        if body:
            described["requestBody"] = {"required": True, "content": _content(body)}
        if query:
            # A list is one parameter with commas, as in shape=1,2,2,3.
            described["parameters"] += [
                {"in": "query", "name": name, "required": field.required, "explode": False, "schema": field}
                for name, field in query().fields.items()
            ]
        return described

    def register(view: View) -> View:
        _operations[view] = operation
        return view

    return register


def _content(content: Content) -> dict[str, Any]:
    return content if isinstance(content, dict) else {"application/json": {"schema": content}}


def _what_apispec_misses(converter: Any, field: Any, ret: dict[str, Any]) -> dict[str, Any]:
    if isinstance(field, fields.Either):
        ret.pop("type", None)
        return {
            "anyOf": [*map(converter.field2property, field.options), *[{"type": "null"}] * field.allow_none]
        }
    if "minProperties" in field.metadata:
        return {name: field.metadata[name] for name in ("minProperties", "maxProperties")}
    if any(isinstance(bounds, Range) and not bounds.min_inclusive for bounds in field.validators):
        return {"exclusiveMinimum": ret.pop("minimum")}
    return {}


@blueprint.get("/openapi.json")
def document() -> Response:
    plugin = MarshmallowPlugin()
    spec = APISpec("flm-frames", version("flm-frames"), "3.1.0", [plugin], security=[{}, {"key": []}])
    assert plugin.converter
    plugin.converter.add_attribute_function(_what_apispec_misses)  # type: ignore[no-untyped-call]
    spec.components.security_scheme("key", {"type": "http", "scheme": "bearer"})
    for rule in current_app.url_map.iter_rules():
        view = current_app.view_functions[rule.endpoint]
        if view not in _operations:
            continue
        operation = _operations[view]()
        operation["summary"] = view.__doc__
        error = replies.OllamaError if fails_briefly(rule.endpoint) else replies.Error
        operation["responses"]["default"] = {"description": "Failure", "content": _content(error)}
        for parameter in operation["parameters"]:
            parameter["schema"].allow_none = False
            parameter["schema"] = plugin.converter.field2property(parameter["schema"])
        operation["parameters"] += [
            {"in": "path", "name": name, "schema": {"type": "string"}} for name in rule.arguments
        ]
        if rule.endpoint in OPEN_ENDPOINTS:
            operation["security"] = []
        method = "post" if "requestBody" in operation else "get"
        spec.path(re.sub(r"<\w+:(\w+)>", r"{\1}", rule.rule), operations={method: operation})
    return jsonify(spec.to_dict())

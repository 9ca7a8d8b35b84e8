"""Narrowing a client's JSON schema, which may be nonsense anywhere."""

from collections.abc import Mapping
from typing import Any

_COMPOSING = {"$ref", "allOf", "anyOf", "oneOf", "patternProperties"}


def closed(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Objects get only the members that they list, unless they allow more, as in llama.cpp and Ollama.

    Left open, a small model invents members until its tokens run out. A schema that gathers an object's
    members from several places is left as it is.
    """
    try:
        return dict(_closed(schema))
    except _Composed:
        return schema


class _Composed(Exception):
    pass


def _closed(schema: Any) -> Any:
    if not isinstance(schema, Mapping):
        return list(map(_closed, schema)) if isinstance(schema, list) else schema
    if "allOf" in schema or (schema.keys() & {"properties", "required"} and schema.keys() & _COMPOSING):
        raise _Composed
    if "oneOf" in schema and "discriminator" not in schema:
        raise _Composed  # A value that fits one closed branch alone may fit two open ones.
    result = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, Mapping):
            result[key] = {name: _closed(member) for name, member in value.items()}
        elif key in ("items", "prefixItems", "anyOf", "oneOf"):
            result[key] = _closed(value)
    listed, required = schema.get("properties"), schema.get("required", [])
    if listed and isinstance(listed, Mapping) and isinstance(required, list):
        result.setdefault("additionalProperties", any(str(name) not in listed for name in required))
    return result

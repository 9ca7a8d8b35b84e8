"""Rewriting a client's JSON schema into one that llguidance enforces exactly, or else refuses."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from .references import Schema, keyword, resolve

_LARGEST = 2**53 - 1
"""llguidance reads numbers as doubles, which round larger integers."""
_HOLD_SCHEMAS = "items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf"
_NAME_SCHEMAS = "properties", "patternProperties", "$defs", "definitions"


def exact(schema: Schema) -> dict[str, Any]:
    """Every value that fits the result fits `schema`. `ValueError` names a number that cannot be kept."""
    root = deepcopy(dict(schema))
    for part in list(_parts(root)):
        _limit_numbers(part)
        if part.get("uniqueItems") is False:
            del part["uniqueItems"]
        part.pop("discriminator", None)  # It constrains nothing, and would keep a union from being recursive.
        branches = keyword(part, "oneOf", list)
        if branches and "anyOf" not in part and _set_apart([_target(root, each) for each in branches]):
            part["anyOf"] = part.pop("oneOf")
    return root


def _parts(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list):
        for each in schema:
            yield from _parts(each)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts([schema.get(key) for key in _HOLD_SCHEMAS])
        yield from _parts([list(keyword(schema, key, dict).values()) for key in _NAME_SCHEMAS])


def _limit_numbers(part: dict[str, Any]) -> None:
    """Schemas made from 64-bit types have bounds beyond `_LARGEST`, and lose nothing by narrower ones."""
    for sign, keys in ((-1, ("minimum", "exclusiveMinimum")), (1, ("maximum", "exclusiveMaximum"))):
        for key in keys:
            if isinstance(bound := part.get(key), int | float):
                part[key] = sign * min(sign * bound, _LARGEST)
                _refuse_large(part[key])
    _refuse_large([part.get(key) for key in ("const", "enum", "multipleOf")])


def _refuse_large(value: object) -> None:
    if isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_large(each)
    elif isinstance(value, int | float) and abs(value) > _LARGEST:
        raise ValueError(f"{value} is beyond {_LARGEST}, the largest number that is kept exactly")


def _target(root: Schema, branch: object) -> Any:
    reference = keyword(branch, "$ref", str)
    return resolve(root, reference) if reference else branch


def _set_apart(branches: list[Any]) -> bool:
    """Whether no value can fit two: they list different values, or are objects with different tags.

    llguidance sees neither through references. A tag becomes required, since Pydantic's have defaults.
    """
    if _differ(branches):
        return True
    if all(keyword(branch, "type", str) == "object" for branch in branches):
        for tag in keyword(branches[0], "properties", dict):
            if _differ([keyword(branch, "properties", dict).get(tag) for branch in branches]):
                for branch in branches:
                    if tag not in (required := keyword(branch, "required", list)):
                        branch["required"] = [*required, tag]
                return True
    return False


def _differ(schemas: list[Any]) -> bool:
    lists = [listed_values(schema) for schema in schemas]
    values = [value for listed in lists for value in listed]
    simple = not any(isinstance(value, list | dict) for value in values)
    return all(lists) and simple and len(set(values)) == len(values)


def listed_values(schema: object) -> list[Any]:
    """Those that a schema's `const` or `enum` allows, if it has either."""
    if isinstance(schema, dict) and "const" in schema:
        return [schema["const"]]
    return list(keyword(schema, "enum", list))

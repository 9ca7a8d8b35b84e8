"""Rewriting a client's JSON schema into one that llguidance enforces exactly, or else refuses."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, islice
from typing import Any

from .schemas import KEYWORDS_OF, Schema, alternatives, keyword, listed_values, types_of

_LARGEST = 2**53 - 1
"""llguidance reads numbers as doubles, which round larger integers."""
_MAX_BRANCHES = 10_000
"""In all of a schema's unions, which can share theirs."""
_HOLD_SCHEMAS = "items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf"
_NAME_SCHEMAS = "properties", "patternProperties", "$defs", "definitions"


def exact(schema: Schema) -> dict[str, Any]:
    """Every value that fits the result fits `schema`. `ValueError` names a number that cannot be kept."""
    root, room = deepcopy(dict(schema)), _MAX_BRANCHES
    for part in list(_parts(root)):
        _limit_numbers(part)
        if part.get("uniqueItems") is False:
            del part["uniqueItems"]
        part.pop("discriminator", None)  # It constrains nothing, and would keep a union from being recursive.
        groups = []
        for branch in keyword(part, "oneOf", list):
            groups.append(list(islice(alternatives(root, branch, ("anyOf", "oneOf")), room)))
            room -= len(groups[-1])
        if groups and room and "anyOf" not in part and all(_set_apart(groups, kind) for kind in KEYWORDS_OF):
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


def _set_apart(groups: list[list[Any]], kind: str) -> bool:
    """Whether no value of this type fits two groups: they list different values, or have different tags.

    llguidance sees neither through references. A tag becomes required, since Pydantic's have defaults.
    """
    alike = {"integer", "number"} if kind == "number" else {kind}  # 1.0 is an integer too.
    rivals = [own for group in groups if (own := [each for each in group if alike & types_of(each)])]
    if len(rivals) < 2 or _differ(rivals):
        return True
    for tag in keyword(rivals[0][0], "properties", dict) if kind == "object" else ():
        if _differ(
            [[keyword(keyword(each, "properties", dict), tag, dict) for each in own] for own in rivals]
        ):
            for each in chain.from_iterable(rivals):
                if tag not in (required := keyword(each, "required", list)):
                    each["required"] = [*required, tag]
            return True
    return False


def _differ(groups: list[list[Schema]]) -> bool:
    seen: set[object] = set()
    for group in groups:
        lists = [listed_values(schema) for schema in group]
        values = [value for listed in lists for value in listed]
        if not all(lists) or any(isinstance(value, list | dict) or value in seen for value in values):
            return False
        seen.update(values)
    return True

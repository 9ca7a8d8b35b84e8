"""Following `$ref` in a client's JSON schema, which may be nonsense anywhere."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

Schema = Mapping[str, Any]

_PASSES = 8
"""Real schemas need few. One made to need hundreds would take seconds."""


def keyword(schema: object, key: str, kind: type) -> Any:
    """A keyword's value, or an empty one where the schema has none of that kind."""
    value = schema.get(key) if isinstance(schema, Mapping) else None
    return value if isinstance(value, kind) else kind()


def resolve(root: Schema, reference: str) -> Schema:
    """What a pointer such as `#/$defs/a` names. For any other reference, the schema that admits anything."""
    try:
        found = Registry().resolver_with_root(Resource.opaque(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # The last two: a pointer into a scalar or a list.
        return {}
    return found if isinstance(found, Mapping) else {}


def can_end(root: Schema) -> bool:
    """False if every value that fits would have to contain another such value."""
    ending: set[str] = set()
    followed: set[str] = set()

    def follow(reference: str) -> bool:
        if reference not in followed:
            followed.add(reference)
            if ends(resolve(root, reference)):
                ending.add(reference)
        return reference in ending

    def ends(schema: object) -> bool:
        needed = list(keyword(schema, "allOf", list))
        if keyword(schema, "type", str) == "object":
            properties = keyword(schema, "properties", dict)
            needed += [properties.get(str(name)) for name in keyword(schema, "required", list)]
        elif keyword(schema, "type", str) == "array" and keyword(schema, "minItems", int) > 0:
            needed += keyword(schema, "prefixItems", list)[:1] or [keyword(schema, "items", dict)]
        unions = [union for key in ("anyOf", "oneOf") if (union := keyword(schema, key, list))]
        reference = keyword(schema, "$ref", str)
        return (
            all(map(ends, needed))
            and all(any(map(ends, union)) for union in unions)
            and (not reference or follow(reference))
        )

    # A reference that is met inside itself counts as endless. If it proves to end, look again.
    with suppress(RecursionError):
        for _ in range(_PASSES):
            known = len(ending)
            if ends(root):
                return True
            if len(ending) == known:
                return False
            followed.intersection_update(ending)
    return True  # Too tangled to tell: llguidance's own limits will stop it.

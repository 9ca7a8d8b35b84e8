"""Reading a client's JSON schema, which may be nonsense anywhere."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

Schema = Mapping[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_OF_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
KEYWORDS_OF = {
    "null": set[str](),
    "boolean": set[str](),
    "integer": _OF_NUMBERS,
    "number": _OF_NUMBERS,
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {
        *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains"),
    },
    "object": {
        *(
            "properties",
            "patternProperties",
            "additionalProperties",
            "unevaluatedProperties",
            "propertyNames",
        ),
        *(
            "required",
            "minProperties",
            "maxProperties",
            "dependencies",
            "dependentRequired",
            "dependentSchemas",
        ),
    },
}
"""Each type, and the keywords that constrain it alone."""
COMBINING = {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if"}
_CONSTRAINING = COMBINING.union({"type", "enum", "const"}, *KEYWORDS_OF.values())

_PASSES = 8
"""Real schemas need few. One made to need hundreds would take seconds."""


def keyword(schema: object, key: str, kind: type) -> Any:
    """A keyword's value, or an empty one where the schema has none of that kind."""
    value = schema.get(key) if isinstance(schema, Mapping) else None
    return value if isinstance(value, kind) else kind()


def constraints(schema: Schema) -> set[str]:
    """Its keywords, without those that only annotate."""
    return _CONSTRAINING & schema.keys()


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def listed_values(schema: Schema) -> list[Any]:
    """Those that its `const` or `enum` allows, if it has either."""
    listed = [schema["const"]] if "const" in schema else keyword(schema, "enum", list)
    declared = _declared_types(schema)
    return [value for value in listed if type_of(value) in declared]


def types_of(schema: Schema) -> set[str]:
    return set(map(type_of, listed_values(schema))) or _declared_types(schema)


def _declared_types(schema: Schema) -> set[str]:
    declared = keyword(schema, "type", list) or keyword(schema, "type", str).split()
    types = KEYWORDS_OF.keys() & map(str, declared or KEYWORDS_OF)
    return types | {"integer"} if "number" in types else types


def alternatives(root: Schema, schema: object, unions: Collection[str]) -> Iterator[Schema]:
    """The branches of a schema, through the references and `unions` that have no constraint beside them."""
    followed, pending = set(), [schema]
    while pending:
        if not isinstance(each := pending.pop(), Mapping):
            yield from [] if each is False else [{}]
            continue
        key = only[0] if len(only := list(constraints(each))) == 1 else ""
        branches = keyword(each, key, list)
        if key == "$ref" and (target := resolve(root, keyword(each, key, str))):
            pending += [] if id(target) in followed else [target]
            followed.add(id(target))
        elif branches and (key in unions or (key == "allOf" and len(branches) == 1)):
            pending += reversed(branches)
        else:
            yield each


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

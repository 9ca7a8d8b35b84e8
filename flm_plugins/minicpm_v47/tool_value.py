"""One argument of a tool call: the grammar for its text, and reading that back.

The model writes a string bare and anything else as JSON, so only the schema tells 7 from "7". A string with
a pattern or a format is written as JSON too, for which llguidance enforces them.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from flm_plugins.base.runtime.text import can_enforce, json_rule
from flm_plugins.base.runtime.text.exact_schema import listed_values
from flm_plugins.base.runtime.text.references import Schema, keyword, resolve

END = "\n</parameter>\n"
_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# The chat template prints the scalars of earlier calls as Python does, and the model follows suit.
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_ANNOTATIONS |= {"$schema", "$id", "$comment", "$defs", "definitions", "nullable"}


class Value:
    """Unless `strict`, a schema that cannot be enforced is followed as far as it can be."""

    def __init__(self, schema: Schema, strict: bool) -> None:
        self._schema, self._branches = schema, _branches(schema)
        simple = all(map(_is_simple, self._branches))
        self._lenient = not (simple or strict or can_enforce(schema))
        self._bare = (simple or self._lenient) and any("string" in _types(each) for each in self._branches)

    def rules(self, name: str) -> Iterator[str]:
        """For the value and the end of its block."""
        words = [word for word, text in _PYTHON_WORDS.items() if self._admits(json.loads(text))]
        if not self._bare:
            yield f"{name}: ({' | '.join([f'{name}_json', *map(quote, words)])}) {quote(END)}"
            yield f"{name}_json: {json_rule(self._schema, lenient=self._lenient)}"
            return
        values = [value for branch in self._branches for value in _choices(branch)]
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        free = [branch for branch in self._branches if "string" in _types(branch) and not _choices(branch)]
        if free:
            lengths = (f"/(?s:.{{{keyword(each, 'minLength', int)},{_longest(each)}}})/" for each in free)
            yield f"{name}[suffix={quote(END)}]: {' | '.join([*lengths, *map(quote, texts + words)])}"
        else:
            yield f"{name}: {' | '.join(quote(text + END) for text in texts + words)}"

    def read(self, text: str) -> Any:
        try:
            value = msgspec.json.decode(_PYTHON_WORDS.get(text, text))
        except (msgspec.DecodeError, RecursionError):
            return text
        return value if not self._bare or (not isinstance(value, str) and self._admits(value)) else text

    def _admits(self, value: object) -> bool:
        """Whether a branch surely takes the value, or else, for a lenient one, its type."""
        return any(
            _TYPE_NAMES[type(value)] in _types(branch)
            and json.dumps(value) in map(json.dumps, _choices(branch) or [value])
            for branch in self._branches
            if self._lenient or _is_simple(branch)
        )


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def constraints(schema: Schema) -> set[str]:
    return set(schema) - _ANNOTATIONS


def _branches(root: Schema) -> list[Schema]:
    """The alternatives that a schema offers, through unions and references that have nothing beside them."""
    found, followed, pending = [], set(), [root]
    while pending:
        schema = pending.pop()
        union = keyword(schema, "anyOf", list) or keyword(schema, "allOf", list)[:1]
        if constraints(schema) == {"$ref"} and (target := resolve(root, keyword(schema, "$ref", str))):
            if id(target) not in followed:
                followed.add(id(target))
                pending.append(target)
        elif [schema[key] for key in constraints(schema)] == [union] and union:
            pending += [each if isinstance(each, Mapping) else {} for each in union if each is not False]
        else:
            found.append(schema)
    return found


def _is_simple(branch: Schema) -> bool:
    """Whether its types, and a string's lengths or a list of values, say all."""
    if constraints(branch) - {"type"} in ({"enum"}, {"const"}):
        return bool(values := _choices(branch)) and not any(END in f"{value}\n" for value in values)
    return constraints(branch) <= {"type", "minLength", "maxLength"}


def _longest(branch: Schema) -> object:
    return keyword(branch, "maxLength", int) if "maxLength" in branch else ""


def _declared_types(branch: Schema) -> set[str]:
    declared = keyword(branch, "type", list) or keyword(branch, "type", str).split()
    types = set(map(str, declared or _TYPE_NAMES.values()))
    return types | {"integer"} if "number" in types else types


def _choices(branch: Schema) -> list[Any]:
    """The values of a branch that lists them all."""
    listed = listed_values(branch) or [None] * (branch.get("type") == "null")
    return [value for value in listed if _TYPE_NAMES[type(value)] in _declared_types(branch)]


def _types(branch: Schema) -> set[str]:
    return {_TYPE_NAMES[type(value)] for value in _choices(branch)} or _declared_types(branch)

"""One argument of a tool call: the grammar for its text, and reading that back.

The model writes a string bare and anything else as JSON, so only the schema tells 7 from "7". A strict tool's
string is written as JSON too if its schema is more than a bare string's grammar can say.
"""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from flm_plugins.base.runtime.text import json_rule, string_terminal
from flm_plugins.base.runtime.text.schemas import (
    COMBINING,
    KEYWORDS_OF,
    Schema,
    alternatives,
    constraints,
    listed_values,
    type_of,
    types_of,
)

END = "\n</parameter>\n"
# The chat template prints the scalars of earlier calls as Python does, and the model follows suit.
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_OPENERS = {"array": "[", "object": "{"}


class Value:
    """Unless `strict`, a schema that cannot be enforced is followed as far as it can be."""

    def __init__(self, schema: Schema, strict: bool) -> None:
        self._schema, self._strict = schema, strict
        self._branches = list(alternatives(schema, schema, ("anyOf",) if strict else ("anyOf", "oneOf")))
        strings = [branch for branch in self._branches if "string" in types_of(branch)]
        self._listed = [
            value for branch in strings for value in listed_values(branch) if isinstance(value, str)
        ]
        self._free = [branch for branch in strings if not listed_values(branch)]
        self._bare = bool(strings) and not any(END in f"{text}\n" for text in self._listed)
        if strict:
            self._bare &= all(map(_is_plain, self._branches)) and all(map(string_terminal, self._free))
        # Text that opens one of these is held to its schema, and so is never a free string.
        self._reserved = [opener for kind, opener in _OPENERS.items() if self._having(kind, constrained=True)]

    def rules(self, name: str) -> Iterator[str]:
        """For the value and the end of its block."""
        words = [word for word, text in _PYTHON_WORDS.items() if self._surely_admits(json.loads(text))]
        forms = [quote(text + END) for text in (*words, *self._listed * self._bare)]
        schema = self._without_strings() if self._bare else self._schema
        if schema is not None:
            forms.append(f"{name}_json {quote(END)}")
            yield f"{name}_json: {json_rule(schema, lenient=not self._strict)}"
        if self._bare and self._free:
            forms.append(f"{name}_text")
            terminals = " | ".join(f"({string_terminal(branch) or '/(?s:.*)/'})" for branch in self._free)
            others = "".join(f" & ~({quote(opener)} /(?s:.*)/)" for opener in self._reserved)
            yield f"{name}_text[suffix={quote(END)}]: ({terminals}){others}"
        yield f"{name}: {' | '.join(forms)}"

    def read(self, text: str) -> Any:
        if self._bare and text in self._listed:
            return text
        try:
            value = msgspec.json.decode(_PYTHON_WORDS.get(text, text))
        except (msgspec.DecodeError, RecursionError):
            return text
        if not (self._bare and self._free) or text[0] in self._reserved:
            return value
        return value if not isinstance(value, str) and self._surely_admits(value) else text

    def _having(self, kind: str, *, constrained: bool) -> list[Schema]:
        """The branches that admit this type, with or without saying more about it."""
        return [
            branch
            for branch in self._branches
            if kind in types_of(branch) and constrained == bool(constraints(branch) & KEYWORDS_OF[kind])
        ]

    def _surely_admits(self, value: object) -> bool:
        """For a tool that is not strict, the type is enough."""
        branches = self._having(type_of(value), constrained=False)
        branches += [] if self._strict else self._having(type_of(value), constrained=True)
        return any(
            json.dumps(value) in map(json.dumps, listed_values(branch) or [value])
            for branch in branches
            if _is_plain(branch) or not self._strict
        )

    def _without_strings(self) -> Schema | None:
        """What is written as JSON beside bare strings. A number that could be read as one is left out."""
        kept = []
        for branch in self._branches:
            kinds = types_of(branch) - {"string"}
            if self._free and self._strict and constraints(branch) & KEYWORDS_OF["number"]:
                kinds -= {"number", "integer"}
            if kinds:
                kept.append(
                    {key: branch[key] for key in sorted(constraints(branch))} | {"type": sorted(kinds)}
                )
        return {"anyOf": kept, "$defs": self._schema.get("$defs", {})} if kept else None


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _is_plain(branch: Schema) -> bool:
    """Whether it says what each type must be like, or else lists its values, and no more."""
    said = constraints(branch) - {"type"}
    if said & {"enum", "const"}:
        return len(said) == 1 and bool(listed_values(branch))
    return not said & COMBINING

"""Tool calls as MiniCPM-V writes them: `<function=NAME>`, then a `<parameter=KEY>` block for each argument.

A string stands bare in its block and anything else as JSON, so only the tool's schema tells 7 from "7".
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from flm_plugins.base import RequestError, Tool, ToolCall
from flm_plugins.base.runtime.text import ToolFormat, json_rule
from flm_plugins.base.runtime.text.references import Schema, keyword, resolve

_MAX_GRAMMAR = 1 << 20
"""Each parameter with a reference repeats its tool's schema, so a small schema can grow a lot."""
_END = "\n</parameter>\n"
_PARAMETER = re.compile(rf"<parameter=(.*?)>\n(.*?){_END}", re.DOTALL)
_POINTER = re.compile(r'"\$ref": "#(?=[/"])')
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


class XmlToolFormat(ToolFormat):
    def grammar(self, tools: Sequence[Tool]) -> str:
        rules = [f"body: {' | '.join(f'tool_{index}' for index in range(len(tools)))}"]
        size = 0
        for index, tool in enumerate(tools):
            for rule in _tool_rules(f"tool_{index}", tool):
                rules.append(rule)
                size += len(rule)
                if size > _MAX_GRAMMAR:
                    raise RequestError("The tools' schemas expand to over 1 MiB: send fewer tools.", "tools")
        return "\n".join(rules)

    def parse(self, body: str, tools: Sequence[Tool]) -> ToolCall:
        tool = next(tool for tool in tools if body.startswith(_head(tool)))
        schemas = _parameters(tool)
        blocks = _PARAMETER.findall(body.removeprefix(_head(tool)))
        return ToolCall(tool.name, {key: _restore(text, schemas.get(key, {})) for key, text in blocks})


def _head(tool: Tool) -> str:
    return f"\n<function={tool.name}>\n"


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _arguments(tool: Tool) -> Schema:
    """The schema of the object of arguments. Pydantic writes that of a recursive model as a reference."""
    reference = keyword(tool.parameters, "$ref", str)
    return resolve(tool.parameters, reference) if reference else tool.parameters


def _parameters(tool: Tool) -> dict[str, Schema]:
    """Each parameter's schema as a document of its own, which holds the tool's if it refers to any of it."""

    def moved(schema: Schema) -> dict[str, Any]:
        return dict(json.loads(_POINTER.sub(r"\g<0>/$defs/tool", json.dumps(schema))))

    whole = {"$defs": {"tool": moved({key: value for key, value in tool.parameters.items() if key != "$id"})}}
    properties = keyword(_arguments(tool), "properties", dict)
    names = [*properties, *map(str, keyword(_arguments(tool), "required", list))]
    schemas = {name: keyword(properties, name, dict) for name in names}
    return {name: moved(own) | whole if "$ref" in json.dumps(own) else own for name, own in schemas.items()}


def _tool_rules(rule: str, tool: Tool) -> Iterator[str]:
    """The required parameters come in the schema's order, and the optional ones anywhere among them."""
    required, optional = [], []
    needed = keyword(_arguments(tool), "required", list)
    for index, (key, schema) in enumerate(_parameters(tool).items()):
        value = f"{rule}_value_{index}"
        yield from _value_rules(value, schema)
        block = _quote(f"<parameter={key}>\n") + " " + value
        if key in needed:
            required.append(block)
        else:
            optional.append(block)
    extras = f" {rule}_extra{{0,{len(optional)}}} " if optional else " "
    if optional:
        yield f"{rule}_extra: {' | '.join(optional)}"
    yield f"{rule}: " + extras.join([_quote(_head(tool)), *required, _quote("</function>\n")])


def _value_rules(rule: str, schema: Schema) -> Iterator[str]:
    """A value and the end of its block."""
    branches = _branches(schema)
    types = _types(branches)
    if "string" not in types:
        words = [word for word, text in _PYTHON_WORDS.items() if _admits(branches, json.loads(text))]
        yield f"{rule}: ({' | '.join([f'{rule}_json', *map(_quote, words)])}) {_quote(_END)}"
        yield f"{rule}_json: {json_rule(schema, lenient=True)}"
    elif all(_choices(branch) for branch in branches):
        values = [value for branch in branches for value in _choices(branch)]
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        yield f"{rule}: {' | '.join(_quote(text + _END) for text in texts)}"
    else:
        shortest, longest = keyword(schema, "minLength", int), keyword(schema, "maxLength", int) or ""
        yield f"{rule}[suffix={_quote(_END)}]: /(?s:.{{{shortest},{longest}}})/"


def _branches(root: Schema) -> list[Schema]:
    """The alternatives that a schema offers, through unions and references."""
    found, followed, pending = [], set(), [root]
    while pending:
        schema = pending.pop()
        if reference := keyword(schema, "$ref", str):
            if reference not in followed:
                followed.add(reference)
                pending.append(resolve(root, reference))
        elif union := [
            branch for key in ("anyOf", "oneOf", "allOf") for branch in keyword(schema, key, list)
        ]:
            pending += [branch for branch in union if isinstance(branch, Mapping)]
        else:
            found.append(schema)
    return found


def _choices(branch: Schema) -> list[Any]:
    """The values of a branch that lists them all."""
    if branch.get("type") == "null":
        return [None]
    return [branch["const"]] if "const" in branch else list(keyword(branch, "enum", list))


def _types(branches: Sequence[Schema]) -> set[str]:
    types: set[str] = set()
    for branch in branches:
        listed = [_TYPE_NAMES[type(value)] for value in _choices(branch)]
        declared = keyword(branch, "type", list) or keyword(branch, "type", str).split()
        types.update(listed or map(str, declared) if listed or declared else _TYPE_NAMES.values())
    return types | {"integer"} if "number" in types else types


def _admits(branches: Sequence[Schema], value: object) -> bool:
    """Whether the value is of a type that a branch takes, and among its choices if it has any."""
    return any(
        _TYPE_NAMES[type(value)] in _types([branch]) and value in (_choices(branch) or [value])
        for branch in branches
    )


def _restore(text: str, schema: Schema) -> Any:
    try:
        value = msgspec.json.decode(_PYTHON_WORDS.get(text, text))
    except (msgspec.DecodeError, RecursionError):
        return text
    branches = _branches(schema)
    if "string" not in _types(branches):
        return value
    return value if not isinstance(value, str) and _admits(branches, value) else text

"""Tool calls as MiniCPM-V writes them: `<function=NAME>`, then `<parameter=KEY>` for each argument."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flm_plugins.base import RequestError, Tool, ToolCall
from flm_plugins.base.runtime.text import ToolFormat
from flm_plugins.base.runtime.text.exact_schema import exact
from flm_plugins.base.runtime.text.schemas import Schema, constraints, keyword, resolve

from .tool_value import END, Value, quote

_MAX_GRAMMAR = 1 << 20
"""Each parameter with a reference repeats its tool's schema, so a small schema can grow a lot."""
_PARAMETER = re.compile(rf"<parameter=(.*?)>\n(.*?){END}", re.DOTALL)
_POINTER = re.compile(r'"\$ref": "#(?=[/"])')


class XmlToolFormat(ToolFormat):
    def grammar(self, tools: Sequence[Tool]) -> str:
        rules = [f"body: {' | '.join(f'tool_{index}' for index in range(len(tools)))}"]
        size = 0
        for index, tool in enumerate(tools):
            try:
                for rule in _tool_rules(f"tool_{index}", _exact(tool)):
                    rules.append(rule)
                    size += len(rule)
                    if size > _MAX_GRAMMAR:
                        raise RequestError(
                            "The tools' schemas expand to over 1 MiB: send fewer tools.", "tools"
                        )
            except ValueError as error:
                raise ValueError(f"in {tool.name}, {error}") from None
        return "\n".join(rules)

    def parse(self, body: str, tools: Sequence[Tool]) -> ToolCall:
        tool = _exact(next(tool for tool in tools if body.startswith(_head(tool))))
        schemas = _parameters(tool)
        blocks = _PARAMETER.findall(body.removeprefix(_head(tool)))
        values = {key: Value(schemas.get(key, {}), tool.strict).read(text) for key, text in blocks}
        return ToolCall(tool.name, values)


def _exact(tool: Tool) -> Tool:
    try:
        return replace(tool, parameters=exact(tool.parameters))
    except ValueError:
        if tool.strict:
            raise
        return tool


def _head(tool: Tool) -> str:
    return f"\n<function={tool.name}>\n"


def _arguments(tool: Tool) -> Schema:
    """The schema of the object of arguments. Pydantic writes that of a recursive model as a reference."""
    reference = keyword(tool.parameters, "$ref", str)
    return resolve(tool.parameters, reference) if reference else tool.parameters


def _parameters(tool: Tool) -> dict[str, Schema]:
    """Each parameter's schema as a document of its own, which holds the tool's if it refers to any of it."""

    def moved(schema: Schema) -> dict[str, Any]:
        return dict(json.loads(_POINTER.sub(r"\g<0>/$defs/tool", json.dumps(schema))))

    whole = {"$defs": {"tool": moved({key: value for key, value in tool.parameters.items() if key != "$id"})}}
    arguments = _arguments(tool)
    unlisted = dict.fromkeys(
        map(str, keyword(arguments, "required", list)), arguments.get("additionalProperties")
    )
    properties = keyword(arguments, "properties", dict)
    given = properties | unlisted | properties
    schemas = {name: keyword(given, name, dict) for name in given if given[name] is not False}
    return {name: moved(own) | whole if "$ref" in json.dumps(own) else own for name, own in schemas.items()}


def _check_strict(tool: Tool, parameters: Collection[str]) -> None:
    """A list of blocks can say which parameters there are, and nothing else about them as a whole."""
    arguments = _arguments(tool)
    others = constraints(arguments) - {"type", "properties", "required", "additionalProperties"}
    if arguments is not tool.parameters:
        others |= constraints(tool.parameters) - {"type", "$ref"}
    if others:
        raise ValueError(f"{min(others)} is not supported at the top of a strict tool's parameters")
    if any(str(name) not in parameters for name in keyword(arguments, "required", list)):
        raise ValueError("it forbids a parameter that it requires")


def _tool_rules(rule: str, tool: Tool) -> Iterator[str]:
    """The required parameters come in the schema's order, and the optional ones anywhere among them."""
    parameters = _parameters(tool)
    if tool.strict:
        _check_strict(tool, parameters)
    required, optional = [], []
    needed = keyword(_arguments(tool), "required", list)
    for index, (key, schema) in enumerate(parameters.items()):
        if "\n" in key:
            raise ValueError("a parameter's name has a line break")
        value = f"{rule}_value_{index}"
        yield from Value(schema, tool.strict).rules(value)
        block = quote(f"<parameter={key}>\n") + " " + value
        if key in needed:
            required.append(block)
        else:
            optional.append(block)
    extras = f" {rule}_extra{{0,{len(optional)}}} " if optional else " "
    if optional:
        yield f"{rule}_extra: {' | '.join(optional)}"
    yield f"{rule}: " + extras.join([quote(_head(tool)), *required, quote("</function>\n")])

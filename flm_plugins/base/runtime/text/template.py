"""Renders a checkpoint's chat template so that only the template can write a control token.

Each control token in the template's source is swapped for a secret stand-in before it is compiled.
Whatever else in the output looks like one came from a user, however it was pieced together.
"""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from flm_plugins.base import Message, RequestError, Tool, Video

from ..checkpoint import blaming, read_json
from .vocabulary import any_of


class Template:
    def __init__(self, folder: Path, controls: Mapping[str, int], *, takes_parts: bool) -> None:
        """`takes_parts`: the template reads a message's content as a list, as those of vision models do."""
        self._takes_parts = takes_parts
        secret = secrets.randbits(128)
        self._stand_in = re.compile(rf"\[{secret}:(\d+)\]")
        control = any_of(controls)

        def disguise(text: str) -> str:
            return control.sub(lambda match: f"[{secret}:{controls[match[0]]}]", text)

        def refuse(message: str) -> NoReturn:
            reason = self._stand_in.sub("", message)
            raise RequestError(f"The model's chat template refuses these messages: {reason}", "messages")

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        config_path = folder / "tokenizer_config.json"
        config: Mapping[str, Any] = read_json(config_path) if config_path.exists() else {}
        named_tokens = {
            key: disguise(token)
            for key in ("bos_token", "eos_token")
            if isinstance(token := config.get(key), str)
        }
        self.path, source = _find_source(folder, config)
        with blaming(self.path):
            self._template = environment.from_string(
                disguise(source), {"raise_exception": refuse, **named_tokens}
            )

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        thinking: bool = False,
        open_answer: bool = True,
    ) -> list[str | int]:
        """The prompt as runs of plain text and the ids of control tokens."""
        prompt = self._template.render(
            messages=[self._describe(message) for message in messages],
            tools=[_describe_tool(tool) for tool in tools] or None,
            enable_thinking=thinking,
            add_generation_prompt=open_answer,
        )
        pieces = self._stand_in.split(prompt)
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces) if piece]

    def _describe(self, message: Message) -> dict[str, Any]:
        described: dict[str, Any] = {"role": message.role, "content": message.text}
        if self._takes_parts and message.parts:
            described["content"] = [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "video" if isinstance(part, Video) else "image"}
                for part in message.parts
            ]
        if message.reasoning:
            described["reasoning_content"] = message.reasoning
        if message.tool_calls:
            described["tool_calls"] = [
                {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in message.tool_calls
            ]
        return described


def _describe_tool(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": {key: value for key, value in function.items() if value}}


def _to_json(value: object, indent: int | None = None) -> str:
    """Jinja's own filter sorts the keys and escapes for HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _find_source(folder: Path, tokenizer_config: Mapping[str, Any]) -> tuple[Path, str]:
    """Publishers keep the template in one of three files."""
    jinja, wrapped = folder / "chat_template.jinja", folder / "chat_template.json"
    if not jinja.exists():
        if wrapped.exists():
            return wrapped, read_json(wrapped)["chat_template"]
        if "chat_template" in tokenizer_config:
            return folder / "tokenizer_config.json", tokenizer_config["chat_template"]
    with blaming(jinja):
        return jinja, jinja.read_text(encoding="utf-8")

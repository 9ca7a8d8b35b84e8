"""An answer as the events of a response. The last one holds the whole of it."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from flm_core.errors import ApiError
from flm_core.http.replies import ECHOED_BY_RESPONSES
from flm_core.http.streams import Json
from flm_core.scheduling.stream import Delta, Usage
from flm_plugins.base import ToolCall

from ..asking import Answering
from ..draft import Body
from ..rendering import arguments_of, logprobs_of, new_id, token_usage

_TEXT_TYPES = {"reasoning": "reasoning_text", "message": "output_text"}
_STATUSES = {"length": "incomplete", "cancel": "cancelled"}


class ResponseEvents:
    def __init__(self, answering: Answering, body: Body) -> None:
        self._answering = answering
        self._head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": answering.model.name,
            "store": False,
            "error": None,
            "incomplete_details": None,
            "tools": [{"type": "function", **tool} for tool in body["tools"]],
            **{name: body.get(name) for name in ECHOED_BY_RESPONSES},
        }
        self._numbers = count()
        self._output: list[Json] = []
        """The items that are done."""
        self._item: Json = {}
        """The reasoning or the message that is being written, if any."""
        self._deltas: list[Delta] = []

    def __iter__(self) -> Iterator[Json | None]:
        """None stands for a moment with nothing to send."""
        begun, status = False, "completed"
        for event in self._answering.events:
            if event and not begun:
                begun, started = True, self._head | {"status": "in_progress", "output": []}
                yield from (self._event(kind, response=started) for kind in ("created", "in_progress"))
            if isinstance(event, Delta):
                status = _STATUSES.get(event.finish_reason or "", status)
                yield from self._add(event)
            if isinstance(event, Usage):
                yield from self._finish(status, event)
            else:
                yield None

    def failure(self, error: ApiError) -> Json:
        """With `error` as well, since that is what makes clients raise."""
        fault = error.body()["error"]
        told = {"code": fault["type"], "message": error.message, "param": error.param, "error": fault}
        return {"type": "error", "sequence_number": next(self._numbers), **told}

    def _add(self, delta: Delta) -> Iterator[Json]:
        if text := delta.reasoning or delta.content:
            kind = "reasoning" if delta.reasoning else "message"
            if self._item.get("type") != kind:
                yield from self._close()
                yield from self._open(kind)
            self._deltas.append(delta)
            yield self._text_event("delta", [delta], delta=text)
        else:  # A token that shows no text has its log-probability all the same.
            self._deltas.append(delta)
        if delta.tool_call:
            yield from self._close()
            yield from self._call(delta.tool_call)

    def _open(self, kind: str) -> Iterator[Json]:
        own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
        self._item = {"id": new_id("msg_" if kind == "message" else "rs_"), "type": kind, **own}
        yield self._item_event("added", self._item | {"status": "in_progress", "content": []})
        yield self._part_event("content_part.added", part=self._part())

    def _close(self, status: str = "completed") -> Iterator[Json]:
        if self._item:
            part = self._part()
            yield self._text_event("done", self._deltas, text=part["text"])
            yield self._part_event("content_part.done", part=part)
            yield self._done(self._item | {"status": status, "content": [part]})
            self._item, self._deltas = {}, []

    def _call(self, call: ToolCall) -> Iterator[Json]:
        item = {"id": new_id("fc_"), "type": "function_call", "call_id": new_id("call_"), "name": call.name}
        arguments, place = arguments_of(call), {"item_id": item["id"], "output_index": len(self._output)}
        yield self._item_event("added", item | {"status": "in_progress", "arguments": ""})
        yield self._event("function_call_arguments.delta", **place, delta=arguments)
        yield self._event("function_call_arguments.done", **place, name=call.name, arguments=arguments)
        yield self._done(item | {"status": "completed", "arguments": arguments})

    def _finish(self, status: str, usage: Usage) -> Iterator[Json]:
        ending = "completed" if status == "completed" else "incomplete"
        if not self._item and not self._output:
            yield from self._open("message")
        yield from self._close(ending)
        response = self._head | {"status": status, "output": self._output, "usage": token_usage(usage)}
        if status == "incomplete":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(ending, response=response | self._answering.extras)

    def _part(self) -> Json:
        text = "".join(delta.reasoning + delta.content for delta in self._deltas)
        part: Json = {"type": _TEXT_TYPES[self._item["type"]], "text": text}
        if self._item["type"] == "message":
            part |= {"annotations": [], "logprobs": logprobs_of(self._deltas)}
        return part

    def _done(self, item: Json) -> Json:
        event = self._item_event("done", item)
        self._output.append(item)
        return event

    def _item_event(self, stage: str, item: Json) -> Json:
        return self._event(f"output_item.{stage}", output_index=len(self._output), item=item)

    def _text_event(self, stage: str, deltas: list[Delta], **members: Any) -> Json:
        if self._item["type"] == "message":
            members["logprobs"] = logprobs_of(deltas)
        return self._part_event(f"{_TEXT_TYPES[self._item['type']]}.{stage}", **members)

    def _part_event(self, kind: str, **members: Any) -> Json:
        place = {"item_id": self._item["id"], "output_index": len(self._output), "content_index": 0}
        return self._event(kind, **place, **members)

    def _event(self, kind: str, **members: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **members}

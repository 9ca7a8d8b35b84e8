"""An answer in OpenAI's two forms. Both come from the same deltas, so a stream joins to the plain text."""

import time
from collections import Counter
from collections.abc import Iterator

from flm_core.http.streams import Json
from flm_core.scheduling.stream import Delta, PromptProgress, Usage
from flm_plugins.base import ToolCall

from ..asking import Answering
from ..rendering import arguments_of, logprobs_of, new_id, prompt_details


class Completion:
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, answering: Answering, n: int, *, logprobs: bool) -> None:
        self._events, self._extras = answering.events, answering.extras
        self._n, self._logprobs, self._context = n, logprobs, answering.model.context_length()
        self._head = {
            "id": new_id(self.id_prefix),
            "created": int(time.time()),
            "model": answering.model.name,
        }
        self._introduced: set[int] = set()
        self._calls: Counter[int] = Counter()

    def whole(self) -> Json:
        choices: list[list[Delta]] = [[] for _ in range(self._n)]
        for event in self._events:
            if isinstance(event, Delta):
                choices[event.choice].append(event)
            elif isinstance(event, Usage):
                ending = self._ending(event)
        joined = [self._choice(deltas, self._message(deltas), deltas[-1].finish_reason) for deltas in choices]
        return {**self._head, "object": self.whole_object, "choices": joined, **ending}

    def chunks(self, *, progress: bool, usage_apart: bool) -> Iterator[Json | None]:
        """None stands for an event, or a silence, that gives nothing to send."""
        unfinished, last = self._n, self._chunk()
        for event in self._events:
            if isinstance(event, PromptProgress) and progress:
                yield self._chunk(Delta(0)) | {"prompt_progress": _progress(event)}
            elif isinstance(event, Delta):
                told = (
                    event.content or event.reasoning or event.tool_call or (event.logprob and self._logprobs)
                )
                yield self._chunk(event) if told else None
                if event.finish_reason:
                    unfinished -= 1
                    ending = self._chunk(Delta(event.choice), event.finish_reason)
                    if unfinished or usage_apart:
                        yield ending
                    else:  # FastFlowLM's clients read the usage from this chunk without having asked for it.
                        last = ending
            else:
                yield last | self._ending(event) if isinstance(event, Usage) else None

    def _chunk(self, delta: Delta | None = None, reason: str | None = None) -> Json:
        choices = [self._choice([delta], self._piece(delta), reason)] if delta else []
        if delta and not delta.logprob:
            choices[0]["logprobs"] = None
        return {**self._head, "object": self.chunk_object, "choices": choices}

    def _choice(self, deltas: list[Delta], said: Json, reason: str | None) -> Json:
        logprobs = self._logprobs_of(deltas) if self._logprobs else None
        return {"index": deltas[-1].choice, **said, "logprobs": logprobs, "finish_reason": reason}

    def _message(self, deltas: list[Delta]) -> Json:
        message: Json = {"role": "assistant", "content": "".join(delta.content for delta in deltas)}
        if reasoning := "".join(delta.reasoning for delta in deltas):
            message["reasoning_content"] = reasoning
        if calls := [_tool_call(delta.tool_call) for delta in deltas if delta.tool_call]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message}

    def _piece(self, delta: Delta) -> Json:
        piece: Json = {} if delta.choice in self._introduced else {"role": "assistant", "content": ""}
        self._introduced.add(delta.choice)
        texts = {"reasoning_content": delta.reasoning, "content": delta.content}
        piece |= {name: text for name, text in texts.items() if text}
        if delta.tool_call:
            piece["tool_calls"] = [{"index": self._calls[delta.choice], **_tool_call(delta.tool_call)}]
            self._calls[delta.choice] += 1
        return {"delta": piece}

    def _logprobs_of(self, deltas: list[Delta]) -> Json:
        return {"content": logprobs_of(deltas)}

    def _ending(self, usage: Usage) -> Json:
        prompt, prefill, decoding = usage.prompt, usage.prefill_seconds, usage.decoding_seconds
        read = prompt.total if usage.first_token else prompt.processed
        held = prompt.total + usage.completion_tokens // self._n
        figures = {
            "prompt_tokens": prompt.total,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": prompt.total + usage.completion_tokens,
            "prompt_tokens_details": prompt_details(usage),
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "active_kv_tokens": held,
            "max_kv_token_capacity": self._context,
            "kv_token_occupancy_rate_percentage": 100 * held / self._context,
            "load_duration": usage.load_seconds,
            "prefill_duration_ttft": prefill,
            "decoding_duration": decoding,
            "prefill_speed_tps": (read - prompt.cached) / prefill if prefill else 0.0,
            # The first token's time is part of the prefill's.
            "decoding_speed_tps": (usage.completion_tokens - 1) / decoding if decoding else 0.0,
        }
        return {"usage": figures, **self._extras}


class TextCompletion(Completion):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def _message(self, deltas: list[Delta]) -> Json:
        return {"text": "".join(delta.content for delta in deltas)}

    def _piece(self, delta: Delta) -> Json:
        return {"text": delta.content}

    def _logprobs_of(self, deltas: list[Delta]) -> Json:
        entries = logprobs_of(deltas)
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [{top["token"]: top["logprob"] for top in e["top_logprobs"]} for e in entries],
        }


def _progress(reading: PromptProgress) -> Json:
    progress = reading.progress
    return {
        "total": progress.total,
        "cache": progress.cached,
        "processed": progress.processed,
        "time_ms": round(1000 * reading.seconds),
    }


def _tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_of(call)}
    return {"id": new_id("call_"), "type": "function", "function": function}

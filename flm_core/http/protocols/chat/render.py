"""An answer in OpenAI's two forms. Both come from the same deltas, so a stream joins to the plain text."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from flm_core.http.sse import Json
from flm_core.scheduling.stream import CallEvent, Delta, PromptProgress, Usage
from flm_plugins.base import Logprob, ToolCall

Events = Iterable[CallEvent | None]


class Completion:
    def __init__(self, model: str, n: int, videos: list[Json], *, logprobs: bool) -> None:
        self._videos = {"videos": videos} if videos else {}
        self._n, self._logprobs = n, logprobs
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    def whole(self, events: Events) -> Json:
        choices: list[list[Delta]] = [[] for _ in range(self._n)]
        for event in events:
            if isinstance(event, Delta):
                choices[event.choice].append(event)
            elif isinstance(event, Usage):
                usage = _usage(event)
        joined = [self._joined(deltas) for deltas in choices]
        return {**self._head, "object": "chat.completion", "choices": joined, "usage": usage, **self._videos}

    def chunks(self, events: Events, *, progress: bool, usage_apart: bool) -> Iterator[Json | None]:
        """None stands for an event, or a silence, that gives nothing to send."""
        unfinished, last = self._n, self._chunk([])
        introduced: set[int] = set()
        calls: Counter[int] = Counter()

        def chunk(index: int, delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
            if index not in introduced:
                introduced.add(index)
                delta = {"role": "assistant", "content": "", **delta}
            return self._chunk(
                [{"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}]
            )

        for event in events:
            if isinstance(event, PromptProgress) and progress:
                yield chunk(0, {}) | {"prompt_progress": _progress(event)}
            elif isinstance(event, Delta):
                texts = {"reasoning_content": event.reasoning, "content": event.content}
                delta: Json = {name: text for name, text in texts.items() if text}
                if event.tool_call:
                    delta["tool_calls"] = [{"index": calls[event.choice], **_tool_call(event.tool_call)}]
                    calls[event.choice] += 1
                logprobs = self._logprobs_of([event]) if event.logprob else None
                yield chunk(event.choice, delta, logprobs) if delta or logprobs else None
                if event.finish_reason:
                    unfinished -= 1
                    ending = chunk(event.choice, {}, reason=event.finish_reason)
                    if unfinished or usage_apart:
                        yield ending
                    else:  # FastFlowLM's clients read the usage from this chunk without having asked for it.
                        last = ending
            else:
                yield last | {"usage": _usage(event), **self._videos} if isinstance(event, Usage) else None

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}

    def _joined(self, deltas: list[Delta]) -> Json:
        message: Json = {"role": "assistant", "content": "".join(delta.content for delta in deltas)}
        if reasoning := "".join(delta.reasoning for delta in deltas):
            message["reasoning_content"] = reasoning
        if calls := [_tool_call(delta.tool_call) for delta in deltas if delta.tool_call]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {
            "index": deltas[-1].choice,
            "message": message,
            "logprobs": self._logprobs_of(deltas),
            "finish_reason": deltas[-1].finish_reason,
        }

    def _logprobs_of(self, deltas: list[Delta]) -> Json | None:
        if not self._logprobs:
            return None
        chosen = [delta.logprob for delta in deltas if delta.logprob]
        return {"content": [_logprob(one) | {"top_logprobs": list(map(_logprob, one.top))} for one in chosen]}


def _progress(reading: PromptProgress) -> Json:
    progress = reading.progress
    return {
        "total": progress.total,
        "cache": progress.cached,
        "processed": progress.processed,
        "time_ms": round(1000 * reading.seconds),
    }


def _usage(usage: Usage) -> Json:
    prompt, prefill, decoding = usage.prompt, usage.prefill_seconds, usage.decoding_seconds
    read = prompt.total if usage.first_token else prompt.processed
    return {
        "prompt_tokens": prompt.total,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": prompt.total + usage.completion_tokens,
        "prompt_tokens_details": {
            "cached_tokens": prompt.cached,
            "views_encoded": prompt.views_encoded,
            "views_cached": prompt.views_cached,
            "encoded_share": round(1 - prompt.views_reused / prompt.views_encoded, 4)
            if prompt.views_encoded
            else 0.0,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "load_duration": usage.load_seconds,
        "prefill_duration_ttft": prefill,
        "decoding_duration": decoding,
        "prefill_speed_tps": (read - prompt.cached) / prefill if prefill else 0.0,
        # The first token's time is part of the prefill's.
        "decoding_speed_tps": (usage.completion_tokens - 1) / decoding if decoding else 0.0,
    }


def _tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": msgspec.json.encode(dict(call.arguments)).decode()}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _logprob(entry: Logprob) -> Json:
    return {
        "token": entry.token.decode(errors="replace"),
        "logprob": max(float(entry.logprob), -9999.0),  # JSON has no infinity.
        "bytes": list(entry.token),
    }

"""An answer in OpenAI's two forms. Both come from the same deltas, so a stream joins to the plain text."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from flm_plugins.base import Logprob, Progress, ToolCall

from ..answer import Answer, Delta
from ..job import Job

Json = dict[str, Any]
Events = Iterable[Progress | Delta | None]


class Completion:
    def __init__(self, answer: Answer, job: Job[Any], *, logprobs: bool) -> None:
        self._answer, self._job, self._logprobs = answer, job, logprobs
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": answer.model.name,
        }

    def whole(self, events: Events) -> Json:
        choices: list[list[Delta]] = [[] for _ in range(self._answer.n)]
        for event in self._to_the_end(events):
            if isinstance(event, Delta):
                choices[event.choice].append(event)
        joined = [self._joined(deltas) for deltas in choices]
        return {**self._head, "object": "chat.completion", "choices": joined, "usage": self._usage()}

    def chunks(self, events: Events, *, progress: bool, usage_apart: bool) -> Iterator[Json | None]:
        """None stands for an event, or a silence, that gives nothing to send."""
        introduced: set[int] = set()
        calls: Counter[int] = Counter()

        def chunk(index: int, delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
            if index not in introduced:
                introduced.add(index)
                delta = {"role": "assistant", "content": "", **delta}
            return self._chunk(
                [{"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}]
            )

        for event in self._to_the_end(events):
            if isinstance(event, Progress) and progress:
                yield chunk(0, {}) | {"prompt_progress": self._progress(event)}
            elif isinstance(event, Delta):
                texts = {"reasoning_content": event.reasoning, "content": event.content}
                delta: Json = {name: text for name, text in texts.items() if text}
                if event.tool_call:
                    delta["tool_calls"] = [{"index": calls[event.choice], **_tool_call(event.tool_call)}]
                    calls[event.choice] += 1
                logprobs = self._logprobs_of([event]) if event.logprob else None
                yield chunk(event.choice, delta, logprobs) if delta or logprobs else None
                if event.finish_reason:
                    last = chunk(event.choice, {}, reason=event.finish_reason)
                    # FastFlowLM's clients read the usage from the last chunk without having asked for it.
                    with_usage = event.choice == self._answer.n - 1 and not usage_apart
                    yield last | {"usage": self._usage()} if with_usage else last
            else:
                yield None
        if usage_apart:
            yield self._chunk([]) | {"usage": self._usage()}

    def _to_the_end(self, events: Events) -> Events:
        """Choices that a cancellation cut short get their ending here."""
        finished = 0
        for event in events:
            finished += isinstance(event, Delta) and event.finish_reason is not None
            yield event
        for choice in range(finished, self._answer.n):
            yield Delta(choice, finish_reason="cancel")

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

    def _progress(self, progress: Progress) -> Json:
        return {
            "total": progress.total,
            "cache": progress.cached,
            "processed": progress.processed,
            "time_ms": round(1000 * (time.perf_counter() - self._answer.began)),
        }

    def _usage(self) -> Json:
        answer, prompt = self._answer, self._answer.progress
        prefill, decoding = answer.prefill_seconds, answer.decoding_seconds
        return {
            "prompt_tokens": prompt.total,
            "completion_tokens": answer.completion_tokens,
            "total_tokens": prompt.total + answer.completion_tokens,
            "prompt_tokens_details": {
                "cached_tokens": prompt.cached,
                "views_encoded": prompt.views_encoded,
                "views_cached": prompt.views_cached,
            },
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            "load_duration": self._job.load_seconds,
            "prefill_duration_ttft": prefill,
            "decoding_duration": decoding,
            "prefill_speed_tps": (prompt.total - prompt.cached) / prefill if prefill else 0.0,
            # The first token's time is part of the prefill's.
            "decoding_speed_tps": (answer.completion_tokens - 1) / decoding if decoding else 0.0,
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

"""What the replies of several protocols have in common."""

import secrets
from collections.abc import Iterable

import msgspec

from flm_core.http.streams import Json
from flm_core.scheduling.stream import Delta, Usage
from flm_plugins.base import Logprob, ToolCall


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def arguments_of(call: ToolCall) -> str:
    return msgspec.json.encode(dict(call.arguments)).decode()


def logprobs_of(deltas: Iterable[Delta]) -> list[Json]:
    chosen = (delta.logprob for delta in deltas if delta.logprob)
    return [_logprob(one) | {"top_logprobs": list(map(_logprob, one.top))} for one in chosen]


def prompt_details(usage: Usage) -> Json:
    prompt = usage.prompt
    share = round(1 - prompt.views_reused / prompt.views_encoded, 4) if prompt.views_encoded else 0.0
    return {
        "cached_tokens": prompt.cached,
        "views_encoded": prompt.views_encoded,
        "views_cached": prompt.views_cached,
        "encoded_share": share,
    }


def token_usage(usage: Usage) -> Json:
    """As responses and decisions have it."""
    return {
        "input_tokens": usage.prompt.total,
        "input_tokens_details": prompt_details(usage) | {"cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt.total + usage.completion_tokens,
    }


def _logprob(entry: Logprob) -> Json:
    return {
        "token": entry.token.decode(errors="replace"),
        "logprob": max(float(entry.logprob), -9999.0),  # JSON has no infinity.
        "bytes": list(entry.token),
    }

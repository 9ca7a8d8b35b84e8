"""Holding an answer to a JSON schema or to well-formed tool calls, with llguidance."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from flm_plugins.base import Request, RequestError, Tool

from .dialect import ToolFormat
from .exact_schema import exact
from .sampling import Ids
from .schemas import can_end
from .vocabulary import Vocabulary

_LIMITS = LLParserLimits(verbose_errors=False)
_LONG_NUMBER = re.compile(
    rb"[\s:,\[]-?(\d{20,}|(?=[\d.]{16})\d+\.\d+|[\d.]+[eE](\+?(29|[3-9]\d)|[+-]?\d{3}))\Z"
)
"""JSON sets no limit, but a small model may write 0.0000 until its tokens run out, and a double would round
more digits, or overflow at a longer exponent."""
_MORE_NUMBER = {bytes([code]) for code in b"0123456789eE"}
_PLACE = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?")
"""How llguidance begins an error, with a place in a grammar that the client has not seen."""


def json_rule(schema: Mapping[str, Any], *, lenient: bool = False) -> str:
    """A Lark expression for JSON that fits the schema. `lenient` skips keywords that cannot be enforced."""
    options = {
        # Given free whitespace, a small model pads until it runs out of tokens.
        "whitespace_flexible": False,
        "item_separator": ", ?",
        "key_separator": ": ?",
        "lenient": lenient,
    }
    return "%json " + json.dumps({**(schema if lenient else exact(schema)), "x-guidance": options})


class Grammar:
    """One answer's place in its grammar."""

    def __init__(self, tokenizer: LLTokenizer, vocabulary: Vocabulary, lark: str, param: str) -> None:
        self._matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS)
        self._vocabulary = vocabulary
        self._param = param
        self._last_bytes = b" "
        self._allowed: Ids | None = None
        self.allowed()  # Some faults of a schema only show in its first mask.

    def allowed(self) -> Ids:
        """The tokens that may come next."""
        if self._allowed is None:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            self._check()
            self._allowed = np.flatnonzero(np.unpackbits(bits, bitorder="little").view(np.bool_))
            if _LONG_NUMBER.search(self._last_bytes):
                self._allowed = self._ending_a_number(self._allowed)
        return self._allowed

    def advance(self, token: int) -> None:
        self._allowed = None
        self._last_bytes = self._last_bytes[-64:] + self._vocabulary.spell(token)
        self._matcher.consume_token(token)
        self._check()

    @property
    def complete(self) -> bool:
        """Nothing more can follow."""
        return self._matcher.is_stopped()

    def _ending_a_number(self, allowed: Ids) -> Ids:
        """Leave out the digits, unless the grammar needs more of them, or this is text, where a z fits."""
        if self._vocabulary.plain("z")[0] in allowed:
            return allowed
        others = allowed[
            [self._vocabulary.spell(token)[:1] not in _MORE_NUMBER for token in allowed.tolist()]
        ]
        return others if len(others) else allowed

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = _PLACE.sub("", self._matcher.get_error().strip().partition("\n")[0][:300])
            overlap = "a value could fit two branches of a oneOf; use anyOf"
            raise _unenforceable(self._param, overlap if "coerce_one_of" in reason else reason)


class Grammars:
    """Compiles the grammars of one model's requests, on any thread."""

    def __init__(
        self, vocabulary: Vocabulary, size: int, stop_ids: Sequence[int], tool_format: ToolFormat | None
    ) -> None:
        self._vocabulary = vocabulary
        self._size = size
        self._stop_ids = list(stop_ids)
        self._tool_format = tool_format
        self._lock = threading.Lock()
        self._tokenizer: LLTokenizer | None = None

    def compile(self, request: Request) -> Grammar | None:
        """If the request leaves the model free to write prose, the grammar begins with a call's opener."""
        choices, rules, params = [], [], []
        if request.json_schema is not None and not must_call(request):
            choices.append("json")
            with _compiling("response_format", [request.json_schema]):
                rules.append(f"json: {json_rule(request.json_schema)}")
            params.append("response_format")
        if tools := callable_tools(request):
            choices.append("call (GAP? call)*" if request.parallel_tool_calls else "call")
            with _compiling("tools", [{"type": "object", **tool.parameters} for tool in tools]):
                rules.append(self._call_rules(tools))
            params.append("tools")
        if not choices:
            return None
        # Models put a space or a blank line after the assistant's header and after their thinking.
        lark = [f"start: GAP? ({' | '.join(choices)})", r"GAP: /[ \n]{1,2}/", *rules]
        return Grammar(self._tables(), self._vocabulary, "\n".join(lark), params[0])

    def _call_rules(self, tools: Sequence[Tool]) -> str:
        form, controls = self._tool_format, self._vocabulary.controls
        if form is None or not {form.opener, form.closer} <= controls.keys():
            raise RequestError("This model cannot call tools.", "tools")
        return f"call: <[{controls[form.opener]}]> body <[{controls[form.closer]}]>\n{form.grammar(tools)}"

    def _tables(self) -> LLTokenizer:
        """Built on first use: it takes a second for a large vocabulary."""
        with self._lock:
            if self._tokenizer is None:
                source = self._vocabulary.to_json()
                self._tokenizer = LLTokenizer(source, n_vocab=self._size, eos_token=self._stop_ids)
            return self._tokenizer


@contextmanager
def _compiling(param: str, schemas: Sequence[Mapping[str, Any]]) -> Iterator[None]:
    # llguidance compiles an endless schema, and fails or goes round only once the answer has begun.
    if not all(map(can_end, schemas)):
        raise _unenforceable(param, "a required $ref leads back to itself.")
    try:
        yield
    except ValueError as error:
        raise _unenforceable(param, str(error)) from None


def _unenforceable(param: str, reason: str) -> RequestError:
    return RequestError(f"{param} cannot be enforced: {reason}", param)


def callable_tools(request: Request) -> Sequence[Tool]:
    if isinstance(request.tool_choice, Tool):
        return (request.tool_choice,)
    return () if request.tool_choice == "none" else request.tools


def must_call(request: Request) -> bool:
    return bool(callable_tools(request)) and request.tool_choice != "auto"

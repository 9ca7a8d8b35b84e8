"""One answer in the making: logits in, events out."""

import codecs
from collections.abc import Sequence

from flm_plugins.base import Event, Finish, Logprob, Request, Token, ToolCall

from .dialect import Dialect
from .grammar import Grammar, callable_tools, must_call
from .sampling import Ids, Logits, Sampler, largest, log_total
from .vocabulary import Vocabulary

_FEW = 256


class Answer:
    """Made by `ChatFormat.answer`. It passes through reasoning, prose and tool calls; any may be absent."""

    def __init__(
        self,
        request: Request,
        prompt_ids: Sequence[int],
        max_new_tokens: int,
        *,
        vocabulary: Vocabulary,
        dialect: Dialect,
        stop_ids: Sequence[int],
        grammar: Grammar | None,
    ) -> None:
        self.done = False
        self._request = request
        self._taken, self._max_new_tokens = 0, max_new_tokens
        self._vocabulary = vocabulary
        self._stop_ids = stop_ids
        self._sampler = Sampler(request.sampling, dialect.sampling, prompt_ids)

        self._tools = callable_tools(request)
        self._tool_format = form = dialect.tool_format
        self._call_opener = vocabulary.controls.get(form.opener) if form else None
        self._call_closer = vocabulary.controls.get(form.closer) if form else None
        self._call: list[str] | None = None
        """The text so far of a call that has been opened."""

        self._grammar = grammar
        self._bound = request.json_schema is not None or must_call(request)
        """The grammar governs all but the reasoning. Otherwise it waits for a call's opener."""

        think_opener, self._think_closer = map(vocabulary.controls.get, dialect.think_tokens)
        marks = (token for token in reversed(prompt_ids) if token in (think_opener, self._think_closer))
        self._thinking = request.thinking and next(marks, -1) == think_opener

        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._strip = dialect.strip_answer or self._thinking or self._bound
        if request.continue_final_message and (begun := request.messages[-1].text):
            self._strip = begun.endswith(" ")  # The prompt left that space for the model to write.
        self._held = ""

    @property
    def allowed(self) -> Ids | None:
        """The ids that the next token must come from, if a grammar leaves few."""
        grammar = self._in_force()
        return grammar.allowed() if grammar and len(grammar.allowed()) <= _FEW else None

    @property
    def forced(self) -> bool:
        """Whether the grammar leaves one token, so that `take` needs no logits."""
        grammar = self._in_force()
        return grammar is not None and len(grammar.allowed()) == 1 and self._request.top_logprobs is None

    def take(self, logits: Logits | None) -> tuple[int, list[Event]]:
        """Sample a token. Its events: any call that it completes, one `Token`, and `Finish` at the end."""
        grammar = self._in_force()
        token = self._sampler.sample(logits, grammar.allowed() if grammar else None, self._banned())
        if token == self._call_opener:
            self._bound, self._thinking = True, False
            grammar = self._grammar
        stopped = token in self._stop_ids
        if grammar and not stopped:
            grammar.advance(token)
        finished = stopped or (grammar is not None and grammar.complete)
        self._taken += 1
        self.done = finished or self._taken >= self._max_new_tokens

        reasoning = self._thinking
        text, call = self._read(token)
        events: list[Event] = [call] if call else []
        events.append(Token(text, reasoning, None if stopped else self._logprob(token, logits)))
        if self.done:
            events.append(Finish("stop" if finished else "length"))
        return token, events

    def _in_force(self) -> Grammar | None:
        return self._grammar if self._bound and not self._thinking else None

    def _banned(self) -> list[int]:
        """Where no grammar is in force. An answer that owes JSON or a call cannot end in its reasoning."""
        sampling = self._request.sampling
        too_soon = sampling.ignore_eos or self._taken < sampling.min_tokens
        banned = list(self._stop_ids) if too_soon or self._bound else []
        if self._call_opener is not None and not self._tools:
            banned.append(self._call_opener)
        return banned

    def _read(self, token: int) -> tuple[str, ToolCall | None]:
        """The text that the token shows, and the call that it closes."""
        hidden = self._vocabulary.is_control(token) or token in self._stop_ids
        text = self._decoder.decode(b"" if hidden else self._vocabulary.spell(token), final=self.done)
        if self._call is not None and self._tool_format:
            self._call.append(text)
            if token != self._call_closer:
                return "", None
            body, self._call = "".join(self._call), None
            return "", self._tool_format.parse(body, self._tools)
        if token == self._call_opener:
            self._call, self._held, self._strip = [], "", True
        elif token == self._think_closer and self._thinking:
            self._thinking, self._held, self._strip = False, "", True
        return self._trim(text), None

    def _trim(self, text: str) -> str:
        """Drop the whitespace that only sets reasoning, prose and calls apart."""
        if self._strip:
            text = text.lstrip()
            self._strip = not text
        text = self._held + text
        shown = text.rstrip() if (self._thinking or self._tools) and not self.done else text
        self._held = text[len(shown) :]
        return shown

    def _logprob(self, token: int, logits: Logits | None) -> Logprob | None:
        """Of the model's own distribution: before any temperature, penalty, bias or grammar."""
        if self._request.top_logprobs is None or logits is None:
            return None
        total = log_total(logits)

        def entry(id_: int, top: tuple[Logprob, ...] = ()) -> Logprob:
            return Logprob(self._vocabulary.spell(id_), float(logits[id_]) - total, top)

        return entry(token, tuple(map(entry, largest(logits, self._request.top_logprobs).tolist())))

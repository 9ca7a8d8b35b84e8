"""A checkpoint's tokenizer, template and stop tokens, behind one object."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flm_plugins.base import Message, ModelError, Picture, Request, RequestError, Video

from ..checkpoint import blaming, read_json
from .answer import Answer
from .dialect import Dialect
from .grammar import Grammars, callable_tools
from .template import Template
from .vocabulary import Vocabulary

_LONGEST_TOKEN = 128
"""In characters. Only runs of spaces or dashes come near it."""


class ChatFormat:
    """Any thread may use it."""

    def __init__(self, folder: Path, dialect: Dialect, vocab_size: int) -> None:
        """`vocab_size` is the number of logits that the model gives."""
        self._dialect = dialect
        self._vocab_size = vocab_size
        self._vocabulary = Vocabulary(folder / "tokenizer.json", dialect.plain_tokens)
        controls = self._vocabulary.controls
        markers = [marker for marker in (dialect.picture_marker, dialect.video_marker) if marker is not None]
        if missing := set(markers) - set(controls):
            raise ModelError(f"{self._vocabulary.path} has no token {min(missing)}, so it is another model's")
        self._marker_ids = {controls[marker] for marker in markers}
        self.stop_ids = _read_stop_ids(folder / "generation_config.json", vocab_size)
        self._grammars = Grammars(self._vocabulary, vocab_size, self.stop_ids, dialect.tool_format)
        self._template = Template(folder, controls, takes_parts=bool(markers))
        with blaming(self._template.path):
            greeting = [Message("user", ("Hello",))]
            opened = self._tokenize(self._template.render(greeting))
            closed = self._tokenize(self._template.render(greeting, open_answer=False))
        self.assistant_header = opened[len(closed) :]
        """The ids that open an assistant's turn without thinking."""

    def encode(self, request: Request, limit: int) -> list[list[int] | Picture]:
        """The whole prompt: runs of ids with the pictures between them.

        A text far beyond `limit` tokens is refused without being tokenized. The exact check is the caller's.
        """
        if not request.continue_final_message:
            return self._encode(*self._render(request, limit))
        *earlier, begun = request.messages
        pieces, shown = self._render(replace(request, messages=tuple(earlier)), limit)
        # A space at the end belongs to the next token, which the model would otherwise have to avoid.
        text = _take_text(pieces) + self._opening(begun.text.rstrip(" "))
        if self._vocabulary.surely_exceeds(text, limit):
            raise _too_long(limit)
        return self._encode([*pieces, text], shown)

    def encode_unfinished(
        self, messages: Sequence[Message], limit: int
    ) -> tuple[list[list[int] | Picture], Callable[[str], list[int]]]:
        """The prompt to the end of its last message, and a function from more text to the ids that end it."""
        *earlier, last = messages
        gap = secrets.token_hex()
        pieces, shown = self._render(Request((*earlier, replace(last, parts=(*last.parts, gap)))), limit)
        at, text = next((i, piece) for i, piece in enumerate(pieces) if gap in str(piece))
        before, after = str(text).split(gap)
        shared = before.rstrip(" ")

        def ending(more: str) -> list[int]:
            if len(more) > limit * _LONGEST_TOKEN or self._vocabulary.surely_exceeds(more, limit):
                raise _too_long(limit)
            return self._tokenize([before[len(shared) :] + more + after, *pieces[at + 1 :]])

        return self._encode([*pieces[:at], shared], shown), ending

    def encode_answer(self, text: str) -> list[int]:
        """The ids with which the model would begin an answer so."""
        return self._vocabulary.plain(self._opening(text))

    def markup(self, text: str) -> list[int]:
        """Tokenize trusted text, in which special tokens are recognised."""
        return self._vocabulary.markup(text)

    def answer(self, request: Request, prompt_ids: Sequence[int], max_new_tokens: int) -> Answer:
        """Begin an answer, or raise `RequestError` if it could not be given."""
        for token in request.sampling.logit_bias:
            if not 0 <= token < self._vocab_size:
                expected = f"this model's ids run from 0 to {self._vocab_size - 1}"
                raise RequestError(f"logit_bias names token {token}, but {expected}.", "logit_bias")
        return Answer(
            request,
            prompt_ids,
            max_new_tokens,
            vocabulary=self._vocabulary,
            dialect=self._dialect,
            stop_ids=self.stop_ids,
            grammar=self._grammars.compile(request),
        )

    def _render(self, request: Request, limit: int) -> tuple[list[str | int], list[Picture | Video]]:
        """The template's text and control tokens, and what its markers stand for."""
        if sum(len(m.text) + len(m.reasoning) for m in request.messages) > limit * _LONGEST_TOKEN:
            raise _too_long(limit)
        messages = [self._narrated(message) for message in _system_first(request.messages)]
        tools = request.tools if callable_tools(request) else ()
        pieces = self._template.render(messages, tools, thinking=request.thinking)
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        if self._vocabulary.surely_exceeds(text, limit):
            raise _too_long(limit)
        return pieces, [part for message in messages for part in message.parts if not isinstance(part, str)]

    def _encode(self, pieces: list[str | int], shown: list[Picture | Video]) -> list[list[int] | Picture]:
        cuts = [index for index, piece in enumerate(pieces) if piece in self._marker_ids]
        if len(cuts) != len(shown):
            raise RequestError("The model's chat template has no place for some of the pictures.", "messages")
        prompt: list[list[int] | Picture] = []
        start = 0
        for cut, part in zip(cuts, shown, strict=True):
            prompt += [
                self._tokenize(pieces[start:cut]),
                *(part.frames if isinstance(part, Video) else [part]),
            ]
            start = cut + 1
        prompt.append(self._tokenize(pieces[start:]))
        return [part for part in prompt if part]

    def _opening(self, answer: str) -> str:
        return f" {answer}" if answer and self._dialect.strip_answer else answer

    def _narrated(self, message: Message) -> Message:
        if self._dialect.video_marker:
            return message
        runs = (self._dialect.narrate(part) if isinstance(part, Video) else [part] for part in message.parts)
        return replace(message, parts=tuple(part for run in runs for part in run))

    def _tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        ids: list[int] = []
        for piece in pieces:
            ids += self._vocabulary.plain(piece) if isinstance(piece, str) else [piece]
        return ids


def _take_text(pieces: list[str | int]) -> str:
    """Remove and return the text at the end, if there is any."""
    return str(pieces.pop()) if isinstance(pieces[-1], str) else ""


def _too_long(limit: int) -> RequestError:
    return RequestError(
        f"The messages are longer than the context of {limit} tokens: shorten them, "
        "or raise --ctx-len if the model allows.",
        "messages",
    )


def _system_first(messages: Sequence[Message]) -> list[Message]:
    """Templates know one system message, at the start. Clients send any number, anywhere."""
    system = [message for message in messages if message.role == "system"]
    if len(system) > 1:
        pictures = [part for message in system for part in message.parts if not isinstance(part, str)]
        system = [Message("system", ("\n\n".join(m.text for m in system if m.text), *pictures))]
    return system + [message for message in messages if message.role != "system"]


def _read_stop_ids(path: Path, vocab_size: int) -> list[int]:
    found = read_json(path).get("eos_token_id")
    ids: list[Any] = found if isinstance(found, list) else [found]
    if not ids or not all(isinstance(token, int) and 0 <= token < vocab_size for token in ids):
        raise ModelError(f"{path}: eos_token_id is {found!r}, expected token ids below {vocab_size}")
    return ids

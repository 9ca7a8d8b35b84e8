"""Measuring how far a faster model strays from the fp32 one, on a few built-in requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from .. import Message, Picture, Request
from .architecture import in_line
from .checkpoint import Floats
from .decoder import Decoder
from .head import Head
from .memory import Memory
from .planner import Planner
from .prompt import Prompt
from .sealed_memory import open_memory
from .text.sampling import log_total
from .tower import Tower

ANSWER_TOKENS = 40
_PICTURES = Path(__file__).with_name("probe_pictures")
_QUESTIONS = {
    "camera.jpg": "Who is in view, and what are they doing? Answer at length.",
    "coffee.jpg": "Describe everything on the table in detail.",
    "rocket.jpg": "Describe the scene, the light and the weather.",
    "text.jpg": "What is written here? Explain what it could be for.",
}


@dataclass(frozen=True)
class Agreement:
    """Of next-token distributions with fp32's."""

    mean_kl: float
    same_top_token: float
    tokens: int


def built_in_requests(*, pictures: bool) -> list[Request]:
    contents: list[tuple[str | Picture, ...]] = []
    for name, question in _QUESTIONS.items():
        with Image.open(_PICTURES / name) as image:
            parts = (Picture(np.asarray(image.convert("RGB"))), question) if pictures else (question,)
        contents.append(parts)
    # One is long enough for its earlier tokens to be sealed in int8.
    everything = tuple(chain(*contents)) * (1 if pictures else 8)
    return [Request((Message("user", parts),)) for parts in (*contents, everything)]


class Probes:
    """Some prompts, and the answers of the first model given, which later ones are made to follow."""

    def __init__(self, planner: Planner, requests: Sequence[Request], tokens: int = ANSWER_TOKENS) -> None:
        self._prompts = [planner.assemble(planner.chat.encode(request, 1 << 16)) for request in requests]
        self._tokens = tokens
        self._stop_ids = planner.chat.stop_ids
        self._reference: list[Floats] = []

    def encode(self, tower: Tower | None) -> list[Floats]:
        """The embeddings of every prompt's views."""
        if tower is None:
            return []
        views = [view for prompt in self._prompts for view in prompt.views]
        distinct = {view.key: view for view in views}
        found = tower.encode([tower.vision.cut(view.picture)[view.index] for view in distinct.values()])
        embeddings = dict(zip(distinct, found, strict=True))
        return [embeddings[view.key] for view in views]

    def record(self, views: list[Floats], decoder: Decoder, head: Head, tick: Callable[[], None]) -> None:
        """Take this model's greedy answers as the reference."""
        for prompt, memory in self._prefilled(views, decoder):
            rows = [_log_softmax(head.logits(memory.hidden))]
            for position in in_line(self._tokens - 1, prompt.answer_position):
                token = int(rows[-1].argmax())
                if token in self._stop_ids and len(rows) > 1:
                    break
                memory.feed(decoder.embed([token]), position[None])
                rows.append(_log_softmax(head.logits(memory.hidden)))
            self._reference.append(np.stack(rows))
            tick()

    def compare(
        self, views: list[Floats], decoder: Decoder, head: Head, tick: Callable[[], None]
    ) -> Agreement:
        divergences, matches = [], []
        for (prompt, memory), reference in zip(self._prefilled(views, decoder), self._reference, strict=True):
            answer = reference.argmax(axis=1)[:-1].tolist()
            positions = in_line(len(answer), prompt.answer_position)
            outputs = [memory.hidden, *memory.feed(decoder.embed(answer), positions)]
            for expected, hidden in zip(reference, outputs, strict=True):
                found = _log_softmax(head.logits(hidden))
                divergences.append(np.sum(np.exp(expected) * (expected - found)))
                matches.append(found.argmax() == expected.argmax())
            tick()
        return Agreement(float(np.mean(divergences)), float(np.mean(matches)), len(matches))

    def __len__(self) -> int:
        return len(self._prompts)

    def _prefilled(self, views: list[Floats], decoder: Decoder) -> Iterator[tuple[Prompt, Memory]]:
        embeddings = iter(views)
        for prompt in self._prompts:
            rows = decoder.embed(prompt.ids)
            for view in prompt.views:
                rows[view.start : view.stop] = next(embeddings)
            memory = open_memory(decoder, len(rows) + self._tokens)
            memory.feed(rows, prompt.positions)
            yield prompt, memory


def _log_softmax(logits: Floats) -> Floats:
    return logits - log_total(logits)

"""The token loop: a loaded model's work as short steps."""

from collections.abc import Generator, Iterator, Mapping
from typing import Protocol

from .. import Event, Finish, Progress
from .architecture import in_line
from .caches import PrefixCache, ViewCache
from .checkpoint import Floats
from .decoder import Decoder
from .memory import Memory
from .prompt import Chunk, Prompt
from .sealed_memory import open_memory, opening_for
from .text.sampling import Ids
from .tower import Tower
from .views import ViewSupply


class Scorer(Protocol):
    """A `Head`."""

    def logits(self, hidden: Floats, also: Ids | None = None) -> Floats: ...


class Chooser(Protocol):
    """An `Answer`, or the precision check's stand-in for one."""

    done: bool

    @property
    def allowed(self) -> Ids | None: ...

    def take(self, logits: Floats) -> tuple[int, list[Event]]: ...


class Engine:
    def __init__(
        self, tower: Tower | None, decoder: Decoder, head: Scorer, views: ViewCache, prefixes: PrefixCache
    ) -> None:
        self._tower, self._decoder, self._head = tower, decoder, head
        self._views, self._prefixes = views, prefixes

    def cached_tokens(self, prompt: Prompt) -> int:
        count = self._prefixes.chunks_held(prompt.keys)
        return prompt.chunks[count - 1].stop if count else 0

    def cache_status(self) -> Mapping[str, Mapping[str, int]]:
        caches: dict[str, ViewCache | PrefixCache] = {"views": self._views, "prefixes": self._prefixes}
        return {name: {"bytes": c.bytes, "hits": c.hits, "misses": c.misses} for name, c in caches.items()}

    def warm(self, prompt: Prompt) -> Iterator[Event]:
        """Put the prompt's views in the cache, if it is on."""
        supply = ViewSupply(prompt.views, self._tower, self._views)
        for view in prompt.views if self._views.limit else ():
            for _ in supply.provide(view):
                yield Progress(len(prompt.ids), 0, view.stop, supply.encoded, supply.cached)
            del supply.ready[view]
        yield Progress(len(prompt.ids), 0, len(prompt.ids), supply.encoded, supply.cached)

    def generate(self, prompt: Prompt, answer: Chooser | None, room: int) -> Generator[Event, None, Memory]:
        """Prefill, then answer in at most `room` tokens. Returns what the decoder then holds."""
        memory = yield from self._prefill(prompt, room)
        if answer is None:
            yield Finish("length")
            return memory
        position = prompt.answer_position
        while True:
            token, events = answer.take(self._head.logits(memory.hidden, answer.allowed))
            yield from events
            if answer.done:
                return memory
            memory.feed(self._decoder.embed([token]), in_line(1, position))
            position += 1

    def _prefill(self, prompt: Prompt, room: int) -> Generator[Event, None, Memory]:
        snapshot = self._prefixes.resume(prompt.keys)
        cached = done = snapshot.length if snapshot else 0
        supply = ViewSupply((view for view in prompt.views if view.stop > cached), self._tower, self._views)
        skipped = sum(view.stop <= cached for view in prompt.views)

        def progress() -> Progress:
            return Progress(len(prompt.ids), cached, done, supply.encoded, skipped + supply.cached)

        yield progress()
        memory = open_memory(
            self._decoder, len(prompt.ids) + room, snapshot or opening_for(self._decoder, prompt.ids[0])
        )
        unsaved = None
        try:
            for chunk, key in zip(prompt.chunks, prompt.keys, strict=True):
                if chunk.stop <= cached:
                    continue
                for view in chunk.views:
                    for _ in supply.provide(view):
                        yield progress()
                if len(rows := self._embed(prompt, chunk, supply)[memory.length - chunk.start :]):
                    memory.feed(rows, prompt.positions[memory.length : chunk.stop])
                done, unsaved = chunk.stop, key
                if done in prompt.landmarks:
                    self._prefixes.save(key, memory)
                yield progress()
        except GeneratorExit:
            if unsaved:  # A client that timed out will ask again.
                self._prefixes.save(unsaved, memory)
            raise
        return memory

    def _embed(self, prompt: Prompt, chunk: Chunk, supply: ViewSupply) -> Floats:
        rows = self._decoder.embed(prompt.ids[chunk.start : chunk.stop])
        for view in chunk.views:
            start, stop = max(view.start, chunk.start), min(view.stop, chunk.stop)
            embeddings = supply.ready.pop(view) if stop == view.stop else supply.ready[view]
            rows[start - chunk.start : stop - chunk.start] = embeddings[
                start - view.start : stop - view.start
            ]
        return rows

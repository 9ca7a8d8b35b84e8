"""From views of pictures to their embeddings: the vision tower, and a sequence's supply from it."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from flm_plugins.base import Picture

from ..architecture import Pixels, Vision
from ..checkpoint import Floats
from ..devices.sessions import Session
from .caches import ViewCache
from .prompt import Chunk, View

_MOST_AT_ONCE = 4
"""Each view holds its activations, and lengthens the step that a cancellation waits for."""


class Tower:
    """A view to each core is faster than all cores on one view, which wait for each other at every node.

    One session does both. An asynchronous run occupies a thread of the session's pool, and a run shares
    out work only to threads that are free. The result is the same bit for bit.
    """

    def __init__(self, vision: Vision, session: Session) -> None:
        self.vision = vision
        self._session = session
        on_cpu = session.get_providers() == ["CPUExecutionProvider"]
        threads = session.get_session_options().intra_op_num_threads if on_cpu else 1
        self.views_at_once: int = min(max(threads, 1), _MOST_AT_ONCE)

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        """Each view's embeddings, (tokens, width)."""
        embeddings = []
        for start in range(0, len(views), self.views_at_once):
            group = views[start : start + self.views_at_once]
            own, *others = (self.vision.tower.feeds(view, self.vision.merges) for view in group)
            runs: list[Future[Floats]] = [Future() for _ in others]
            for feeds, run in zip(others, runs, strict=True):
                self._session.run_async(None, feeds, _deliver, run)
            try:
                embeddings.append(self._session.run(None, own)[0][0].copy())
            finally:
                wait(runs)  # They read `others` without holding it.
            embeddings += [run.result() for run in runs]
        return embeddings


class TallyingTower(Tower):
    """For a graph that keeps tallies."""

    def __init__(self, vision: Vision, session: Session) -> None:
        super().__init__(vision, session)
        specs = (spec for spec in session.get_inputs() if spec.name.startswith("state."))
        self.states = {spec.name: np.zeros(spec.shape, np.float32) for spec in specs}

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        embeddings, names = [], ["embeddings", *(f"{name}.next" for name in self.states)]
        for view in views:
            rows, *states = self._session.run(
                names, self.vision.tower.feeds(view, self.vision.merges) | self.states
            )
            embeddings.append(rows[0].copy())
            self.states = dict(zip(self.states, map(np.copy, states), strict=True))
        return embeddings


def _deliver(outputs: list[Floats], run: Future[Floats], error: str) -> None:
    if error:
        run.set_exception(RuntimeError(error))
    else:
        run.set_result(outputs[0][0].copy())


class ViewSupply:
    """Takes views in order, from the cache or else through the tower, as many at once as suits it."""

    def __init__(self, views: Sequence[View], tower: Tower | None, cache: ViewCache, start: int = 0) -> None:
        """Views that end by the token `start` are not needed, and count as cached."""
        self._waiting = deque(view for view in views if view.stop > start)
        self._tower = tower
        self._cache = cache
        self._cuts: dict[Picture, list[Pixels]] = {}
        self.ready: dict[View, Floats] = {}
        self.encoded, self.cached = 0, len(views) - len(self._waiting)

    def encode_towards(self, views: Sequence[View]) -> bool:
        """Run the tower once, unless these views are, or can be made, `ready` without it. Say if it ran."""
        if not views or not (misses := self._next_misses(views[-1])):
            return False
        assert self._tower, "without a tower, every view must be in the cache"
        found = self._tower.encode(self._pixels(misses, self._tower.vision))
        for miss, embeddings in zip(misses, found, strict=True):
            self._cache.put(miss.key, embeddings)
            self.ready[miss] = embeddings
        self.encoded += len(misses)
        return True

    def fill(self, rows: Floats, chunk: Chunk) -> None:
        """Put the embeddings of a chunk's views in place of its placeholders' rows."""
        for view in chunk.views:
            start, stop = max(view.start, chunk.start), min(view.stop, chunk.stop)
            embeddings = self.ready.pop(view) if stop == view.stop else self.ready[view]
            part = embeddings[start - view.start : stop - view.start]
            rows[start - chunk.start : stop - chunk.start] = part

    def _next_misses(self, needed: View) -> list[View]:
        misses: list[View] = []
        most = self._tower.views_at_once if self._tower else 1
        while self._waiting and len(misses) < most and (misses or needed not in self.ready):
            view = self._waiting[0]
            if self._cache.limit and any(view.key == miss.key for miss in misses):
                break  # Its twin is about to be cached.
            self._waiting.popleft()
            if (embeddings := self._cache.get(view.key)) is None:
                misses.append(view)
            else:
                self.ready[view] = embeddings
                self.cached += 1
        return misses

    def _pixels(self, views: list[View], vision: Vision) -> list[Pixels]:
        """Pictures are resized side by side. One's slices come in a row, and share its resizing."""
        pictures = {view.picture for view in views}
        new = [picture for picture in pictures if picture not in self._cuts]
        with ThreadPoolExecutor() as threads:
            self._cuts |= zip(new, threads.map(vision.cut, new), strict=True)
        self._cuts = {picture: self._cuts[picture] for picture in pictures}
        return [self._cuts[view.picture][view.index] for view in views]

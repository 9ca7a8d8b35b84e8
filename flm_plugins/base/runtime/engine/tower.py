"""The vision tower: from the pixels of views to their embeddings."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, DownsampleMode
from flm_plugins.base.change import Mask, Sketch, changed_cells, sketch

from ..architecture import Pixels, Vision
from ..checkpoint import Floats
from ..devices.sessions import Session, blank
from ..graphs.layers.siglip import patch_order
from ..graphs.reuse import KEY, reuse_feeds, whole_feeds
from .snapshot import Arrays, array_bytes

_SKETCH_PATCH = 7
"""The side of a patch in a view's sketch."""
_DARK = 48
"""The mean brightness, of 255, below which a view is dark."""
_MOST_AT_ONCE = 4
"""Each view holds its activations, and lengthens the step that a cancellation waits for."""


@dataclass(frozen=True, eq=False)
class KeyView:
    """A view of a key frame, with all that the same view of a later frame takes from it."""

    sketch: Sketch
    embeddings: Floats
    state: Arrays

    @property
    def bytes(self) -> int:
        return array_bytes(self.sketch) + sum(map(array_bytes, (self.embeddings, *self.state.values())))


@dataclass(frozen=True)
class Work:
    """A view to encode: whole, or only where it differs from its `base`."""

    pixels: Pixels
    base: KeyView | None = None
    keep: bool = False
    """Whether a whole view is wanted as a `KeyView`."""
    mode: DownsampleMode = DEFAULT_DOWNSAMPLE_MODE


@dataclass(frozen=True)
class Encoded:
    embeddings: Floats
    """(tokens, width)"""
    reused: float = 0.0
    """The share of the view that its base stood in for."""
    kept: KeyView | None = None


def sketch_view(vision: Vision, pixels: Pixels) -> Sketch:
    height, width = (side // vision.tower.patch * _SKETCH_PATCH for side in pixels.shape[:2])
    return sketch(pixels, (height, width))


def cells_to_encode(vision: Vision, key: Sketch, pixels: Pixels) -> Mask:
    """For each of a view's cells, say whether the key frame's rows cannot stand in for it.

    Those are the cells that differ by more than noise. In a dark view, a cell has so little of its own that
    the tower describes it by what is next to it. So there, the cells around a changed one count too.
    """
    changed = changed_cells(key, sketch_view(vision, pixels), vision.reuse_cell * _SKETCH_PATCH)
    if key[0].mean() >= _DARK:
        return changed
    return np.asarray(sliding_window_view(np.pad(changed, 1), (3, 3)).any(axis=(2, 3)))


class Tower:
    """A view to each core is faster than all cores on one view, which wait for each other at every node.

    One session does both. An asynchronous run occupies a thread of the session's pool, and a run shares
    out work only to threads that are free. The result is the same bit for bit.
    """

    def __init__(self, vision: Vision, session: Session, *, reuses: bool = False) -> None:
        self.vision = vision
        self.reuses = reuses
        """Whether `Work` may have a base, or be kept as one."""
        self._session = session
        on_cpu = session.get_providers() == ["CPUExecutionProvider"]
        threads = session.get_session_options().intra_op_num_threads if on_cpu else 1
        self.views_at_once: int = min(max(threads, 1), _MOST_AT_ONCE)
        self._no_key = {
            spec.name: blank(spec, 0) for spec in session.get_inputs() if spec.name.startswith(KEY)
        }

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        """Each whole view's embeddings."""
        return [self.run([Work(view)])[0].embeddings for view in views]

    def run(self, group: Sequence[Work]) -> list[Encoded]:
        """Side by side, so give at most `views_at_once`."""
        feeds, shares = zip(*map(self._feeds, group), strict=True)
        state = [f"{name}.next" for name in self._no_key]
        # Threads of the pool help this one when they are done, and not the reverse. So it takes the longest.
        due = sorted((index for index, share in enumerate(shares) if share < 1), key=shares.__getitem__)
        runs = [(["embeddings", *state * group[index].keep], feeds[index]) for index in due]
        outputs = dict(zip(due, self._side_by_side(runs) if runs else (), strict=True))
        return [self._result(work, shares[index], outputs.get(index)) for index, work in enumerate(group)]

    def _feeds(self, work: Work) -> tuple[Arrays, float]:
        """The graph's inputs, and the share of the view that they leave out."""
        vision, cell = self.vision, self.vision.reuse_cell
        feeds: Arrays = vision.tower.feeds(work.pixels, vision.merges)
        if work.base is None:
            whole = whole_feeds(feeds["positions"].size // cell**2) if self._no_key else {}
            return feeds | whole | self._no_key, 0.0
        changed = cells_to_encode(vision, work.base.sketch, work.pixels)
        patches = changed.repeat(cell, axis=0).repeat(cell, axis=1)
        wanted = patches.ravel()[patch_order(len(patches), patches.shape[1], vision.merges)]
        feeds = {name: rows[:, wanted] for name, rows in feeds.items()}
        return feeds | reuse_feeds(wanted[:: cell**2], cell**2) | work.base.state, 1 - float(changed.mean())

    def _result(self, work: Work, reused: float, outputs: list[NDArray[Any]] | None) -> Encoded:
        if outputs is None:  # Nothing has changed, so the later layers would repeat themselves too.
            assert work.base
            return Encoded(work.base.embeddings, reused)
        (embeddings,), *state = outputs
        if not work.keep:
            return Encoded(embeddings, reused)
        named = dict(zip(self._no_key, state, strict=True))
        return Encoded(embeddings, kept=KeyView(sketch_view(self.vision, work.pixels), embeddings, named))

    def _side_by_side(self, runs: Sequence[tuple[list[str], Arrays]]) -> list[list[NDArray[Any]]]:
        """Each run's outputs, copied so that they do not hold the session's memory."""
        own, *others = runs
        futures: list[Future[list[NDArray[Any]]]] = [Future() for _ in others]
        for (names, feeds), future in zip(others, futures, strict=True):
            self._session.run_async(names, feeds, _deliver, future)
        try:
            outputs = list(map(np.copy, self._session.run(*own)))
        finally:
            wait(futures)  # They read `others` without holding it.
        return [outputs, *(future.result() for future in futures)]


class TallyingTower(Tower):
    """For a graph that keeps tallies."""

    def __init__(self, vision: Vision, session: Session) -> None:
        super().__init__(vision, session)
        specs = (spec for spec in session.get_inputs() if spec.name.startswith("state."))
        self.states = {spec.name: blank(spec) for spec in specs}

    def run(self, group: Sequence[Work]) -> list[Encoded]:
        encoded, names = [], ["embeddings", *(f"{name}.next" for name in self.states)]
        for work in group:
            ((rows, *states),) = self._side_by_side([(names, self._feeds(work)[0] | self.states)])
            encoded.append(Encoded(rows[0]))
            self.states = dict(zip(self.states, states, strict=True))
        return encoded


def _deliver(outputs: list[NDArray[Any]], future: Future[list[NDArray[Any]]], error: str) -> None:
    if error:
        future.set_exception(RuntimeError(error))
    else:
        future.set_result(list(map(np.copy, outputs)))

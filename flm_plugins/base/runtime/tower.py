"""Running the vision tower."""

from collections.abc import Sequence
from concurrent.futures import Future, wait

import numpy as np

from .architecture import Pixels, Vision
from .checkpoint import Floats
from .sessions import Session

_MOST_LANES = 4
"""Each lane holds a view's activations, and lengthens the step that a cancellation waits for."""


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
        self.lanes: int = min(max(threads, 1), _MOST_LANES)
        """How many views it is best given at once."""

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        """Each view's embeddings, (tokens, width)."""
        embeddings = []
        for start in range(0, len(views), self.lanes):
            lanes = views[start : start + self.lanes]
            own, *others = (self.vision.tower.feeds(view, self.vision.merges) for view in lanes)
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

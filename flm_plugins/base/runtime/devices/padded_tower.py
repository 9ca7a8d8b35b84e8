"""Running a tower whose graph has a fixed size."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from ..architecture import Pixels, Vision
from ..checkpoint import Floats
from ..graphs.static import padded
from ..sessions import Session
from ..tower import Tower

FIRST_BUCKET = 1152
"""Patches. It holds every view of a picture up to six times as wide as high, or the reverse."""


def bucket_for(patches: int) -> int:
    """Buckets double: each costs a compilation and a copy of the weights."""
    return FIRST_BUCKET << ((patches - 1) // FIRST_BUCKET).bit_length()


class PaddedTower(Tower):
    """Opens the first bucket at once, and a larger one when a view needs it."""

    def __init__(self, vision: Vision, open_bucket: Callable[[int], Session]) -> None:
        self._bucket = cache(open_bucket)
        super().__init__(vision, self._bucket(FIRST_BUCKET))
        self.lanes = 1

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        embeddings = []
        for view in views:
            feeds = self.vision.tower.feeds(view, self.vision.merges)
            patches = feeds["positions"].shape[1]
            bucket = bucket_for(patches)
            rows = self._bucket(bucket).run(None, padded(feeds, bucket))[0][0]
            embeddings.append(rows[: patches // math.prod(self.vision.merges) ** 2].copy())
        return embeddings

"""A tower on a device, where a graph is compiled for a fixed number of patches: a bucket."""

import math
from collections.abc import Callable, Sequence

from ..architecture import Vision
from ..engine.tower import Encoded, Tower, Work
from ..graphs.static import padded
from .sessions import Session

OpenBucket = Callable[[int], Session]
"""Compiles the tower for that many patches, unless it has been already, and opens it on the device."""


class PaddedTower(Tower):
    """Holds a session for each bucket that has been needed. The smallest is opened at once."""

    def __init__(self, vision: Vision, open_bucket: OpenBucket) -> None:
        self._open_bucket = open_bucket
        self.sessions: dict[int, Session] = {}
        super().__init__(vision, self.session_for(1))
        self.views_at_once = 1

    def bucket_for(self, patches: int) -> int:
        """A plugin that knows the sizes of its views does better than these powers of two."""
        return max(1024, 1 << (patches - 1).bit_length())

    def session_for(self, patches: int) -> Session:
        bucket = self.bucket_for(patches)
        if bucket not in self.sessions:
            self.sessions[bucket] = self._open_bucket(bucket)
        return self.sessions[bucket]

    def run(self, group: Sequence[Work]) -> list[Encoded]:
        encoded = []
        for work in group:
            feeds = self.vision.tower.feeds(work.pixels, self.vision.merges)
            patches = feeds["positions"].shape[1]
            rows = self.session_for(patches).run(None, padded(feeds, self.bucket_for(patches)))[0][0]
            encoded.append(Encoded(rows[: patches // math.prod(self.vision.merges) ** 2].copy()))
        return encoded

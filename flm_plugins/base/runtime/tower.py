"""Running the vision tower."""

from collections.abc import Sequence

from .architecture import Pixels, Vision
from .checkpoint import Floats
from .sessions import Session


class Tower:
    def __init__(self, vision: Vision, session: Session) -> None:
        self.vision = vision
        self._session = session
        self.lanes = 1
        """How many views it is best given at once."""

    def encode(self, views: Sequence[Pixels]) -> list[Floats]:
        """Each view's embeddings, (tokens, width)."""
        feeds = (self.vision.tower.feeds(view, self.vision.merges) for view in views)
        return [self._session.run(None, feed)[0][0].copy() for feed in feeds]

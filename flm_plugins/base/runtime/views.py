"""One request's supply of embeddings."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from .. import Picture
from .architecture import Pixels, Vision
from .caches import ViewCache
from .checkpoint import Floats
from .prompt import View
from .tower import Tower


class ViewSupply:
    """Takes views in order, from the cache or else through the tower, as many at once as it has lanes."""

    def __init__(self, views: Iterable[View], tower: Tower | None, cache: ViewCache) -> None:
        self._waiting = deque(views)
        self._tower = tower
        self._cache = cache
        self._cuts: dict[Picture, list[Pixels]] = {}
        self.ready: dict[View, Floats] = {}
        self.encoded = self.cached = 0

    def provide(self, view: View) -> Iterator[None]:
        """Get `view` into `ready`, yielding after each run of the tower."""
        while view not in self.ready:
            if misses := self._next_misses(view, self._tower.lanes if self._tower else 1):
                assert self._tower, "without a tower, every view must be in the cache"
                found = self._tower.encode(self._pixels(misses, self._tower.vision))
                for miss, embeddings in zip(misses, found, strict=True):
                    self._cache.put(miss.key, embeddings)
                    self.ready[miss] = embeddings
                self.encoded += len(misses)
                yield

    def _next_misses(self, needed: View, lanes: int) -> list[View]:
        misses: list[View] = []
        while self._waiting and len(misses) < lanes and (misses or needed not in self.ready):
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

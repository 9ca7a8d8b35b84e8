"""A sequence's supply of embeddings: from the caches, or else through the tower."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, Picture

from ..architecture import Pixels, Vision
from ..checkpoint import Floats
from .caches import ViewCache
from .prompt import Chunk, View
from .tower import Encoded, KeyView, Tower, Work


class ViewSupply:
    """Takes views in order, as many at once as suits the tower."""

    def __init__(self, views: Sequence[View], tower: Tower | None, cache: ViewCache, start: int = 0) -> None:
        """Views that end by the token `start` are not needed, and count as cached."""
        self._waiting = deque(view for view in views if view.stop > start)
        self._tower = tower
        self._cache = cache
        self._cuts: dict[Picture, list[Pixels]] = {}
        self.ready: dict[View, Floats] = {}
        self._encoded, self._cached, self._reused = 0, len(views) - len(self._waiting), 0.0

        self._reuses = bool(tower and tower.reuses)
        frames = [view.picture for view in views if view.picture.time is not None and self._reuses]
        self._lasting = set({frame.origin: _key_frame(frame) for frame in frames}.values())
        """The digest of each video's last key frame, from which a later request may go on."""
        self._wanted = self._lasting | {frame.key_frame.digest for frame in frames if frame.key_frame}
        self._bases: dict[Hashable, tuple[bytes, KeyView]] = {}
        """The views of the key frame in force, each with its digest. No cache can take these away."""

    @property
    def counts(self) -> tuple[int, int, float]:
        """Views encoded, cached and reused, as `Progress` has them."""
        return self._encoded, self._cached, self._reused

    def encode_towards(self, views: Sequence[View]) -> bool:
        """Run the tower once, unless these views are, or can be made, `ready` without it. Say if it ran."""
        if work := self.next_work(views):
            assert self._tower
            self.accept(work, self._tower.run(list(work.values())))
        return bool(work)

    def next_work(self, views: Sequence[View], running: Collection[View] = ()) -> dict[View, Work]:
        """What the tower must do next towards these views, in the room that the `running` ones leave it."""
        misses = self._next_misses(views[-1], running) if views else []
        if not misses:
            self._drop_old_bases()
            return {}
        assert self._tower, "without a tower, every view must be in the cache"
        return {
            view: Work(pixels, self._base_of(view), self._is_key(view), view.picture.downsample_mode)
            for view, pixels in zip(misses, self._pixels(misses, self._tower.vision), strict=True)
        }

    def accept(self, views: Iterable[View], results: Iterable[Encoded]) -> None:
        """Take what the tower made of `next_work`."""
        for view, encoded in zip(views, results, strict=True):
            self._cache.put(view.key, encoded.embeddings)
            if view.in_prompt:
                self.ready[view] = encoded.embeddings
            if encoded.kept:
                self._bases[view.key] = view.picture.digest, encoded.kept
                if view.picture.digest in self._lasting:
                    self._cache.key_frames.put(view.key, encoded.kept)
            self._encoded += 1
            self._reused += encoded.reused
        self._drop_old_bases()

    def gather(self, chunk: Chunk) -> bool:
        """Take what the cache has of the chunk's views, and say whether they are all `ready`."""
        while chunk.views and chunk.views[-1] not in self.ready:
            if not self._take_cached():
                return False
        return True

    def fill(self, rows: Floats, chunk: Chunk) -> None:
        """Put the embeddings of a chunk's views in place of its placeholders' rows."""
        for view in chunk.views:
            start, stop = max(view.start, chunk.start), min(view.stop, chunk.stop)
            embeddings = self.ready.pop(view) if stop == view.stop else self.ready[view]
            part = embeddings[start - view.start : stop - view.start]
            rows[start - chunk.start : stop - chunk.start] = part

    def _is_key(self, view: View) -> bool:
        """Say whether later views may be encoded from this one. Only the default mode reuses."""
        whole = not view.base and view.picture.downsample_mode == DEFAULT_DOWNSAMPLE_MODE
        return whole and view.picture.digest in self._wanted

    def _drop_old_bases(self) -> None:
        in_force = set()
        if self._bases and self._waiting:
            # In a stacked video, a grid comes between the frames that share a key frame.
            based = next((view for view in self._waiting if view.base), self._waiting[0])
            in_force = {_key_frame(view.picture) for view in (self._waiting[0], based)}
        self._bases = {key: held for key, held in self._bases.items() if held[0] in in_force}

    def _next_misses(self, needed: View, others: Collection[View]) -> list[View]:
        misses: list[View] = []
        most = (self._tower.views_at_once if self._tower else 1) - len(others)
        while self._waiting and len(misses) < most and (misses or needed not in self.ready):
            view, running = self._waiting[0], {miss.key for miss in (*others, *misses)}
            if self._cache.limit and view.key in running:
                break  # Its twin is about to be cached.
            if self._take_cached():
                continue
            if self._reuses and view.base and not self._base_of(view):
                return misses if view.base.key in running else [*misses, view.base]
            misses.append(self._waiting.popleft())
        return misses

    def _take_cached(self) -> bool:
        """Make the next view ready, if the cache has it."""
        if (embeddings := self._cache.get(self._waiting[0].key)) is not None:
            self.ready[self._waiting.popleft()] = embeddings
            self._cached += 1
        return embeddings is not None

    def _base_of(self, view: View) -> KeyView | None:
        if not (self._reuses and (base := view.base)):
            return None
        if base.key not in self._bases and (found := self._cache.key_frames.get(base.key)):
            self._bases[base.key] = base.picture.digest, found
        return self._bases[base.key][1] if base.key in self._bases else None

    def _pixels(self, views: list[View], vision: Vision) -> list[Pixels]:
        """Pictures are resized side by side. One's slices come in a row, and share its resizing."""
        pictures = {view.picture for view in views}
        new = [picture for picture in pictures if picture not in self._cuts]
        with ThreadPoolExecutor() as threads:
            self._cuts |= zip(new, threads.map(vision.cut, new), strict=True)
        self._cuts = {picture: self._cuts[picture] for picture in pictures}
        return [self._cuts[view.picture][view.index] for view in views]


def _key_frame(frame: Picture) -> bytes:
    return (frame.key_frame or frame).digest

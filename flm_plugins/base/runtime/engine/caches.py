"""What requests leave for later ones. The model's thread writes; other threads only look."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Generic, TypeVar

from cachetools import LRUCache

from ..checkpoint import Floats
from .snapshot import Snapshot, array_bytes
from .state import DecoderState
from .tower import KeyView

T = TypeVar("T")


class SizedCache(Generic[T]):
    """By a view's key. A miss is counted when its entry has been made."""

    def __init__(self, limit: int, size: Callable[[T], int]) -> None:
        self.limit = limit
        self.hits = self.misses = 0
        self._entries: LRUCache[Hashable, T] = LRUCache(limit, size)

    @property
    def bytes(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> T | None:
        found = self._entries.get(key)
        self.hits += found is not None
        return found

    def put(self, key: Hashable, entry: T) -> None:
        self.misses += 1
        if self._entries.getsizeof(entry) <= self.limit:
            self._entries[key] = entry


class ViewCache(SizedCache[Floats]):
    """Embeddings. Key frames are far larger and would push them out, so they have their own room."""

    def __init__(self, limit: int, key_frame_limit: int = 0) -> None:
        super().__init__(limit, array_bytes)
        self.key_frames: SizedCache[KeyView] = SizedCache(key_frame_limit, lambda view: view.bytes)


class PrefixCache:
    """Snapshots, by the key of the chunk they follow. The least recently used goes first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = self.hits = self.misses = 0
        self._entries: OrderedDict[bytes, Snapshot] = OrderedDict()

    def chunks_held(self, keys: Sequence[bytes]) -> int:
        """How many of a prompt's chunks its longest snapshot covers."""
        return next((count for count in range(len(keys), 0, -1) if keys[count - 1] in self._entries), 0)

    def resume(self, keys: Sequence[bytes], wanted: Sequence[bytes]) -> tuple[int, Snapshot | None]:
        """`chunks_held`, and that snapshot. It counts as used, and after it the `wanted` ones, in order."""
        count = self.chunks_held(keys)
        self.hits += count > 0
        self.misses += count == 0
        self._touch([*keys[count - 1 : count], *wanted])
        return count, self._entries[keys[count - 1]] if count else None

    def save(self, key: bytes, state: DecoderState, wanted: Sequence[bytes] = ()) -> None:
        """The `wanted` snapshots count as used after it, in order, so that it goes before they do."""
        if key in self._entries or not self.limit:
            return
        snapshot = state.snapshot()
        if _bytes([snapshot]) > self.limit:
            return  # It would push out everything else, and then itself.
        self._entries[key] = snapshot
        self._touch(wanted)
        while (size := _bytes(self._entries.values())) > self.limit:
            self._entries.popitem(last=False)
        self.bytes = size

    def _touch(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            if key in self._entries:
                self._entries.move_to_end(key)


def _bytes(snapshots: Collection[Snapshot]) -> int:
    """A segment counts once, however many of them hold it."""
    segments = {segment for snapshot in snapshots for segment in snapshot.segments}
    return sum(each.bytes for each in snapshots) + sum(each.bytes for each in segments)

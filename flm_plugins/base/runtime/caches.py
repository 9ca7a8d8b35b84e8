"""What requests leave for later ones. The scheduler's thread writes; other threads only look."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence

from cachetools import LRUCache

from .checkpoint import Floats
from .memory import Arrays, Memory, Segment, Snapshot

_OVERHEAD = 512
"""Roughly what Python spends on holding an array. It matters when a model is tiny."""


class ViewCache:
    """Embeddings, by the view's key."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.hits = self.misses = 0
        self._entries: LRUCache[Hashable, Floats] = LRUCache(limit, _array_bytes)

    @property
    def bytes(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Floats | None:
        found = self._entries.get(key)
        self.hits += found is not None
        return found

    def put(self, key: Hashable, embeddings: Floats) -> None:
        self.misses += 1
        if _array_bytes(embeddings) <= self.limit:
            self._entries[key] = embeddings


class PrefixCache:
    """Snapshots, by the key of the chunk they follow. The least recently used goes first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = self.hits = self.misses = 0
        self._entries: OrderedDict[bytes, Snapshot] = OrderedDict()
        self._holders: Counter[Segment] = Counter()

    def chunks_held(self, keys: Sequence[bytes]) -> int:
        """How many of a prompt's chunks its longest snapshot covers."""
        return next((count for count in range(len(keys), 0, -1) if keys[count - 1] in self._entries), 0)

    def resume(self, keys: Sequence[bytes]) -> Snapshot | None:
        """The longest snapshot of a prompt. Shorter ones count as used: the next question needs them."""
        held = [key for key in keys if key in self._entries]
        for key in held:
            self._entries.move_to_end(key)
        self.hits += bool(held)
        self.misses += not held
        return self._entries[held[-1]] if held else None

    def save(self, key: bytes, memory: Memory) -> None:
        if key in self._entries or not self.limit:
            return
        snapshot = memory.snapshot()
        if _own_bytes(snapshot) + sum(_bytes(segment.caches) for segment in snapshot.segments) > self.limit:
            return  # It would push out everything else, and then itself.
        self._entries[key] = snapshot
        self._account(snapshot, +1)
        while self.bytes > self.limit:
            self._account(self._entries.popitem(last=False)[1], -1)

    def _account(self, snapshot: Snapshot, change: int) -> None:
        """A segment is counted once, however many snapshots hold it."""
        self.bytes += change * _own_bytes(snapshot)
        for segment in snapshot.segments:
            was_held = segment in self._holders
            self._holders[segment] += change
            if not self._holders[segment]:
                del self._holders[segment]
            if was_held != (segment in self._holders):
                self.bytes += change * _bytes(segment.caches)


def _own_bytes(snapshot: Snapshot) -> int:
    return _bytes(snapshot.states) + _array_bytes(snapshot.hidden)


def _array_bytes(array: Floats) -> int:
    return array.nbytes + _OVERHEAD


def _bytes(arrays: Arrays) -> int:
    return sum(map(_array_bytes, arrays.values()))

"""Frames that were pushed to /v1/frames, kept for later requests to name."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache

from flm_plugins.base import Picture, RequestError

from .limits import Budget, Decode

_ENTRY_BYTES = 1024  # the Python objects around one frame, so that a flood of tiny frames is bounded too


def _cost(picture: Picture) -> int:
    return picture.pixels.nbytes + _ENTRY_BYTES


class FrameStore:
    """The least recently used frames go first. Any thread may call it.

    An id is a hash of the pixels, so a still scene is held once and pushing a frame again renews its id.
    """

    def __init__(self, max_bytes: int) -> None:
        self._frames: LRUCache[str, Picture] = LRUCache(max_bytes, getsizeof=_cost)
        self._lock = threading.Lock()

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return int(self._frames.currsize)

    def put(self, pictures: Sequence[Picture]) -> list[str]:
        ids = [f"frame-{picture.digest[:16].hex()}" for picture in pictures]
        distinct = dict(zip(ids, pictures, strict=True))
        needed = sum(map(_cost, distinct.values()))
        if needed > self._frames.maxsize:
            raise RequestError(
                f"these frames need {needed} bytes; "
                f"expected at most the {self._frames.maxsize} that the server keeps"
            )
        for frame_id, picture in distinct.items():
            pixels = picture.pixels.copy()  # A view would keep the whole upload alive, uncounted.
            pixels.flags.writeable = False
            with self._lock:
                self._frames[frame_id] = replace(picture, pixels=pixels)
        return ids

    def open(self, ids: Sequence[str], budget: Budget, max_slices: int = 1) -> Decode:
        budget.charge_frames(len(ids))
        with self._lock:
            found = [self._frames.get(frame_id) for frame_id in ids]
        pictures = [picture for picture in found if picture is not None]
        if len(pictures) < len(ids):
            gone = list(
                dict.fromkeys(name[:48] for name, held in zip(ids, found, strict=True) if held is None)
            )
            listed = ", ".join(map(ascii, gone))
            raise RequestError(f"these frame ids are unknown or have gone; push the frames again: {listed}")
        budget.charge_raw_bytes(sum(picture.pixels.nbytes for picture in pictures))
        return lambda: [replace(picture, max_slices=max_slices) for picture in pictures]

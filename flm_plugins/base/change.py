"""Where a frame differs from another by more than noise, and which frames of a video are its key frames.

Unlike the rest of the contract, importing this loads numpy and Pillow.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image

from .request import Picture

Sketch = NDArray[np.uint8]
"""(3, height, width): a picture's Y, Cb and Cr, at about half the resolution at which a model sees it."""
Mask = NDArray[np.bool_]
_Planes = NDArray[np.float32]

_SKETCH_AREA = 224 * 224
_LEAST_CHANGE = {1: 26.0, 2: 14.0, 4: 8.0, 8: 4.5, 16: 3.0}
"""By the side of a window of a sketch: how far its mean must move, of 255, where it is dark and clean."""
_FLICKER = 0.025
"""Of a window's brightness: how far it wanders with the exposure."""
_DEVIATIONS = 6.0
_MOST_NOISE = 16.0
"""The standard deviation of the difference of two sketches. Anything stronger is motion."""
_LEAST_FAINT_CHANGE = 2.0
"""The root mean square, of 255, by which a clean cell beside a changed one must differ."""

_CELL = 14
"""About the side, in a sketch, of what a tower encodes or reuses as one."""
_MOST_CHANGED = 0.6
"""Beyond this share of changed cells, the scene has cut or panned."""
_MOST_CHANGED_ALONE = 0.33
"""For a video of one frame, where nothing tells drift from motion. A busy street has less."""
_SETTLED = 0.25
"""A frame has drifted from its key frame if it is this much closer to the frame before it."""


def sketch(pixels: NDArray[np.uint8], size: tuple[int, int] | None = None) -> Sketch:
    """`size` is (height, width)."""
    scale = math.sqrt(_SKETCH_AREA * 3 / pixels.size)
    height, width = size or (math.ceil(side * scale) for side in pixels.shape[:2])
    small = Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX)
    return np.stack([np.asarray(band) for band in small.convert("YCbCr").split()])


def changes(before: Sketch, after: Sketch) -> Mask:
    """Noise averages out over a window and a thing does not, so each wider window finds fainter things."""
    _, height, width = before.shape
    widest = max(_LEAST_CHANGE)
    # The three differences, and then the brightness.
    planes = np.zeros((4, height + -height % widest, width + -width % widest), np.float32)
    np.subtract(after, before, out=planes[:3, :height, :width], dtype=np.float32)
    planes[3, :height, :width] = before[0]
    changed = np.zeros(planes.shape[1:], bool)
    for side, least in _LEAST_CHANGE.items():
        # A window is 2x2 blocks, so windows overlap by half.
        block = max(1, side // 2)
        planes = _means_of_four(planes, stride=2) if block > 1 else planes
        windows = _means_of_four(planes, stride=1) if side > 1 else planes
        noise = np.minimum(_deviations(windows[:3]), _MOST_NOISE / side)
        limits = np.hypot(least, _DEVIATIONS * noise) + _FLICKER * windows[3]
        found = (np.abs(windows[:3]) > limits).any(axis=0)
        if found.any():
            blocks = _blocks_of(found) if side > 1 else found
            planes[:3, blocks] = 0  # Or a wider window would find it again, with its surroundings.
            changed |= blocks.repeat(block, axis=0).repeat(block, axis=1)
    return changed[:height, :width]


def changed_cells(before: Sketch, after: Sketch, side: int = _CELL) -> Mask:
    """For each square of that side, whether anything in it has changed.

    A thing's faint edges lie beside its clear parts. So, as in Canny's hysteresis, a cell beside a changed
    one needs less evidence: it counts if it differs clearly more than the unchanged cells usually do.
    """
    changed = _cell_means(changes(before, after), side) > 0
    if changed.all():
        return changed
    energy = _cell_means(np.square(np.subtract(after, before, dtype=np.float32)).sum(axis=0), side)
    faint = energy > 2 * np.median(energy[~changed]) + _LEAST_FAINT_CHANGE**2
    around = np.pad(changed, 1)
    beside = around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:]
    return np.asarray(changed | (faint & beside))


def with_key_frames(frames: Iterable[Picture], key: Picture | None = None) -> Iterator[Picture]:
    """Give each frame its `key_frame`, starting from `key`, unless it should be a key frame itself.

    The choice looks only at the key frame in force and the frame before. So a window of several frames
    that has moved makes the same choices again, if it starts from the key frame that its first frame had.
    """
    sketch_of = lru_cache(3)(lambda picture: sketch(picture.pixels))

    @cached(_shares, lambda before, after: (before.digest, after.digest), _shares_lock)
    def share(before: Picture, after: Picture) -> float:
        if before.size != after.size:
            return 1.0
        return float(changed_cells(sketch_of(before), sketch_of(after)).mean())

    previous, frames = None, list(frames)
    most = _MOST_CHANGED if len(frames) > 1 else _MOST_CHANGED_ALONE
    for frame in frames:
        if key is None or key.digest == frame.digest or share(key, frame) > most:
            key = frame
        elif previous and previous.digest != frame.digest:  # A repeated frame is in the cache as it was.
            key = frame if share(previous, frame) < _SETTLED * share(key, frame) else key
        yield frame if key is frame else replace(frame, key_frame=key)
        previous = frame


_shares: LRUCache[object, float] = LRUCache(1 << 14)
"""Clients ask about the same frames again and again."""
_shares_lock = threading.Lock()


def _cell_means(plane: _Planes | Mask, side: int) -> _Planes:
    """A cell that overhangs the plane's edge is filled up with zeros."""
    rows, columns = (np.arange(0, length, side) for length in plane.shape)
    sums = np.add.reduceat(np.add.reduceat(plane, rows, axis=0, dtype=np.float32), columns, axis=1)
    return np.asarray(sums / side**2, np.float32)


def _means_of_four(planes: _Planes, stride: int) -> _Planes:
    rows = planes[:, :-1:stride] + planes[:, 1::stride]
    return np.asarray((rows[..., :-1:stride] + rows[..., 1::stride]) / 4, np.float32)


def _blocks_of(windows: Mask) -> Mask:
    padded = np.pad(windows, 1)
    rows = padded[:-1] | padded[1:]
    return rows[:, :-1] | rows[:, 1:]


def _deviations(planes: _Planes) -> _Planes:
    """Each plane's standard deviation, from the quartiles of a sample, so that what moves does not count."""
    values = planes.reshape(len(planes), -1)
    sample = np.sort(values[:, :: values.shape[1] // 1024 | 1])
    count = sample.shape[1]
    spread = sample[:, 3 * count // 4] - sample[:, count // 4]
    return np.asarray(spread[:, None, None] / 1.349, np.float32)

"""Stacked frames: a video shows one frame of each run by itself, and the rest of the run in one grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from flm_plugins.base import Picture

from .limits import Budget, check_picture_size
from .video import Footage

_LINE = 6
"""The width of the black lines between the frames of a grid, in pixels."""


def open_stacked(
    decode: Callable[[], Footage], stack_frames: int, pixels: int, budget: Budget
) -> Callable[[], Footage]:
    """Pay for a copy of a video of that many `pixels`, and return the function that makes it, stacked."""
    budget.charge_pixels(pixels)

    def charge(size: tuple[int, int]) -> None:
        """The lines, and frames that are enlarged to fit their grid, take more than was paid for."""
        nonlocal pixels
        check_picture_size(size[1], size[0])
        area = size[0] * size[1]
        budget.charge_pixels(max(0, area - pixels))
        pixels = max(0, pixels - area)

    return lambda: stack(decode(), stack_frames, charge)


def stack(
    footage: Footage, stack_frames: int, charge: Callable[[tuple[int, int]], None] = lambda size: None
) -> Footage:
    """Stack each run of `stack_frames` frames. `charge` is told each picture's size before it is made.

    Only the frames that stand alone get key frames. A grid has the time of its first frame.
    """
    frames = footage.video.frames
    runs = [frames[start : start + stack_frames] for start in range(0, len(frames), stack_frames)]
    # A raw frame is a view, which would keep all the others in memory unless it were copied too.
    alone = tuple(_grid(run[:1], charge) for run in runs)
    keyed = replace(footage, video=replace(footage.video, frames=alone)).with_key_frames()
    shown = []
    for frame, (_, *rest) in zip(keyed.video.frames, runs, strict=True):
        shown += [frame, _grid(rest, charge)] if rest else [frame]
    return replace(footage, video=replace(footage.video, frames=tuple(shown)))


def grid_shape(count: int, size: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns for that many frames of that (height, width), as MiniCPM-V lays them."""
    if count == 4:
        return 2, 2

    def oblongness(shape: tuple[int, int]) -> float:
        height, width = _extent(shape, size)
        return abs(width / height - 1)

    row, column = (1, count), (count, 1)
    if count > 4 or oblongness(row) < oblongness(column):
        return row
    tied = oblongness(row) == oblongness(column)
    return row if tied and (count == 3 or size[1] >= size[0]) else column


def _extent(shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    return shape[0] * (size[0] + _LINE) - _LINE, shape[1] * (size[1] + _LINE) - _LINE


def _grid(frames: Sequence[Picture], charge: Callable[[tuple[int, int]], None]) -> Picture:
    """Lay the frames out row by row, each at the size of the first."""
    first = frames[0]
    height, width = first.size
    shape = grid_shape(len(frames), first.size)
    charge(extent := _extent(shape, first.size))
    canvas = np.zeros((*extent, 3), np.uint8)
    for frame, (row, column) in zip(frames, np.ndindex(shape), strict=True):
        pixels = frame.pixels
        if frame.size != first.size:
            pixels = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))
        top, left = row * (height + _LINE), column * (width + _LINE)
        canvas[top : top + height, left : left + width] = pixels
    return replace(first, pixels=canvas, _digest=b"")

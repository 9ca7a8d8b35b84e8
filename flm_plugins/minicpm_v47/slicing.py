"""Which views a picture is cut into, and at what size. Sizes are (height, width) in pixels."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from flm_plugins.base.runtime.architecture import Pixels

Size = tuple[int, int]

RESAMPLING = Image.Resampling.BICUBIC
"""The tower is sensitive to it: even another library's bicubic moves the embeddings."""


@dataclass(frozen=True)
class Slicing:
    overview: Size
    grid: Size = (0, 0)
    """Rows and columns of slices."""
    slice: Size = (0, 0)

    def cut(self, pixels: Pixels) -> list[Pixels]:
        """The overview, then the slices row by row."""
        image = Image.fromarray(pixels)
        views = [_resize(image, self.overview)]
        rows, columns = self.grid
        if rows:
            detailed = _resize(image, (rows * self.slice[0], columns * self.slice[1]))
            views += [view for band in np.vsplit(detailed, rows) for view in np.hsplit(band, columns)]
        return views


def plan_slicing(size: Size, max_slices: int, scale: int, cell: int) -> Slicing:
    """Every view has about `scale` x `scale` pixels, and sides that are multiples of `cell`."""
    height, width = size
    overview = _fit(height, width, scale, cell)
    wanted = min(math.ceil(height * width / scale**2), max_slices)
    if wanted <= 1:
        return Slicing(overview)
    counts = [count for count in (wanted - 1, wanted, wanted + 1) if 1 < count <= max_slices]
    grids = [(rows, count // rows) for count in counts for rows in range(1, count + 1) if count % rows == 0]
    # The grid shaped most like the picture; of equals, the one with more rows.
    rows, columns = min(grids, key=lambda g: (abs(math.log(width / height) - math.log(g[1] / g[0])), -g[0]))
    piece = _fit(_multiple(height, rows) / rows, _multiple(width, columns) / columns, scale, cell)
    return Slicing(overview, (rows, columns), piece)


def _fit(height: float, width: float, scale: int, cell: int) -> Size:
    aspect = width / height
    fitted = int(scale / math.sqrt(aspect))
    return _multiple(fitted, cell), _multiple(int(fitted * aspect), cell)


def _multiple(length: float, unit: int) -> int:
    return max(round(length / unit), 1) * unit


def _resize(image: Image.Image, size: Size) -> Pixels:
    return np.asarray(image.resize(size[::-1], RESAMPLING))

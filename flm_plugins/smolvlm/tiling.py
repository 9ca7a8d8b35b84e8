"""How SmolVLM looks at a picture: a grid of square tiles, then the whole of it in one more."""

import math
from dataclasses import dataclass

from PIL import Image

Size = tuple[int, int]
"""(height, width)"""


@dataclass(frozen=True)
class Tiling:
    tile: int
    """The side of a view, in pixels."""
    longest_edge: int
    """Every picture, however small, is first scaled to this."""

    def for_size(self, size: Size) -> "Tiling":
        """With about as many tiles as the picture's own pixels fill: enlarging shows nothing new."""
        tiles = max(1, math.ceil(max(size) / self.tile - 0.5))
        return Tiling(self.tile, min(self.longest_edge, tiles * self.tile))

    def grid(self, size: Size, max_slices: int) -> Size:
        """Rows and columns of tiles; (0, 0) if the picture is seen only as a whole."""
        if max_slices == 1:
            return 0, 0
        scaled = self._scaled(size)
        rows, columns = (math.ceil(side / self.tile) for side in _fit(scaled, self._whole_tiles(max(scaled))))
        return (max(rows, 1), max(columns, 1)) if max(rows, columns) > 1 else (0, 0)

    def views(self, image: Image.Image, max_slices: int) -> list[Image.Image]:
        """The tiles row by row, then the whole. Each resize is one that the model was trained with."""
        size, tile = (image.height, image.width), self.tile
        rows, columns = self.grid(size, max_slices)
        image = _resize(image, self._scaled(size))
        if rows:
            image = _resize(image, (rows * tile, columns * tile))
        tiles = [
            image.crop((column * tile, row * tile, (column + 1) * tile, (row + 1) * tile))
            for row in range(rows)
            for column in range(columns)
        ]
        return [*tiles, _resize(image, (tile, tile))]

    def _scaled(self, size: Size) -> Size:
        height, width = (max(side + side % 2, 1) for side in _fit(size, self.longest_edge))
        return height, width

    def _whole_tiles(self, length: int) -> int:
        return math.ceil(length / self.tile) * self.tile


def _fit(size: Size, longest: int) -> Size:
    """The size with that longest side. The arithmetic is transformers' own, down to its rounding."""
    height, width = size
    aspect = width / height
    return (int(longest / aspect), longest) if width >= height else (longest, int(longest * aspect))


def _resize(image: Image.Image, size: Size) -> Image.Image:
    return image.resize(size[::-1], Image.Resampling.LANCZOS)

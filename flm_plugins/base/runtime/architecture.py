"""What a plugin tells the toolkit about its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, DownsampleMode, Picture

from .graphs import Llama, Scheme, Siglip, Weights
from .text import Dialect

if TYPE_CHECKING:
    from .devices.padded_tower import OpenBucket, PaddedTower

Pixels = NDArray[np.uint8]
Positions = NDArray[np.int64]
"""(tokens, 3): time, height and width. A model with one axis repeats it."""
Markup = Callable[[str], list[int]]
"""Tokenizes trusted text, special tokens included."""


def text_positions(count: int, start: int = 0) -> Positions:
    """The positions of plain text."""
    return np.repeat(np.arange(start, start + count)[:, None], 3, axis=1)


@dataclass(frozen=True)
class Layout:
    """A picture's part of the prompt. Each run of placeholder tokens stands for one view."""

    ids: list[int]
    positions: Positions
    """Counted from the picture's first token. What follows starts one past the largest."""
    placeholder: int | None = None
    """If it is not the `Vision`'s."""
    variant: Hashable = None
    """Whatever decides its views besides the pixels and `max_slices`. Caches tell views apart by it."""


class Vision(ABC):
    """How pictures become tokens and embeddings. Any thread may call it."""

    tower: Siglip
    prefixes: tuple[str, ...]
    """What the names of the tower's and projector's tensors start with."""
    merges: tuple[int, ...]
    """The sides of the squares of patches that are merged, in order, on the way to one token."""
    placeholder: int
    """The id of the token that a row of a view's embedding replaces."""
    reuse_cell: int = 0
    """The side of the square of patches behind each row at `Scheme.end_reuse`; 0 if `build` has none."""
    reuse_layers: int = 0
    """How many layers `build` runs before `Scheme.end_reuse`. If it is given, `auto` may settle for fewer."""
    downsample_mode: DownsampleMode = DEFAULT_DOWNSAMPLE_MODE
    """The mode that `merges` and `build` are for. `lay_out` and `cut` go by each picture's own mode."""

    @abstractmethod
    def lay_out(self, pictures: Sequence[Picture], markup: Markup) -> list[Layout]:
        """Lay out a request's pictures from their sizes alone, or raise `RequestError`."""

    @abstractmethod
    def cut(self, picture: Picture) -> list[Pixels]:
        """The picture's views, resized for the tower, in the layout's order."""

    @abstractmethod
    def build(self, s: Scheme, weights: Weights) -> None:
        """Describe the tower and projector: from `tower.embed` to an output named `embeddings`."""

    def in_mode(self, mode: DownsampleMode) -> "Vision":
        """Return the `Vision` that describes the tower of another mode that the model declares."""
        raise NotImplementedError(f"{type(self).__name__} has no {mode} mode")

    def positions_after(self, layout: Layout, ids: Sequence[int]) -> Positions:
        """The positions of the text that follows a picture, counted as the layout's are."""
        return text_positions(len(ids), int(layout.positions.max()) + 1)

    def open_on_device(self, open_bucket: "OpenBucket") -> "PaddedTower":
        """The tower that holds this model's sessions on an NPU or a GPU, and chooses their sizes."""
        from .devices.padded_tower import PaddedTower  # It imports this module.

        return PaddedTower(self, open_bucket)


@dataclass(frozen=True)
class Architecture:
    dialect: Dialect
    decoder: Llama
    vision: Vision | None = None

"""A request as tokens, positions and views, cut into the chunks that are prefilled one at a time.

Attention's rounding depends on how a prompt is chunked. So a cut depends only on the tokens before it,
and an answer is the same whether or not an earlier request left a snapshot at one.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from .. import Picture
from .architecture import Layout, Markup, Positions, Vision, in_line

LONGEST_CHUNK = 256
SHORTEST_PREAMBLE = 8
"""Less text than this before the first picture is just a turn's header, and not worth a pass of its own."""


@dataclass(frozen=True, eq=False)
class View:
    """One pass through the tower: a whole picture, or a slice of it."""

    picture: Picture
    index: int
    sliced: bool
    start: int
    stop: int
    """With `start`, its placeholders in the prompt."""

    @property
    def key(self) -> tuple[bytes, int, int]:
        return self.picture.digest, self.picture.max_slices if self.sliced else 1, self.index


@dataclass(frozen=True)
class Chunk:
    start: int
    stop: int
    views: list[View]
    """Those with a placeholder in it."""


@dataclass
class Prompt:
    ids: list[int]
    positions: Positions
    views: list[View]
    chunks: list[Chunk]
    landmarks: set[int]
    """The cuts at which another request is likely to resume."""

    @property
    def answer_position(self) -> int:
        """Of the answer's first token. Pictures take fewer positions than tokens."""
        return int(self.positions.max()) + 1

    @cached_property
    def keys(self) -> list[bytes]:
        """For each chunk, a hash of everything that the decoder's state after it depends on."""
        keys = [b""]
        for chunk in self.chunks:
            content = self.ids[chunk.start : chunk.stop], [view.key for view in chunk.views]
            hasher = hashlib.sha256(keys[-1] + repr(content).encode())
            hasher.update(self.positions[chunk.start : chunk.stop].tobytes())
            keys.append(hasher.digest())
        return keys[1:]


def assemble(
    pieces: Sequence[list[int] | Picture], vision: Vision | None, markup: Markup, header: Sequence[int]
) -> Prompt:
    """Join runs of text and pictures. `header` is the ids that open an assistant's turn."""
    pictures = [piece for piece in pieces if isinstance(piece, Picture)]
    layouts = iter(vision.lay_out(pictures, markup) if vision else ())
    ids: list[int] = []
    positions = [in_line(0)]
    views: list[View] = []
    picture_cuts: list[int] = []
    header_cuts: list[int] = []
    origin = following = 0
    layout = None
    for piece in pieces:
        if isinstance(piece, Picture):
            assert vision
            layout, origin = next(layouts), following
            views += _views(piece, layout, vision.placeholder, len(ids))
            if not picture_cuts:
                picture_cuts.append(len(ids) if len(ids) >= SHORTEST_PREAMBLE else 0)
            ids += layout.ids
            picture_cuts.append(len(ids))
            positions.append(origin + layout.positions)
        elif piece:
            header_cuts += [len(ids) + end for end in _ends(header, piece)]
            ids += piece
            if vision and layout:
                positions.append(origin + vision.positions_after(layout, piece))
            else:
                positions.append(in_line(len(piece), following))
            layout = None
        following = max(following, int(positions[-1].max(initial=-1)) + 1)
    cuts = sorted({0, *picture_cuts, *header_cuts, len(ids)})
    # With thinking on, the prompt's last header is not the one that history will hold: keep two.
    landmarks = {*picture_cuts[:1], *picture_cuts[-1:], *header_cuts[-2:]}
    return Prompt(ids, np.concatenate(positions), views, list(_chunks(cuts, views)), landmarks)


def _views(picture: Picture, layout: Layout, placeholder: int, offset: int) -> list[View]:
    edges = np.flatnonzero(np.diff(np.equal(layout.ids, placeholder), prepend=False, append=False))
    spans = (offset + edges.reshape(-1, 2)).tolist()
    return [View(picture, index, len(spans) > 1, start, stop) for index, (start, stop) in enumerate(spans)]


def _ends(pattern: Sequence[int], ids: list[int]) -> list[int]:
    wanted, size = list(pattern), len(pattern)
    return [
        i + size for i, token in enumerate(ids) if size and token == wanted[0] and ids[i : i + size] == wanted
    ]


def _chunks(cuts: Sequence[int], views: list[View]) -> Iterator[Chunk]:
    starts, stops = np.array([view.start for view in views]), np.array([view.stop for view in views])
    for first, last in pairwise(cuts):
        for start in range(first, last, LONGEST_CHUNK):
            stop = min(start + LONGEST_CHUNK, last)
            yield Chunk(start, stop, views[stops.searchsorted(start, "right") : starts.searchsorted(stop)])

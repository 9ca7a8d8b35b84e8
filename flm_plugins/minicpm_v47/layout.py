"""A picture's tokens, and their places on its canvas.

All of a picture's tokens share one time. Its slices tile a canvas, the overview is stretched over it,
and the markers sit on the corners. A video is such canvases back to back, with no numbers and no times.
"""

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base.runtime.architecture import Layout, Markup, Positions, text_positions

from .slicing import Size, Slicing

PLACEHOLDER = "<|image_pad|>"
VIDEO_PLACEHOLDER = "<|video_pad|>"


def numbered(number: int, canvas: Layout, markup: Markup) -> Layout:
    """`number` counts the conversation's pictures from 0."""
    label = markup(f"<image_id>{number}</image_id>")
    return Layout(
        label + canvas.ids, np.concatenate([text_positions(len(label)), len(label) + canvas.positions])
    )


def spread(count: int, span: int) -> NDArray[np.int64]:
    """Return `count` places, evenly spread from 0 to `span` - 1.

    A place may fall halfway between two, so this rounds as `torch.linspace` does: in fp32, from both ends.
    """
    steps = np.arange(count, dtype=np.float32) * (np.float32(span - 1) / np.float32(max(count - 1, 1)))
    places = np.where(np.arange(count) < max(count // 2, 1), steps, np.float32(span - 1) - steps[::-1])
    return np.rint(places).astype(np.int64)


def lay_out_canvas(slicing: Slicing, cell: int, markup: Markup, placeholder: int) -> Layout:
    """A token stands for `cell` x `cell` pixels."""
    ids: list[int] = []
    places: list[Positions] = []

    def mark(marker: str, y: int, x: int) -> None:
        ids.extend(markup(marker))
        places.append(np.array([[0, y, x]]))

    def view(tokens: Size, top: int, left: int, extent: Size) -> None:
        y, x = map(spread, tokens, extent)
        ids.extend([placeholder] * (len(y) * len(x)))
        places.append(np.stack(np.broadcast_arrays(0, top + y[:, None], left + x), axis=-1).reshape(-1, 3))

    rows, columns = slicing.grid
    overview = slicing.overview[0] // cell, slicing.overview[1] // cell
    height, width = piece = slicing.slice[0] // cell, slicing.slice[1] // cell
    canvas = (rows * height, columns * width) if rows else overview
    mark("<image>", -1, -1)
    view(overview, 0, 0, canvas)
    mark("</image>", *canvas)
    for top in range(0, rows * height, height or 1):
        if top:
            mark("\n", top - 1, canvas[1])
        for left in range(0, canvas[1], width):
            mark("<slice>", top, left)
            view(piece, top, left, piece)
            mark("</slice>", top + height - 1, left + width - 1)
    return Layout(ids, np.concatenate(places), placeholder)

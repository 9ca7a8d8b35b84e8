"""Bytes in, upright RGB pictures out.

A request is read in two passes, so that one past a limit is refused before anything is decoded. First each
`open_*` reads a shape or a header and charges the request's `Budget`. Then the `Decode` that it returned
makes the pictures. Both passes raise `RequestError`.
"""

from .frame_file import open_frame_file
from .frame_store import FrameStore
from .image import open_image
from .limits import Budget, Decode, Shape
from .raw import open_raw, split_frames
from .stacking import open_stacked
from .video import Footage, Selection, Timing, frame_list, open_frame_list, open_video

__all__ = [
    "Budget",
    "Decode",
    "Footage",
    "FrameStore",
    "Selection",
    "Shape",
    "Timing",
    "frame_list",
    "open_frame_file",
    "open_frame_list",
    "open_image",
    "open_raw",
    "open_stacked",
    "open_video",
    "split_frames",
]

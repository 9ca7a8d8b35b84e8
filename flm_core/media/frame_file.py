"""Raw frames from a file inside the one folder that the operator allows."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

from flm_plugins.base import Picture, RequestError

from .limits import Budget, Decode, Shape
from .raw import check_size, split_frames

# One message for every cause, so that a client learns nothing about files outside the folder.
_REFUSED = "path must name a regular local file inside the directory given to --allow-raw-path"
_NETWORK_OR_DEVICE = ("//", "/??/")  # \\server\share, \\?\UNC, \\.\pipe and NT's \??\, with either slash
_MAX_PATH_LENGTH = 4096


def open_frame_file(
    path: str, shape: Shape, budget: Budget, folder: Path | None, max_slices: int = 1
) -> Decode:
    if folder is None:
        raise RequestError("path is off; start the server with --allow-raw-path <directory>, or send data")
    size = budget.charge_raw(shape)

    def read() -> list[Picture]:
        try:
            with _open_inside(folder, path) as file:
                check_size(os.fstat(file.fileno()).st_size, shape)
                pixels = file.read(size)  # A copy, not a map: the client may rewrite or truncate the file.
        except (OSError, ValueError, RuntimeError):  # ValueError is a NUL; RuntimeError is a loop of links.
            raise RequestError(_REFUSED) from None
        return split_frames(pixels, shape, max_slices)

    return read


def _open_inside(folder: Path, path: str) -> BinaryIO:
    # Refused as text, because on Windows merely resolving such a path logs in to the remote machine.
    if len(path) > _MAX_PATH_LENGTH or path.replace("\\", "/").startswith(_NETWORK_OR_DEVICE):
        raise RequestError(_REFUSED)
    resolved = Path(path).resolve(strict=True)
    if not resolved.is_relative_to(folder.resolve()) or not resolved.is_file():
        raise RequestError(_REFUSED)
    file = open(resolved, "rb", opener=_open_without_waiting)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise RequestError(_REFUSED)
    return file


def _open_without_waiting(path: str, flags: int) -> int:
    """The name may have become a FIFO or a link since it was checked."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0))

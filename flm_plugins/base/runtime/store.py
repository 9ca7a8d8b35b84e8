"""Folders that are whole or absent, whatever interrupts the processes that build them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from .. import ModelError


@contextmanager
def building(folder: Path, *, resume: bool = False) -> Iterator[Path | None]:
    """Yield a folder to fill, which then becomes `folder`; or None, if that exists already.

    A second process waits for the first. With `resume`, the remains of an interrupted attempt are kept.
    """
    if folder.is_dir():
        yield None
        return
    partial = folder.with_name(f"{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if folder.is_dir():
                yield None
                return
            if not resume:
                shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(exist_ok=True)
            try:
                yield partial
                _flush(partial)
                partial.rename(folder)
            finally:
                if not resume:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise ModelError(
            f"Cannot write {folder}: {error.strerror or error}. "
            "Mend that, or point FLM_MODEL_PATH at another folder, and try again."
        ) from error


def _flush(folder: Path) -> None:
    """Without this, a power cut could keep the rename and lose the contents."""
    for path in folder.iterdir():
        if path.is_file():
            with path.open("ab") as file:
                os.fsync(file.fileno())

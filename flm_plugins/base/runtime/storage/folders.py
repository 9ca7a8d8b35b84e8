"""Folders that are whole or absent, whatever interrupts their builders. A manifest reveals later damage."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import BaseFileLock, FileLock

from flm_plugins.base import ModelError

T = TypeVar("T")

MANIFEST = "manifest.json"
_SMALL = 1 << 20
"""Files up to this size are hashed at every look. Hashing the weights would add seconds to a start."""


def write_manifest(folder: Path) -> None:
    """Subfolders are left out: libraries keep their own bookkeeping there."""
    files = [path for path in folder.iterdir() if path.is_file() and path.name != MANIFEST]
    listed = {path.name: (path.stat().st_size, sha256(path)) for path in files}
    (folder / MANIFEST).write_bytes(msgspec.json.encode(listed))


def damaged(folder: Path, *, thorough: bool = False) -> list[str]:
    """The files that are missing or have changed. Unless `thorough`, a large one is judged by its size."""
    try:
        listed = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict[str, tuple[int, str]])
    except (OSError, ValueError, msgspec.DecodeError):
        return [MANIFEST]
    return [name for name, facts in listed.items() if not _matches(folder / name, *facts, thorough=thorough)]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches(path: Path, size: int, digest: str, *, thorough: bool) -> bool:
    if not path.is_file() or path.stat().st_size != size:
        return False
    return (size > _SMALL and not thorough) or sha256(path) == digest


@contextmanager
def building(folder: Path, *, resume: bool = False, again: bool = False) -> Iterator[Path | None]:
    """Yield a folder to fill, which then becomes `folder`; or None, if that is there and undamaged.

    A second process waits for the first. With `resume`, whatever is sound of an earlier attempt is kept.
    With `again`, even a sound folder is replaced, once its successor is whole.
    """
    if not again and not damaged(folder):
        yield None
        return
    partial = folder.with_name(f"{folder.name}.partial")
    with locked(folder):
        if not again and not damaged(folder):
            yield None
            return
        if resume and not again and folder.is_dir():
            delete([partial, *(folder / name for name in damaged(folder, thorough=True))])
            folder.rename(partial)
        if not resume:
            shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(exist_ok=True)
        try:
            yield partial
            write_manifest(partial)
            _flush(partial)
            delete([folder])
            partial.rename(folder)
        finally:
            if not resume:
                shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing `folder`, and explain a failure to write it."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            yield
    except OSError as error:
        raise ModelError(
            f"Cannot write {folder}: {error.strerror or error}. "
            "Mend that, or point FLM_MODEL_PATH at another folder, and try again."
        ) from error


def adopt(built: Path, folder: Path) -> None:
    """Move a whole folder, if there is one, to where it belongs; unless a sound one is there by now."""
    with locked(folder):
        if built.is_dir() and damaged(folder):
            delete([folder])
            built.rename(folder)


def delete_unless_locked(folder: Path) -> None:
    """Leave it if any process is building it, or a folder inside it."""
    if folder.is_dir():
        with suppress(OSError), ExitStack() as locks:  # A lock's `Timeout` is an `OSError`.
            for path in (folder, *(lock.with_suffix("") for lock in folder.glob("*.lock"))):
                locks.enter_context(_lock(path).acquire(blocking=False))
            shutil.rmtree(folder)


def cached_json(path: Path, kind: type[T], find: Callable[[], T], *, again: bool = False) -> T:
    """What `find` returns, kept as JSON at `path` in a folder of its own."""
    with building(path.parent, again=again) as partial:
        if partial:
            (partial / path.name).write_bytes(msgspec.json.encode(find()))
    return msgspec.json.decode(path.read_bytes(), type=kind)


def delete(paths: Iterable[Path]) -> None:
    """Files or folders, present or not. A link goes, and what it points to stays."""
    for path in list(paths):
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:  # Windows deletes no file that a running server holds.
            raise ModelError(f"Cannot delete {path}: {error.strerror or error}.") from error


def _lock(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def _flush(folder: Path) -> None:
    """Without this, a power cut could keep the rename and lose the contents."""
    for path in folder.iterdir():
        if path.is_file():
            with path.open("ab") as file:
                os.fsync(file.fileno())

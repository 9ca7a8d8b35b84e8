"""A list of a folder's files, by which later damage to them is noticed."""

import hashlib
from pathlib import Path

import msgspec

NAME = "manifest.json"
_SMALL = 1 << 20
"""Files up to this size are hashed at every look. Hashing the weights would add seconds to a start."""


def write_manifest(folder: Path) -> None:
    """Subfolders are left out: libraries keep their own bookkeeping there."""
    files = [path for path in folder.iterdir() if path.is_file() and path.name != NAME]
    listed = {path.name: (path.stat().st_size, sha256(path)) for path in files}
    (folder / NAME).write_bytes(msgspec.json.encode(listed))


def damaged(folder: Path, *, thorough: bool = False) -> list[str]:
    """The files that are missing or have changed. Unless `thorough`, a large one is judged by its size."""
    try:
        listed = msgspec.json.decode((folder / NAME).read_bytes(), type=dict[str, tuple[int, str]])
    except (OSError, ValueError, msgspec.DecodeError):
        return [NAME]
    return [name for name, facts in listed.items() if not _matches(folder / name, *facts, thorough=thorough)]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches(path: Path, size: int, digest: str, *, thorough: bool) -> bool:
    if not path.is_file() or path.stat().st_size != size:
        return False
    return (size > _SMALL and not thorough) or sha256(path) == digest

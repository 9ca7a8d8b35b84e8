"""A folder in the publisher's layout: JSON files and one safetensors file."""

import hashlib
import json
import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from flm_plugins.base import ModelError

Floats = NDArray[np.float32]

WEIGHTS = "model.safetensors"
_CACHED_ROWS = 16_384
"""The same few thousand tokens are likely at nearly every step. Their rows take 32 MB for MiniCPM-V."""
_DTYPES = {"BF16": np.dtype(ml_dtypes.bfloat16), "F16": np.dtype(np.float16), "F32": np.dtype(np.float32)}


class Config(dict[str, Any]):
    """A JSON object that names its file when a key is missing."""

    def __init__(self, values: Mapping[str, Any], path: Path) -> None:
        super().__init__(values)
        self.path = path

    def __missing__(self, key: str) -> Any:
        raise ModelError(
            f"{self.path} has no {key!r}. Unless it is another kind of model's, the plugin must give "
            "transformers' default for that, with `setdefault`."
        )

    def require(self, key: str, value: object) -> None:
        """Refuse a variant of the architecture that the graphs do not describe. Absent means `value`."""
        if self.get(key, value) != value:
            raise ModelError(f"{self.path} has {key} {self[key]!r}, and this model needs {value!r}.")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any failure into a `ModelError` that names the file. `tokenizers` raises bare exceptions."""
    if not path.is_file():
        raise ModelError(f"{path} is missing.")
    try:
        yield
    except Exception as error:
        raise ModelError(f"{path} cannot be used: {type(error).__name__}: {error}") from error


def read_json(path: Path) -> Config:
    with blaming(path):
        return Config(json.loads(path.read_bytes(), object_hook=lambda values: Config(values, path)), path)


class Configuration:
    """A checkpoint's JSON files, which are downloaded before its weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = self.json("config.json")

    def json(self, name: str) -> Config:
        return read_json(self.folder / name)


class Checkpoint(Configuration):
    """Tensors are read from the file, never mapped: mapped pages would stay in the process's memory.

    Every token reads rows of it. So it is held open, and a server outlives its deletion or replacement.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._path = folder / WEIGHTS
        self._lock = threading.Lock()  # Guards the file's position.
        try:
            self.fingerprint = _fingerprint(folder)
            """Of the weights and configuration as they were opened, without reading gigabytes."""
            safe_open(self._path, "numpy")  # Checks the header against the file's size.
            self._file = self._path.open("rb", buffering=0)
            weakref.finalize(self, self._file.close)
            self._read_row = lru_cache(_CACHED_ROWS)(partial(_read_at, self._file))
            self._written = os.fstat(self._file.fileno()).st_mtime_ns
            self._header = json.loads(self._file.read(int.from_bytes(self._file.read(8), "little")))
            self._header.pop("__metadata__", None)
            self._data_start = self._file.tell()
        except FileNotFoundError:
            raise ModelError(f"{self._path} is missing.") from None
        except (OSError, SafetensorError) as error:
            raise ModelError(f"{self._path} is truncated or not a safetensors file: {error}") from error

    def is_current(self) -> bool:
        """Whether the folder still holds what was opened."""
        try:
            return _fingerprint(self.folder) == self.fingerprint
        except OSError:
            return False

    def count(self, prefix: str) -> int:
        """The number of parameters under `prefix`."""
        return sum(math.prod(t["shape"]) for name, t in self._header.items() if name.startswith(prefix))

    def tensor(self, name: str, *shape: int) -> Floats:
        """The tensor, which must have the shape that the configuration implies."""
        dtype, offset = self._locate(name, shape)
        with self._reading():
            self._file.seek(offset)
            stored = np.fromfile(self._file, dtype, math.prod(shape))
        return stored.astype(np.float32).reshape(shape)

    def rows(self, name: str, shape: tuple[int, int], indices: Iterable[int]) -> Floats:
        """Some rows of a matrix."""
        dtype, offset = self._locate(name, shape)
        size = shape[1] * dtype.itemsize
        with self._reading():
            found = [self._read_row(offset + index * size, size) for index in indices]
        return np.frombuffer(b"".join(found), dtype).astype(np.float32).reshape(-1, shape[1])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Rows of other weights would not fail: they would give wrong answers."""
        with self._lock:
            yield
            if os.fstat(self._file.fileno()).st_mtime_ns != self._written:
                raise ModelError(f"{self._path} was overwritten while in use. Start again.")

    def _locate(self, name: str, shape: tuple[int, ...]) -> tuple[np.dtype[Any], int]:
        if name not in self._header:
            raise ModelError(f"{self._path} has no tensor {name}: it belongs to another model.")
        entry = self._header[name]
        if tuple(entry["shape"]) != shape:
            raise ModelError(
                f"{self._path} has {name} of shape {entry['shape']}; config.json implies {list(shape)}."
            )
        if entry["dtype"] not in _DTYPES:
            raise ModelError(
                f"{self._path} has {name} as {entry['dtype']}; expected one of {', '.join(_DTYPES)}."
            )
        return _DTYPES[entry["dtype"]], self._data_start + entry["data_offsets"][0]


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _fingerprint(folder: Path) -> str:
    stats = {path.name: path.stat() for path in [folder / WEIGHTS, *sorted(folder.glob("*config.json"))]}
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

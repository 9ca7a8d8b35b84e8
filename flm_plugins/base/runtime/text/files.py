"""Reading a checkpoint's small files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flm_plugins.base import ModelError


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any failure into a `ModelError` that names the file. `tokenizers` raises bare exceptions."""
    if not path.is_file():
        raise ModelError(f"{path} is missing")
    try:
        yield
    except Exception as error:
        raise ModelError(f"{path} cannot be used: {type(error).__name__}: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    with blaming(path):
        return dict(json.loads(path.read_bytes()))

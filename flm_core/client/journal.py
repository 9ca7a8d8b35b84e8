"""The answers of a scan that has not finished, so that running it again asks nothing twice."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import click
import msgspec


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


class Journal:
    """A line of JSON for each answer, under the digest of its whole request: a changed file is asked anew."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._answers: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.recalled = 0

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        except OSError as error:
            raise click.FileError(
                str(self._path), f"{error.strerror}. Set FLM_MODEL_PATH to another folder."
            ) from None
        for line in self._path.read_bytes().splitlines():
            with suppress(msgspec.DecodeError):  # A line that was being written when the power went.
                self._answers.update([msgspec.json.decode(line, type=tuple[str, Any])])
        self._file = self._path.open("ab", buffering=0)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._file.close()
        if not failure or not self._path.stat().st_size:
            self._path.unlink(missing_ok=True)

    def answer(self, request: object, ask: Callable[[], Any]) -> Any:
        """Any thread may call it."""
        key = digest_of(request)
        with self._lock:
            if key in self._answers:
                self.recalled += 1
                return self._answers[key]
        answer = ask()
        with self._lock:
            self._file.write(b"\n" + msgspec.json.encode([key, answer]))
        return answer

"""Giving freed memory back to the system, which glibc's allocator, unlike others, must be told to do."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def share_among_threads() -> None:
    """Call it before any thread starts. Each would get a heap of its own, whose end is never given back."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def giving_back() -> Iterator[None]:
    """Wrap work that frees gigabytes, such as preparing a model. It is also a decorator."""
    try:
        yield
    finally:
        give_back()

"""Parses JSON, after checking that the result cannot be much larger than the bytes.

Nearly all of a large body is base64 inside a few strings, so the check leaps from quote to quote.
Making a `str` of raw frames would be the slowest step of reading them, so they stay views of the bytes.
"""

import json
import re
import secrets
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy as np

from flm_plugins.base import RequestError

from ..settings import MIB

MAX_VALUES = 100_000
MAX_DEPTH = 64
MAX_OTHER_BYTES = 16 * MIB
"""For all but base64: structure, white space and text, of which Python may make four bytes a character."""

_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_DATA_KEY = re.compile(rb'"data"\s*:\s*$')
_RAW_PIXELS = ("messages", "[]", "content", "[]", "image_raw", "data")
_BLOCK = 64 << 10  # Small enough that the masks stay in the cache.
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def parse_json(data: bytes, what: str) -> Any:
    """`what` begins the message of the `RequestError`."""
    try:
        encoding = json.detect_encoding(data)
        if encoding != "utf-8":
            data = data.decode(encoding).encode()
        if bulk := _scan(data, what):
            with suppress(msgspec.DecodeError):  # Parsing the whole gives the fault's true position.
                return _parse_around(data, bulk)
        return msgspec.json.decode(data)
    except UnicodeError:
        raise RequestError(f"{what} is not valid Unicode. Save or send it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise RequestError(
            f"{what} is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}."
        ) from None


def _parse_around(data: bytes, bulk: list[slice]) -> Any:
    """Parse with a stand-in for each of these strings, and then put them back."""
    views, pieces, position = {}, [], 0
    for span in bulk:
        stand_in = secrets.token_hex(16)
        views[stand_in] = memoryview(data)[span]
        pieces += [data[position : span.start], f'"{stand_in}"'.encode()]
        position = span.stop
    return _put_back(msgspec.json.decode(b"".join([*pieces, data[position:]])), (), views)


def _put_back(value: Any, path: tuple[str, ...], views: dict[str, memoryview]) -> Any:
    if isinstance(value, dict):
        return {key: _put_back(item, (*path, key), views) for key, item in value.items()}
    if isinstance(value, list):
        return [_put_back(item, (*path, "[]"), views) for item in value]
    if value not in views:
        return value
    return views[value][1:-1] if path == _RAW_PIXELS else msgspec.json.decode(views[value])


def _scan(data: bytes, what: str) -> list[slice]:
    """Check the limits. Return where the long, plain values of `data` keys are, with their quotes."""
    bulk = []
    too_many = f"{what} has more than {MAX_VALUES} JSON values."
    structure = bytearray()  # All that is outside the strings.
    room, position = MAX_OTHER_BYTES, 0
    for _ in range(2 * MAX_VALUES):  # A value may have a key.
        opening = data.find(b'"', position)
        gap = (len(data) if opening < 0 else opening) - position
        if gap > room:
            raise RequestError(f"{what} has more than {MAX_OTHER_BYTES // MIB} MiB that is not base64.")
        structure += data[position : position + gap]
        if opening < 0:
            break
        position, kind = _skip_string(data, opening + 1, room)
        room -= gap + (position - opening if kind == "text" else 0)
        if kind == "plain" and _DATA_KEY.search(data, max(0, opening - 16), opening):
            bulk.append(slice(opening, position))
    else:
        raise RequestError(too_many)
    if structure.count(b",") + structure.count(b"[") + structure.count(b"{") > MAX_VALUES:
        raise RequestError(too_many)
    changes = _DEPTH_CHANGE[np.frombuffer(structure, np.uint8)]
    if changes[changes != 0].cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise RequestError(f"{what} is nested more than {MAX_DEPTH} levels deep.")
    return bulk


def _skip_string(data: bytes, start: int, room: int) -> tuple[int, Literal["text", "plain", "escaped"]]:
    """Return the position after the string whose contents begin at `start`. All but text may be base64."""
    end = data.find(b'"', start)
    if end < 0:
        return len(data), "text"
    if data[end - 1 : end] == b"\\":
        rest = _REST_OF_STRING.match(data, start, start + room)
        return (rest.end() if rest else len(data)), "text"
    if end - start < 256 or (string := np.frombuffer(data, np.uint8, end - start, start)).max() > 127:
        return end + 1, "text"
    if data.find(b"\\", start, end) < 0:
        return end + 1, "plain"
    blocks = (string[at : at + _BLOCK + 3] for at in range(0, len(string), _BLOCK))
    return end + 1, "text" if any(map(_escapes_text, blocks)) else "escaped"


def _escapes_text(block: np.ndarray) -> bool:
    """Encoders escape base64's slash and plus sign, and its line breaks, which are few."""
    escape, letter = block[:-3] == ord("\\"), block[1:-2]
    by_number = escape & (letter == ord("u"))
    wide = by_number & ((block[2:-1] != ord("0")) | (block[3:] != ord("0")))
    others = escape & ~by_number & (letter != ord("/"))
    return bool(wide.any() or np.count_nonzero(others) > len(block) // 16)

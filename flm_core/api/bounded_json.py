"""Parses JSON, after checking that the result cannot be much larger than the bytes.

Nearly all of a large body is base64 inside a few strings, so the check leaps from quote to quote.
"""

import json
import re
from typing import Any

import msgspec
import numpy as np

from flm_plugins.base import RequestError

from ..settings import MIB

MAX_VALUES = 100_000
MAX_DEPTH = 64
MAX_OTHER_BYTES = 16 * MIB
"""For all but base64: structure, white space and text, of which Python may make four bytes a character."""

_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")  # Some encoders write base64's plus sign as an escape below U+0100.
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def parse_json(data: bytes, what: str) -> Any:
    """`what` begins the message of the `RequestError`."""
    try:
        encoding = json.detect_encoding(data)
        if encoding != "utf-8":
            data = data.decode(encoding).encode()
        _check_size(data, what)
        return msgspec.json.decode(data)
    except UnicodeError:
        raise RequestError(f"{what} is not valid Unicode. Save or send it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise RequestError(
            f"{what} is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}."
        ) from None


def _check_size(data: bytes, what: str) -> None:
    too_many = RequestError(f"{what} has more than {MAX_VALUES} JSON values.")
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
        position, is_text = _skip_string(data, opening + 1, room)
        room -= gap + (position - opening if is_text else 0)
    else:
        raise too_many
    if structure.count(b",") + structure.count(b"[") + structure.count(b"{") > MAX_VALUES:
        raise too_many
    changes = _DEPTH_CHANGE[np.frombuffer(structure, np.uint8)]
    if changes[changes != 0].cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise RequestError(f"{what} is nested more than {MAX_DEPTH} levels deep.")


def _skip_string(data: bytes, start: int, room: int) -> tuple[int, bool]:
    """Return the position after the string whose contents begin at `start`, and whether it is surely text."""
    end = data.find(b'"', start)
    if end < 0:
        return len(data), True
    if data[end - 1 : end] == b"\\":
        rest = _REST_OF_STRING.match(data, start, start + room)
        return (rest.end() if rest else len(data)), True
    if end - start < 256 or np.frombuffer(data, np.uint8, end - start, start).max() > 127:
        return end + 1, True
    escape = data.find(b"\\", start, end)
    return end + 1, escape >= 0 and _WIDE_ESCAPE.search(data, escape, end) is not None

"""Parses JSON, after checking that the result cannot be much larger than the bytes.

Nearly all of a large body is base64 inside a few strings, so the check leaps from quote to quote.
"""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
import numpy as np

from flm_plugins.base import RequestError

from ..settings import MIB

if TYPE_CHECKING:
    from .fields import Schema

MAX_VALUES = 100_000
MAX_DEPTH = 64
MAX_OTHER_BYTES = 16 * MIB
"""For all but base64: structure, white space and text, of which Python may make four bytes a character."""

_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_BACKSLASH = re.compile(rb"\\")
_BLOCK = 64 << 10  # Small enough that the masks stay in the cache.
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def json_object(schema: "type[Schema]", **types: Any) -> Any:
    """The schema's fields as a type for `parse_json`: any JSON value each, unless it is named here."""
    members = dict.fromkeys([*schema().fields, *schema.refused], Any) | types
    return TypedDict(schema.__name__, members, total=False)  # type: ignore[operator]


def borrow_string(raw: msgspec.Raw) -> Any:
    """The value. A string with no escapes stays a view of the body's bytes."""
    view = memoryview(raw)
    return (
        view[1:-1] if view[0] == ord('"') and not _BACKSLASH.search(view) else parse_json(bytes(raw), "data")
    )


def parse_json(data: bytes, what: str, shape: Any = Any) -> Any:
    """`what` begins the message of the `RequestError`. `shape` says which values to leave `msgspec.Raw`."""
    try:
        encoding = json.detect_encoding(data)
        if encoding != "utf-8":
            data = data.decode(encoding).encode()
        _check_limits(data, what)
        with suppress(msgspec.ValidationError):  # The schemas explain a wrong shape better.
            return msgspec.json.decode(data, type=shape)
        return msgspec.json.decode(data)
    except UnicodeError:
        raise RequestError(f"{what} is not valid Unicode. Save or send it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise RequestError(
            f"{what} is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}."
        ) from None


def _check_limits(data: bytes, what: str) -> None:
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
        position, is_text = _skip_string(data, opening + 1, room)
        room -= gap + (position - opening if is_text else 0)
    else:
        raise RequestError(too_many)
    if structure.count(b",") + structure.count(b"[") + structure.count(b"{") > MAX_VALUES:
        raise RequestError(too_many)
    changes = _DEPTH_CHANGE[np.frombuffer(structure, np.uint8)]
    if changes[changes != 0].cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise RequestError(f"{what} is nested more than {MAX_DEPTH} levels deep.")


def _skip_string(data: bytes, start: int, room: int) -> tuple[int, bool]:
    """The position after the string whose contents begin at `start`, and if it cannot be base64."""
    end = data.find(b'"', start)
    if end < 0:
        return len(data), True
    if data[end - 1 : end] == b"\\":
        rest = _REST_OF_STRING.match(data, start, start + room)
        return (rest.end() if rest else len(data)), True
    if end - start < 256 or (string := np.frombuffer(data, np.uint8, end - start, start)).max() > 127:
        return end + 1, True
    if data.find(b"\\", start, end) < 0:
        return end + 1, False
    blocks = (string[at : at + _BLOCK + 3] for at in range(0, len(string), _BLOCK))
    return end + 1, any(map(_escapes_text, blocks))


def _escapes_text(block: np.ndarray) -> bool:
    """Encoders escape base64's slash and plus sign, and its line breaks, which are few."""
    escape, letter = block[:-3] == ord("\\"), block[1:-2]
    by_number = escape & (letter == ord("u"))
    wide = by_number & ((block[2:-1] != ord("0")) | (block[3:] != ord("0")))
    others = escape & ~by_number & (letter != ord("/"))
    return bool(wide.any() or np.count_nonzero(others) > len(block) // 16)

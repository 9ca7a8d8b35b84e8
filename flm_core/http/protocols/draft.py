"""A request in no protocol's terms, before its model is chosen and its pictures are decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from flm_plugins.base import Request

Body = Mapping[str, Any]
Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class PicturePart:
    """It has passed its schema, and is not decoded yet."""

    origin: str
    part: Body


@dataclass(frozen=True)
class PastCall:
    origin: str
    """Of its arguments."""
    name: str
    arguments: str | Body


@dataclass
class Turn:
    origin: str
    role: Role
    parts: list[str | PicturePart]
    reasoning: str = ""
    calls: list[PastCall] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Draft:
    model: str | None
    turns: Sequence[Turn]
    request: Request = field(default_factory=lambda: Request(()))
    """All but its messages."""
    n: int = 1
    stops: Sequence[str] = ()
    request_id: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    """Errors name the fields of a chat completion. These are what the client calls them."""

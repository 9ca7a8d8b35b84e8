"""A request in no protocol's terms, before its model is chosen and its pictures are decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from flm_plugins.base import Request

Body = Mapping[str, Any]
Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class PicturePart:
    """It has passed its schema, and is not decoded yet."""

    origin: str
    part: Body

    @property
    def kind(self) -> str:
        return str(self.part["type"])

    @property
    def fields(self) -> dict[str, Any]:
        """These are the members of the part's own object, such as its `url`."""
        return cast(dict[str, Any], self.part[self.kind])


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
    mm_processor_kwargs: Body = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    """Errors name the fields of a chat completion. These are what the client calls them."""

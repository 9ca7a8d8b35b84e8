"""marshmallow's fields, held to their own JSON type. An error says what was expected, and found."""

import re
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import marshmallow
import msgspec
from marshmallow import ValidationError, fields, validate

from flm_plugins.base import RequestError

from .bounded_json import parse_json

Field = fields.Field[Any]
F = TypeVar("F", bound=Field)
Refusals = Mapping[str, tuple[Any, ...]]
"""Fields that would change an answer elsewhere: why each cannot here, and any value that changes nothing."""


class Schema(marshmallow.Schema):
    class Meta:
        unknown = marshmallow.EXCLUDE

    error_messages = {"type": "an object"}  # noqa: RUF012
    refused: ClassVar[Refusals] = {}

    @marshmallow.pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        """Null is the same as absent."""
        if type(data) is not dict:
            return data
        for field, (why, *neutral) in self.refused.items():
            if data.get(field) and data[field] not in neutral:
                raise ValidationError(f"nothing, since {why}", field)
        return {key: value for key, value in data.items() if value is not None}

    def parse(self, data: Any) -> Any:
        """Load, or raise a `RequestError` about the first fault."""
        try:
            return self.load(data)
        except ValidationError as error:
            raise _describe(error.messages, data) from None


def expecting(
    expected: str, fits: Callable[[Any], object], kind: type[F], *arguments: Any, **options: Any
) -> F:
    """A field that converts only what `fits`: left alone, marshmallow takes "1" for 1, and 1 for true."""

    def check(value: Any) -> Any:
        if not fits(value):
            raise ValidationError(expected)
        return value

    messages: dict[str, Any] = dict.fromkeys(("required", "null", "too_large"), expected)
    if validator := options.get("validate"):
        validator.error = expected
    return kind(
        *arguments, pre_load=check, error_messages=messages, allow_none=not options.get("required"), **options
    )


def boolean(**options: Any) -> Field:
    return expecting("true or false", _is(bool), fields.Boolean, **options)


def mapping(**options: Any) -> Field:
    return expecting("an object", _is(dict), fields.Dict, **options)


def document(**options: Any) -> Field:
    kinds = ["string", "object", "array", *["null"] * (not options.get("required"))]
    expected = "a string, an object or a list"
    return expecting(expected, _is(str, dict, list), fields.Raw, metadata={"type": kinds}, **options)


def text(longest: int | None = None, **options: Any) -> Field:
    expected = "a string" if longest is None else f"a string of at most {longest} characters"
    return expecting(expected, _is(str), fields.String, validate=validate.Length(0, longest), **options)


def name(**options: Any) -> Field:
    expected, pattern = "a name of up to 128 letters, digits and _.:/-", r"^[a-zA-Z0-9_.:/-]{1,128}$(?!\n)"
    return expecting(expected, _is(str), fields.String, validate=validate.Regexp(pattern), **options)


def one_of(*choices: str, **options: Any) -> Field:
    expected = " or ".join(map(repr, choices))
    return expecting(expected, _is(str), fields.String, validate=validate.OneOf(choices), **options)


def number(low: float, high: float | None = None, *, above: bool = False, **options: Any) -> Field:
    expected = f"a number above {low}, up to {high}" if above else f"a number from {low} to {high}"
    expected = f"a number of at least {low}" if high is None else expected
    bounds = validate.Range(low, high, min_inclusive=not above)
    return expecting(expected, _is(int, float), fields.Float, validate=bounds, **options)


def query_integer(text: str) -> int | str:
    """A query has only text. What is not a number stays so, for its field to refuse."""
    return int(text) if re.fullmatch(" *[0-9]{1,18} *", text) else text


def integer(low: int, high: int = 2**31 - 1, *, strict: bool = False, **options: Any) -> Field:
    """Unless `strict`, 512.0 is 512: forms and sliders give floats."""

    def whole(value: Any) -> bool:
        return type(value) is int or (type(value) is float and value.is_integer() and not strict)

    bounds = validate.Range(low, high)
    return expecting(f"an integer from {low} to {high}", whole, fields.Integer, validate=bounds, **options)


def nested(schema: type[Schema], **options: Any) -> Field:
    return expecting("an object", _is(dict), fields.Nested, schema, **options)


def list_of(inner: Field, fewest: int, most: int, **options: Any) -> Field:
    """The length is checked before the items, so a huge list is refused quickly."""

    def fits(value: Any) -> bool:
        return type(value) is list and fewest <= len(value) <= most

    inner.allow_none, count = False, most if fewest == most else f"{fewest} to {most}"
    bounds = {"minItems": fewest, "maxItems": most, **options.pop("metadata", {})}
    return expecting(f"a list of {count} items", fits, fields.List, inner, metadata=bounds, **options)


def object_of(inner: Field, fewest: int, most: int, **options: Any) -> Field:
    def fits(value: Any) -> bool:
        return type(value) is dict and fewest <= len(value) <= most

    inner.allow_none, bounds = False, {"minProperties": fewest, "maxProperties": most}
    expected = f"an object of {fewest} to {most} members"
    return expecting(expected, fits, _Members, values=inner, metadata=bounds, **options)


class _Members(fields.Dict):
    def deserialize(self, *arguments: Any, **options: Any) -> Any:
        """marshmallow files a member's faults under "value", which is no part of its path."""
        try:
            return super().deserialize(*arguments, **options)
        except ValidationError as error:
            if not isinstance(error.messages, dict):
                raise
            raise ValidationError({name: each["value"] for name, each in error.messages.items()}) from None


class Either(fields.Field[Any]):
    """A string, or else a list, an object, a number or a boolean."""

    def __init__(self, string: Field, other: Field, **options: Any) -> None:
        expected = f"{string.error_messages['null']} or {other.error_messages['null']}"
        super().__init__(
            allow_none=not options.get("required"), error_messages={"required": expected}, **options
        )
        self.options = string, other

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        string, other = self.options
        kinds: dict[type, tuple[type, ...]] = {
            fields.List: (list,),
            fields.Float: (int, float),
            fields.Boolean: (bool,),
        }
        if type(value) not in (str, *kinds.get(type(other), (dict,))):
            raise self.make_error("required")
        return (string if type(value) is str else other).deserialize(value)


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in types


def _describe(messages: Any, data: Any) -> RequestError:
    """Follow the first fault down marshmallow's tree of messages, and down the data beside it."""
    path = ""
    while isinstance(messages, Mapping):
        key, messages = next(iter(messages.items()))
        if key != "_schema":
            path += f"[{key}]" if isinstance(key, int) else f".{key[:100]}"
            with suppress(LookupError, TypeError):  # A schema may have moved it.
                data = data.get(key) if isinstance(data, Mapping) else data[key]
    path = path.removeprefix(".")
    # The faults of a part start with the part: `messages[0].content[1]: image_raw.shape: ...`.
    where = re.sub(r"^(\w+\[\d+\]\.(?:content|output|instructions)\[\d+\])\.", r"\1: ", path) or "The body"
    return RequestError(f"{where}: expected {messages[0]}, found {_show(data)}.", path or None)


def _show(value: Any) -> str:
    if isinstance(value, msgspec.Raw):
        value = parse_json(bytes(value), "data")
    if value is None:
        return "nothing"
    if isinstance(value, list) and len(value) > reprlib.aRepr.maxlist:
        return f"a list of {len(value)} items"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)

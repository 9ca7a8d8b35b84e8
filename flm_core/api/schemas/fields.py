"""Fields that take only their own JSON type, and errors that give the value expected and the value found."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import marshmallow
from marshmallow import ValidationError, fields, validate

from flm_plugins.base import RequestError


class Schema(marshmallow.Schema):
    class Meta:
        unknown = marshmallow.EXCLUDE

    error_messages = {"type": "an object"}  # noqa: RUF012

    @marshmallow.pre_load
    def _null_is_absent(self, data: Any, **_: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None} if type(data) is dict else data
        )

    def parse(self, data: Any) -> Any:
        """Load, or raise a `RequestError` about the first fault."""
        try:
            return self.load(data)
        except ValidationError as error:
            raise _describe(error.messages, data) from None


class Typed(fields.Field[Any]):
    """A value of one of `types`. Every way of being wrong has the one message, `expected`."""

    def __init__(self, expected: str, types: tuple[type, ...], *checks: Any, **kwargs: Any) -> None:
        kwargs.setdefault("allow_none", not kwargs.get("required"))
        super().__init__(validate=checks, error_messages={"required": expected, "null": expected}, **kwargs)
        self.expected, self.types = expected, types

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        if type(value) not in self.types:
            raise ValidationError(self.expected)
        return value

    def _validate(self, value: Any) -> None:
        try:
            super()._validate(value)
        except ValidationError:
            raise ValidationError(self.expected) from None


class Boolean(Typed):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__("true or false", (bool,), **kwargs)


class Object(Typed):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__("an object", (dict,), **kwargs)


class Text(Typed):
    def __init__(self, longest: int | None = None, **kwargs: Any) -> None:
        if longest is None:
            super().__init__("a string", (str,), **kwargs)
        else:
            super().__init__(
                f"a string of at most {longest} characters", (str,), validate.Length(0, longest), **kwargs
            )


class Name(Typed):
    def __init__(self, **kwargs: Any) -> None:
        pattern = validate.Regexp(r"^[a-zA-Z0-9_.:/-]{1,128}$(?!\n)")
        super().__init__("a name of up to 128 letters, digits and _.:/-", (str,), pattern, **kwargs)


class Choice(Typed):
    def __init__(self, *choices: str, **kwargs: Any) -> None:
        super().__init__(" or ".join(map(repr, choices)), (str,), validate.OneOf(choices), **kwargs)


class Number(Typed):
    def __init__(self, low: float, high: float, *, above: bool = False, **kwargs: Any) -> None:
        expected = f"a number above {low}, up to {high}" if above else f"a number from {low} to {high}"
        super().__init__(expected, (int, float), validate.Range(low, high, min_inclusive=not above), **kwargs)


class Integer(Typed):
    """Unless `strict`, 512.0 is 512: forms and sliders give floats."""

    def __init__(self, low: int, high: int = 2**31 - 1, *, strict: bool = False, **kwargs: Any) -> None:
        super().__init__(f"an integer from {low} to {high}", (int,), validate.Range(low, high), **kwargs)
        self.strict = strict

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        whole = type(value) is float and value.is_integer() and not self.strict
        return super()._deserialize(int(value) if whole else value)


class Nested(Typed):
    def __init__(self, schema: type[Schema], **kwargs: Any) -> None:
        super().__init__("an object", (dict,), **kwargs)
        self.schema = schema()

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        return self.schema.load(super()._deserialize(value))


class List(Typed):
    """Checks the length first and stops at the first fault, so a huge list of faults is refused quickly."""

    def __init__(self, inner: Typed, fewest: int, most: int, **kwargs: Any) -> None:
        count = most if fewest == most else f"{fewest} to {most}"
        super().__init__(f"a list of {count} items", (list,), validate.Length(fewest, most), **kwargs)
        self.inner = inner
        inner.allow_none = False

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        self._validate(super()._deserialize(value))
        items = []
        for index, item in enumerate(value):
            try:
                items.append(self.inner.deserialize(item))
            except ValidationError as error:
                raise ValidationError({index: error.messages}) from None
        return items


class Either(Typed):
    """The value's JSON type picks the field."""

    def __init__(self, *options: Typed, **kwargs: Any) -> None:
        types = tuple(kind for option in options for kind in option.types)
        super().__init__(" or ".join(option.expected for option in options), types, **kwargs)
        self.options = options

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        kind = type(super()._deserialize(value))
        return next(option for option in self.options if kind in option.types).deserialize(value)


def _describe(messages: Any, data: Any) -> RequestError:
    """Follow the first fault down marshmallow's tree of messages, and down the data beside it."""
    path = ""
    while isinstance(messages, Mapping):
        key, messages = next(iter(messages.items()))
        if key != "_schema":
            path += f"[{key}]" if isinstance(key, int) else f".{key}"
            data = data[key] if isinstance(data, Sequence) else data.get(key)
    path = path.removeprefix(".")
    # The faults of a part start with the part: `messages[0].content[1]: image_raw.shape: ...`.
    where = re.sub(r"^(messages\[\d+\]\.content\[\d+\])\.", r"\1: ", path) or "The body"
    return RequestError(f"{where}: expected {messages[0]}, found {_show(data)}.", path or None)


def _show(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, list) and len(value) > reprlib.aRepr.maxlist:
        return f"a list of {len(value)} items"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)

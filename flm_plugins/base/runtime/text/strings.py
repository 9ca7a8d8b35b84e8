"""What a JSON schema asks of a string, as a Lark terminal for one that is written without quotes."""

from functools import lru_cache

from llguidance import LLMatcher, regex_to_lark

from .schemas import Schema, keyword

_DATE = (
    r"(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "email": rf"[\w+%'-]+(\.[\w+%'-]+)*@{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    "uri": r"[a-zA-Z][a-zA-Z\d+.-]*:([\w.~!$&'()*+,;=:@/?-]|%[\da-fA-F]{2})*(#[\w.~!$&'()*+,;=:@/?-]*)?",
}


def string_terminal(schema: Schema) -> str | None:
    """None if the schema has a format that is not listed here, or a pattern that llguidance cannot follow."""
    longest = keyword(schema, "maxLength", int) if "maxLength" in schema else ""
    parts = [f"(?s:.{{{keyword(schema, 'minLength', int)},{longest}}})"]
    if name := keyword(schema, "format", str):
        if name not in _FORMATS:
            return None
        parts.append(_FORMATS[name])
    if pattern := keyword(schema, "pattern", str):
        # A pattern matches anywhere unless it is anchored. A terminal matches the whole, with no anchors.
        from_start, to_end = pattern.startswith("^"), pattern.endswith("$") and not pattern.endswith(r"\$")
        middle = pattern[from_start : len(pattern) - to_end]
        parts.append(f"{'' if from_start else '(?s:.*)'}(?:{middle}){'' if to_end else '(?s:.*)'}")
    terminal = " & ".join(f"/{regex_to_lark(part, 'dw')}/" for part in parts)
    return terminal if not pattern or _compiles(terminal) else None


@lru_cache(256)
def _compiles(terminal: str) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(f"start: TEXT\nTEXT: {terminal}"))

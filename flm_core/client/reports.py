"""A scan's findings as lines, CSV, WebVTT and a page. File names and the model's words stay text in each."""

import csv
import html
import io
import json
from collections.abc import Sequence
from typing import Any

import jinja2
import pybase64

from ..terminal import one_line
from .findings import Findings, Row

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def as_record(row: Row) -> dict[str, Any]:
    record: dict[str, Any] = {
        "source": row.source,
        "question": row.question,
        "start": round(row.start, 3),
        "end": round(row.end, 3),
    }
    if row.probability is not None:
        record["probability"] = round(row.probability, 4)
    return record if row.answer is None else record | {"answer": row.answer}


def as_line(row: Row) -> str:
    span = f" [{clock(row.start)}-{clock(row.end)}]" if row.end else ""
    return one_line(f"{row.source}{span} {caption(row)}")


def caption(row: Row) -> str:
    said = row.question if row.answer is None else _as_text(row.answer)
    chance = "" if row.probability is None else f" ({row.probability:.2f})"
    return f"Summary: {said}" if row.is_summary else said + chance


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def as_csv(findings: Sequence[Findings]) -> str:
    """An answer that is an object has a column for each member. The mark at the start is for Excel."""
    records = [as_record(row) for each in findings for row in each.rows]
    for record in records:
        if isinstance(record.get("answer"), dict):
            record |= {f"answer.{name}": value for name, value in record.pop("answer").items()}
    columns = dict.fromkeys(
        ["source", "question", "start", "end", *(name for record in records for name in record)]
    )
    text = io.StringIO()
    csv.writer(text).writerows(
        [columns, *([_cell(record.get(name)) for name in columns] for record in records)]
    )
    return "\ufeff" + text.getvalue()


def as_webvtt(findings: Sequence[Findings]) -> str:
    def stamp(seconds: float) -> str:
        whole, milliseconds = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"

    rows = (row for each in findings for row in each.rows if row.end > row.start and not row.is_summary)
    cues = (
        f"\n{stamp(row.start)} --> {stamp(row.end)}\n{html.escape(one_line(caption(row)), quote=False)}\n"
        for row in sorted(rows, key=lambda row: row.start)
    )
    return "WEBVTT\n" + "".join(cues)


def as_page(findings: Sequence[Findings], *, threshold: float, note: str) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    pages.filters.update(clock=clock, caption=caption, base64=pybase64.b64encode_as_string)
    videos = [each for each in findings if each.duration]
    pictures = [row for each in findings if not each.duration for row in each.rows]
    problems = [each for each in findings if each.problem]
    return pages.get_template("report.html").render(
        videos=videos, pictures=pictures, problems=problems, threshold=threshold, note=note
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = _as_text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

"""`flm scan`"""

import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..client.zone import Zone
from ..settings import Settings
from ..terminal import progress_bars
from .flags import (
    fps_flag,
    json_flag,
    key_flag,
    max_tokens_flag,
    model_flag,
    refuse_flags,
    rule_flags,
    schema_flag,
    seconds,
    take_rule,
    url_flag,
    when_flag,
    zone_flag,
)

_FRAMES_IN_A_STRETCH = 4
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="PATH... [QUESTION]")
@when_flag
@rule_flags
@click.option("--question", help="To ask of each picture or stretch. It may also follow the paths.")
@click.option(
    "--choice", "choices", multiple=True, help="An answer to choose from; repeat it, or use commas."
)
@schema_flag
@click.option("--summary", is_flag=True, help="Give timed chapters, and a summary of them.")
@click.option(
    "--every", type=seconds, default=10, show_default=True, metavar="TIME", help="A stretch's length."
)
@fps_flag(f"Frames to take each second. [default: 1 for --when, or else {_FRAMES_IN_A_STRETCH} in a stretch]")
@zone_flag
@max_tokens_flag(128)
@json_flag
@click.option("--csv", type=_OUTPUT, help="Also write a table here.")
@click.option("--vtt", type=_OUTPUT, help="Also write subtitles here, for one video.")
@click.option("--html", type=_OUTPUT, help="Also write a page with plots and frames here.")
@click.option("--jobs", type=click.IntRange(1, 64), default=2, show_default=True, help="Requests at once.")
@model_flag
@url_flag
@key_flag
def scan(
    words: tuple[str, ...],
    as_json: bool,
    jobs: int,
    model: str | None,
    url: str | None,
    api_key: str | None,
    **flags: Any,
) -> None:
    """Find moments in videos, or ask about each picture and each stretch of video.

    A PATH is a video, a picture or a folder of them. After Ctrl+C, the same command goes on where it stopped.
    """
    from ..client import reports
    from ..client.api import Client
    from ..client.journal import Journal, digest_of
    from ..client.scanning import CHAPTER, Query, Scanner, files_in

    outputs = {kind: path for kind in ("csv", "vtt", "html") if (path := flags.pop(kind))}
    paths = _settle_question(words, flags, CHAPTER)
    files = list(files_in(paths))
    _check_files(files, outputs)
    query = Query(rule=take_rule(flags), thumbnails="html" in outputs, **flags)
    identity = [*(ascii(path.resolve()) for path in paths), query.when, query.question]
    journal = Journal(Settings.from_env().store / "scans" / f"{digest_of(identity)}.jsonl")

    with Client(url, api_key, model, sticky=False) as client, journal, _workers(jobs) as pool:
        click.echo(f"Scanning {len(files)} file(s) with {client.model['id']}.", err=True)
        scanner = Scanner(query, client, journal, pool, jobs)
        with progress_bars(under_output=True) as report:
            for row in scanner.rows(files, report):
                click.echo(json.dumps(reports.as_record(row)) if as_json else reports.as_line(row))
        note = scanner.savings.told("frames" if query.when else "pictures and stretches")
        texts: dict[str, Callable[..., str]] = {
            "csv": reports.as_csv,
            "vtt": reports.as_webvtt,
            "html": partial(
                reports.as_page, threshold=query.rule.threshold, note=f"{client.model['id']}. {note}"
            ),
        }
        for kind, path in outputs.items():
            try:
                path.write_bytes(texts[kind](scanner.findings).encode())
            except OSError as error:
                raise click.FileError(str(path), error.strerror) from None
    click.echo(
        note + f" {journal.recalled} answers came from an earlier run." * bool(journal.recalled), err=True
    )
    if bad := sum(bool(each.problem) for each in scanner.findings):
        raise click.ClickException(f"{bad} of {len(files)} files could not be read.")


def _settle_question(words: tuple[str, ...], flags: dict[str, Any], chapter: str) -> list[Path]:
    """Complete the flags that say what to ask. Returns the words that are paths."""
    *paths, last = words
    if any(re.match(r"\w+://", word) for word in words):
        raise click.UsageError("flm scan reads files. For a stream, use flm watch.")
    if paths and _is_a_question(last) and not (flags["when"] or flags["question"] or flags["summary"]):
        flags["question"] = last
    elif paths and not os.path.lexists(last) and not Path(last).suffix:
        raise click.UsageError(f"There is no path {last!r}. To ask that, give it to --question or --when.")
    else:
        paths.append(last)

    if flags["when"]:
        refuse_flags("--when", "question", "choices", "schema", "summary", "every", "max_tokens")
    elif not (flags["question"] or flags["choices"] or flags["schema"] is not None or flags["summary"]):
        raise click.UsageError("Say what to ask: --when, a QUESTION, --choice, --schema or --summary.")
    else:
        refuse_flags("anything but --when", "threshold", "hysteresis", "min_duration", "min_gap")
    if flags["summary"]:
        refuse_flags("--summary", "choices", "schema")
    if len(flags["choices"]) == 1:
        flags["choices"] = [choice.strip() for choice in flags["choices"][0].split(",")]
    if flags["choices"]:
        refuse_flags("--choice", "schema")
        if len(flags["choices"]) < 2:
            raise click.UsageError("--choice needs at least two answers to choose from.")
    if not flags["every"]:
        raise click.UsageError("--every must be above 0.")
    default = (
        chapter if flags["summary"] else "What is this?" if flags["choices"] else "Describe this in JSON."
    )
    flags["question"] = click.format_filename(flags["question"] or default)
    flags["choices"] = list(map(click.format_filename, flags["choices"]))
    flags["fps"] = flags["fps"] or (1 if flags["when"] else _FRAMES_IN_A_STRETCH / flags["every"])
    flags["when"] = list(dict.fromkeys(flags["when"]))
    flags["zone"] = flags["zone"] or Zone()
    return list(map(Path, paths))


def _is_a_question(word: str) -> bool:
    """Rather than a path, even one that is mistyped."""
    like_a_path = re.search(r"^[/.~]|^\w:\\|[/\\]$|\.[a-zA-Z]\w{1,3}$|^[\w/\\.-]+$", word, re.ASCII)
    return not like_a_path and not os.path.lexists(word)


def _check_files(files: list[Path], outputs: dict[str, Path]) -> None:
    """Now, and not after an hour's work."""
    if not files:
        raise click.ClickException("There are no pictures or videos there.")
    if "vtt" in outputs and len(files) > 1:
        raise click.UsageError(f"--vtt is for one video, and there are {len(files)} files.")
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise click.UsageError("--csv, --vtt and --html each need a file of their own.")
    for kind, path in outputs.items():
        if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
            raise click.UsageError(f"--{kind}: {path.parent} is not a folder that can be written to.")
        if path.is_file() and not _is_text(path):
            raise click.UsageError(
                f"--{kind} would overwrite {path}. It takes the name of the file to write."
            )


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" not in file.read(4096)


@contextmanager
def _workers(jobs: int) -> Iterator[ThreadPoolExecutor]:
    """At Ctrl+C, the answers that are under way are waited for, so that they need not be asked again."""
    pool = ThreadPoolExecutor(jobs)
    try:
        yield pool
    except KeyboardInterrupt:
        click.echo("\nStopping once the answers under way have come. The same command resumes.", err=True)
        raise
    finally:
        try:
            pool.shutdown(cancel_futures=True)
        except KeyboardInterrupt:
            os._exit(1)  # Python would wait for the threads once more.

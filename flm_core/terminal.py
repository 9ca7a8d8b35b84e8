"""Text for a terminal. Progress goes to standard error, so that standard output holds results alone."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from flm_plugins.base import Report

# A model can be led to write escape sequences by text in a picture.
_CONTROLS = dict.fromkeys(code for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t")


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def echo_piece(text: str) -> None:
    """Print part of an answer as it arrives."""
    click.echo(printable(text), nl=False)


def echo_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def echo_facts(facts: Mapping[str, object]) -> None:
    echo_table([("", name, value) for name, value in _flatten(facts)])


def _flatten(facts: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = dict(enumerate(value, 1))
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name} ")
        elif value is not None:
            yield f"{prefix}{name}", f"{value:.4g}" if isinstance(value, float) else str(value)


@contextmanager
def progress_bars(*, under_output: bool = False) -> Iterator[Report]:
    """One bar for each task that is reported. A log or a pipe gets a line at each quarter instead.

    `under_output` keeps the bars below whole lines that are printed meanwhile.
    """
    if not sys.stderr.isatty():
        yield _progress_lines()
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    tasks: dict[str, TaskID] = {}
    redirect = under_output and sys.stdout.isatty()
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=redirect) as bars:

        def report(what: str, done: int, total: int) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(escape(what), total=total or None)
            bars.update(tasks[what], completed=done, total=total or None)

        yield report


def _progress_lines() -> Report:
    quarters: dict[str, int] = {}

    def report(what: str, done: int, total: int) -> None:
        quarter = 4 * done // total if total else 0
        if quarters.get(what) != quarter:
            quarters[what] = quarter
            click.echo(f"{what}: {done / total:.0%}" if total else what, err=True)

    return report

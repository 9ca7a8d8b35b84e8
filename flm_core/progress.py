"""Progress on standard error, so that standard output holds results alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from flm_plugins.base import Report


@contextmanager
def progress_bars() -> Iterator[Report]:
    """One bar for each task that is reported. A log or a pipe gets a line at each quarter instead."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    tasks: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:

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

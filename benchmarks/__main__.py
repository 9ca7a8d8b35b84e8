"""Time this server, alone and against its peers. Each command first sets up whatever it lacks.

Measurements are added to WORK/results/COMMAND.jsonl as they come. The table shows the last run of each case
and engine, so a run may repeat a few of them. It needs Linux, the `test` extra and OpenCV's sample data
(Debian's opencv-doc); llama.cpp also needs CMake and a C++ compiler.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import click
import platformdirs

from flm_plugins.base import Precision, Reuse

from . import caches, concurrency, decisions, inputs, outliers, peers
from .chart import chart
from .engines import ENGINES
from .results import Results
from .table import table
from .workspace import Workspace

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
repeats_option = click.option("--repeats", default=3, show_default=True, help="0 only writes the report.")
out_option = click.option("--out", type=FOLDER, help="Where the report goes. Default: WORK/results.")


def choices(flag: str, names: Sequence[str]) -> Callable[[Any], Any]:
    return click.option(
        flag, f"{flag[2:]}s", type=click.Choice(names), multiple=True, default=names, help="Repeatable."
    )


@contextmanager
def reporting(workspace: Workspace, name: str, out: Path | None) -> Iterator[Results]:
    """Writes the report even if the run fails or is interrupted."""
    results = Results(workspace.folder("results") / f"{name}.jsonl")
    try:
        yield results
    finally:
        if results.path.exists():
            figures, folder = results.figures(), out or results.path.parent
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.md").write_text(table(figures), encoding="utf-8")
            if any(len(row) > 1 for row in figures.values()):
                (folder / f"{name}.svg").write_text(chart(figures), encoding="utf-8")
            click.echo(table(figures))


@click.group(help=__doc__)
@click.option("--work", type=FOLDER, default=platformdirs.user_cache_path("flm-bench"), show_default=True)
@click.option(
    "--model-dir",
    type=FOLDER,
    help="A MiniCPM-V 4.7 checkpoint. Default: a stand-in with SigLIP-400M's tower.",
)
@click.option(
    "--precision", type=click.Choice(get_args(Precision)), default="auto", help="Ours. Default: auto."
)
@click.option("--reuse", type=click.Choice(get_args(Reuse)), default="auto", help="Ours. Default: auto.")
@click.pass_context
def main(context: click.Context, work: Path, model_dir: Path | None, precision: str, reuse: str) -> None:
    context.obj = Workspace(work, model_dir, precision, reuse)


@main.command("peers", help=peers.__doc__)
@choices("--case", peers.CASES)
@choices("--engine", tuple(ENGINES))
@click.option("--set-up-only", is_flag=True, help="Install, build and convert, and time nothing.")
@repeats_option
@out_option
@click.pass_obj
def run_peers(
    workspace: Workspace,
    cases: tuple[str, ...],
    engines: tuple[str, ...],
    set_up_only: bool,
    repeats: int,
    out: Path | None,
) -> None:
    with reporting(workspace, "peers", out) as results:
        if repeats:
            contest = peers.Contest(workspace, results, [ENGINES[name] for name in engines], repeats)
            contest.set_up(cases)
            contest.run(() if set_up_only else cases)


@main.command("caches", help=caches.__doc__)
@choices("--case", caches.CASES)
@click.option("--frames", type=click.IntRange(caches.MOVE, 235), default=120, show_default=True)
@repeats_option
@out_option
@click.pass_obj
def run_caches(
    workspace: Workspace, cases: tuple[str, ...], frames: int, repeats: int, out: Path | None
) -> None:
    with reporting(workspace, f"caches-{frames}", out) as results:
        if repeats:
            caches.run(workspace, results, cases, frames, repeats)


@main.command("concurrency", help=concurrency.__doc__)
@choices("--case", concurrency.CASES)
@repeats_option
@out_option
@click.pass_obj
def run_concurrency(workspace: Workspace, cases: tuple[str, ...], repeats: int, out: Path | None) -> None:
    with reporting(workspace, "concurrency", out) as results:
        if repeats:
            concurrency.run(workspace, results, cases, repeats)


@main.command("decisions", help=decisions.__doc__)
@choices("--case", decisions.CASES)
@repeats_option
@out_option
@click.pass_obj
def run_decisions(workspace: Workspace, cases: tuple[str, ...], repeats: int, out: Path | None) -> None:
    with reporting(workspace, "decisions", out) as results:
        if repeats:
            decisions.run(workspace, results, cases, repeats)


@main.command("inputs", help=inputs.__doc__)
@choices("--case", inputs.CASES)
@repeats_option
@out_option
@click.pass_obj
def run_inputs(workspace: Workspace, cases: tuple[str, ...], repeats: int, out: Path | None) -> None:
    with reporting(workspace, "inputs", out) as results:
        if repeats:
            inputs.run(workspace, results, cases, repeats)


@main.command("outliers", help=outliers.__doc__)
@click.option("--case", type=click.Choice(outliers.CASES), default="both", show_default=True)
@repeats_option
@out_option
@click.pass_obj
def run_outliers(workspace: Workspace, case: str, repeats: int, out: Path | None) -> None:
    with reporting(workspace, "outliers", out) as results:
        if repeats:
            outliers.run(workspace, results, case, repeats)


main()

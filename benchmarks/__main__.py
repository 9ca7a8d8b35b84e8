"""Time this server, alone and against its peers. Each command first sets up whatever it lacks.

Measurements are added to WORK/results/COMMAND.jsonl as they come. The table shows the last run of each case
and engine, so a run may repeat a few of them. It needs Linux, the `test` extra and OpenCV's sample data
(Debian's opencv-doc); llama.cpp also needs CMake and a C++ compiler.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click

from flm_plugins.base import Precision, Reuse

from . import caches, concurrency, decisions, inputs, outliers, peers
from .chart import chart
from .engines import ENGINES, Baseline, Engine, Flm, LlamaCpp
from .machine import machine
from .results import Results
from .table import table
from .workspace import TINY, WORK, Workspace, tiny_option

ALL = [kind for kind in ENGINES.values() if kind is not Baseline]
SERVERS = Flm, LlamaCpp
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
repeats_option = click.option(
    "--repeats",
    type=click.IntRange(0),
    default=lambda: click.get_current_context().obj.sized(3, 1),
    help="Default: 3. 0 only writes the report.",
)
out_option = click.option("--out", type=FOLDER, help="Where the report goes. Default: WORK/results.")


def choices(flag: str, names: Sequence[str]) -> Callable[[Any], Any]:
    return click.option(
        flag, f"{flag[2:]}s", type=click.Choice(names), multiple=True, default=names, help="Repeatable."
    )


def _checkout(_: click.Context, __: click.Parameter, folder: Path | None) -> Path | None:
    """In any other folder, Python would find the installed server, and time that against itself."""
    if folder and not all((folder / package).is_dir() for package in ("flm_core", "flm_plugins")):
        raise click.BadParameter(f"{folder} is no checkout of this server.")
    return folder


def engine_options(*kinds: type[Engine]) -> Callable[[Any], Any]:
    names = click.Choice([kind.name for kind in kinds])
    engine = click.option("--engine", "engines", type=names, multiple=True, help="Repeatable. Default: all.")
    baseline = click.option(
        "--baseline", type=FOLDER, callback=_checkout, help="Another checkout of this server, to time too."
    )
    return lambda command: engine(baseline(command))


def chosen(workspace: Workspace, names: Sequence[str], kinds: Sequence[type[Engine]]) -> list[Any]:
    """The named engines, and the baseline. With none named it is all of them, or in a tiny form only ours."""
    wanted = [ENGINES[name] for name in dict.fromkeys(names)] or workspace.sized(kinds, [Flm])
    return [*wanted, *[Baseline] * bool(workspace.baseline)]


@contextmanager
def reporting(workspace: Workspace, name: str, out: Path | None, command: str = "") -> Iterator[Results]:
    """Writes the report even if the run fails or is interrupted."""
    flags = " ".join([*workspace.flags(), *["--tiny"] * workspace.tiny])
    setting = f"{machine()}, with `{flags}`" if flags else machine()
    results = Results(workspace.folder("results") / f"{name}.jsonl", setting)
    try:
        yield results
    finally:
        if results.path.exists():
            figures, folder = results.figures(), out or results.path.parent
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.md").write_text(table(figures, command or name), encoding="utf-8")
            if any(len(row) > 1 for row in figures.values()):
                (folder / f"{name}.svg").write_text(chart(figures), encoding="utf-8")
            click.echo(table(figures, command or name))


@click.group(help=__doc__)
@click.option("--work", type=FOLDER, default=WORK, show_default=True)
@click.option(
    "--model-dir",
    type=FOLDER,
    help="A MiniCPM-V 4.7 checkpoint. Default: a stand-in with SigLIP-400M's tower.",
)
@click.option(
    "--precision", type=click.Choice(get_args(Precision)), default="auto", help="Ours. Default: auto."
)
@click.option("--reuse", type=click.Choice(get_args(Reuse)), default="auto", help="Ours. Default: auto.")
@tiny_option
@click.pass_context
def main(
    context: click.Context, work: Path, model_dir: Path | None, precision: str, reuse: str, tiny: bool
) -> None:
    context.obj = Workspace(work / TINY if tiny else work, model_dir, precision, reuse, tiny)


@main.command("peers", help=peers.__doc__)
@choices("--case", peers.CASES)
@engine_options(*ALL)
@click.option("--set-up-only", is_flag=True, help="Install, build and convert, and time nothing.")
@repeats_option
@out_option
@click.pass_obj
def run_peers(
    workspace: Workspace,
    cases: tuple[str, ...],
    engines: tuple[str, ...],
    baseline: Path | None,
    set_up_only: bool,
    repeats: int,
    out: Path | None,
) -> None:
    workspace = replace(workspace, baseline=baseline)
    with reporting(workspace, "peers", out) as results:
        if repeats:
            contest = peers.Contest(
                workspace, results, chosen(workspace, engines, ALL), repeats, bool(engines)
            )
            contest.set_up(cases)
            contest.run(() if set_up_only else cases)


@main.command("caches", help=caches.__doc__)
@choices("--case", caches.CASES)
@click.option(
    "--frames",
    type=click.IntRange(caches.MOVE, 235),
    default=lambda: click.get_current_context().obj.sized(120, caches.MOVE),
    help="Default: 120.",
)
@repeats_option
@out_option
@click.pass_obj
def run_caches(
    workspace: Workspace, cases: tuple[str, ...], frames: int, repeats: int, out: Path | None
) -> None:
    with reporting(workspace, f"caches-{frames}", out, f"caches --frames {frames}") as results:
        if repeats:
            caches.run(workspace, results, cases, frames, repeats)


@main.command("concurrency", help=concurrency.__doc__)
@choices("--case", concurrency.CASES)
@engine_options(*SERVERS)
@repeats_option
@out_option
@click.pass_obj
def run_concurrency(
    workspace: Workspace,
    cases: tuple[str, ...],
    engines: tuple[str, ...],
    baseline: Path | None,
    repeats: int,
    out: Path | None,
) -> None:
    workspace = replace(workspace, baseline=baseline)
    with reporting(workspace, "concurrency", out) as results:
        if repeats:
            concurrency.run(workspace, results, cases, chosen(workspace, engines, SERVERS), repeats)


@main.command("decisions", help=decisions.__doc__)
@choices("--case", decisions.CASES)
@engine_options(*SERVERS)
@repeats_option
@out_option
@click.pass_obj
def run_decisions(
    workspace: Workspace,
    cases: tuple[str, ...],
    engines: tuple[str, ...],
    baseline: Path | None,
    repeats: int,
    out: Path | None,
) -> None:
    workspace = replace(workspace, baseline=baseline)
    with reporting(workspace, "decisions", out) as results:
        if repeats:
            decisions.run(workspace, results, cases, chosen(workspace, engines, SERVERS), repeats)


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
            outliers.run(workspace, results.of(case), case, repeats)


if __name__ == "__main__":
    main()

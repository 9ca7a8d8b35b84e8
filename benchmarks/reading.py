"""Reading a recording's default sample, beside the `ffmpeg` program: `python -m benchmarks.reading`.

FFmpeg gets the better of two ways: one run that seeks to each frame, or, for the minute, one that decodes
straight through. Our time includes finding the video's length, which FFmpeg is told.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import click

from flm_core.media.recording import Reading, open_recording
from flm_core.media.video import MAX_FRAME_PIXELS, Selection

from .machine import machine
from .material import sample
from .workspace import tiny_option

REPEATS = 3
_RGB = "-pix_fmt", "rgb24", "-f", "null", "-"


@click.command(help=__doc__)
@tiny_option
def main(tiny: bool) -> None:
    folder = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()))
    street, seconds = folder / "street.mp4", 2 if tiny else 60
    encoding = "-r", 25, "-g", 100, "-preset", "veryfast", *("-s", "96x72") * tiny
    _ffmpeg("-i", sample("vtest.avi"), "-t", seconds, *encoding, street)
    print("| Seconds | Container | flm-frames | ffmpeg | Ours over FFmpeg's |")
    print("|---" * 5 + "|")
    for loops, kind in product((1, 2 if tiny else 60), ("mp4", "mkv", "ts")):
        path = folder / f"recording.{kind}"
        _ffmpeg("-stream_loop", loops - 1, "-i", street, "-c", "copy", path)
        moments = _ours(path)
        ways = [partial(_ours, path), partial(_seeking, path, moments)]
        ways += [partial(_straight, path, len(moments) / seconds)] * (loops == 1)
        rounds = [list(map(_timed, ways)) for _ in range(1 if tiny else REPEATS)]
        ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
        best = min(theirs)
        print(f"| {loops * seconds:,} | {kind} | {ours:.2f} s | {best:.2f} s | {ours / best:.2f} |")
        path.unlink()
    print(f"\nOn {machine()}.")


def _ours(path: Path) -> list[float]:
    recording, selection = open_recording(str(path), Reading(MAX_FRAME_PIXELS, print)), Selection()
    return [moment for moment, _ in recording.at(selection.moments(recording, selection.count(recording)))]


def _seeking(path: Path, moments: list[float]) -> None:
    inputs = [word for moment in moments for word in ("-ss", moment, "-i", path)]
    outputs = [word for n in range(len(moments)) for word in ("-map", f"{n}:v", "-frames:v", 1, *_RGB)]
    _ffmpeg(*inputs, *outputs)


def _straight(path: Path, fps: float) -> None:
    _ffmpeg("-i", path, "-vf", f"fps={fps}", *_RGB)


def _ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "fatal", "-nostdin", "-y", *map(str, arguments)], check=True)


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if __name__ == "__main__":
    main()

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

from flm_core.media.recording import Reading, open_recording
from flm_core.media.video import MAX_FRAME_PIXELS, Selection

from .material import sample

REPEATS = 3
_RGB = "-pix_fmt", "rgb24", "-f", "null", "-"


def main(folder: Path) -> None:
    minute = folder / "street.mp4"
    _ffmpeg("-i", sample("vtest.avi"), "-t", 60, "-r", 25, "-g", 100, "-preset", "veryfast", minute)
    print("| Minutes | Container | flm-frames | ffmpeg | Ours over FFmpeg's |")
    print("|---" * 5 + "|")
    for minutes, kind in product((1, 60), ("mp4", "mkv", "ts")):
        path = folder / f"recording.{kind}"
        _ffmpeg("-stream_loop", minutes - 1, "-i", minute, "-c", "copy", path)
        moments = _ours(path)
        ways = [partial(_ours, path), partial(_seeking, path, moments)]
        ways += [partial(_straight, path, len(moments) / 60)] * (minutes == 1)
        rounds = [list(map(_timed, ways)) for _ in range(REPEATS)]
        ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {minutes} | {kind} | {ours:.2f} s | {min(theirs):.2f} s | {ours / min(theirs):.2f} |")
        path.unlink()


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
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

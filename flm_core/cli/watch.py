"""`flm watch`"""

import json
import re
import sys
import time
from contextlib import nullcontext
from typing import Any

import click

from ..client.windows import KeyFrames, LatestWindows, every_window
from ..terminal import printable, progress_bars
from .flags import fps_flag, json_flag, key_flag, max_tokens_flag, model_flag, question_argument, url_flag

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "show_default": True, "metavar": "N"}


def _size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d{0,3})[x:]([1-9]\d{0,3})", text.strip().lower()):
        return int(match[1]), int(match[2])
    raise ValueError(f"expected WIDTHxHEIGHT, such as 398x224, found {text!r}")


@click.command()
@click.argument("source")
@question_argument
@fps_flag("Frames to take each second. [default: 1]")
@click.option("--window", default=4, help="Frames in each question.", **_COUNT)
@click.option(
    "--step", default=1, help="New frames between questions; more if a live source is ahead.", **_COUNT
)
@click.option("--size", type=_size, metavar="WxH", help="The size of the frames on standard input.")
@click.option("--live/--no-live", default=None, help="Drop frames to keep up. [default: all but files]")
@max_tokens_flag(64)
@json_flag
@model_flag
@url_flag
@key_flag
def watch(
    source: str,
    question: str,
    fps: float | None,
    window: int,
    step: int,
    size: tuple[int, int] | None,
    live: bool | None,
    max_tokens: int,
    as_json: bool,
    **server: str | None,
) -> None:
    """Keep asking about the latest frames of a video.

    SOURCE is a file, a stream's address, or - for raw rgb24 frames on standard input. Without --fps, every
    frame of standard input is taken.
    """
    from ..client import sources
    from ..client.api import Client, ServerAway
    from ..client.content import text_part, video_part

    if (source == "-") != (size is not None):
        raise click.UsageError("Raw frames on standard input (-) need --size, and no other source takes it.")
    if live is None:
        live = not sources.is_regular_file(source)
    frames = sources.raw_frames(*size, fps, live) if size else sources.video_frames(source, fps or 1, live)

    with Client(**server) as client:
        click.echo(f"Watching with {client.model['id']}.", err=True)
        key_frames = KeyFrames[sources.Frame]()
        for seen, dropped in (
            LatestWindows(frames, window, step, lambda frame: frame.after_gap)
            if live
            else every_window(frames, window, step)
        ):
            times = [round(frame.position - seen[0].position, 3) for frame in seen]
            pixels, length = [frame.pixels for frame in seen], times[-1] + 1 / (fps or 1)
            key = key_frames.for_window(seen)
            video = video_part(
                pixels, times, length, raw=client.takes_raw, key_frame=key.pixels if key else None
            )
            content = [video, text_part(question)]
            try:
                # A log has the answers to show that the work goes on.
                with progress_bars() if sys.stderr.isatty() else nullcontext(lambda *_: None) as report:
                    messages = [{"role": "user", "content": content}]
                    answer = client.ask(messages, report, max_tokens=max_tokens, temperature=0)
            except ServerAway as error:
                if not live:
                    raise
                click.echo(f"Skipped a window. {error.message}", err=True)
                continue
            key_frames.note(seen, answer.videos[0]["key_frames"])
            line = {
                "start": round(seen[0].position, 2),
                "end": round(seen[-1].position, 2),
                "frames": len(seen),
                "dropped": dropped,
                "lag": round(time.monotonic() - seen[-1].arrived, 2),
                "text": answer.text.strip(),
            }
            click.echo(json.dumps(line) if as_json else _as_text(line, live))


def _as_text(line: dict[str, Any], live: bool) -> str:
    behind = f", lag {line['lag']:.1f} s, dropped {line['dropped']}" if live else ""
    return f"[{line['start']:.1f}-{line['end']:.1f} s{behind}] {' '.join(printable(line['text']).split())}"

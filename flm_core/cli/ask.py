"""`flm ask`"""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import click

from flm_plugins.base import MAX_DOCUMENT_SLICES, MAX_STACK_FRAMES, DownsampleMode

from ..terminal import echo_piece, progress_bars
from .flags import (
    fps_flag,
    json_flag,
    key_flag,
    max_tokens_flag,
    model_flag,
    question_argument,
    refuse_flags,
    seconds,
    url_flag,
)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@question_argument
@fps_flag("Frames to take from a second of video.")
@click.option("--max-frames", type=click.IntRange(min=1), help="Most frames to take from each video.")
@click.option(
    "--start", type=seconds, default=0.0, metavar="TIME", help="Where to begin in each video: 90, or 1:30."
)
@click.option("--end", type=seconds, metavar="TIME", help="Where to stop.")
@click.option(
    "--detail",
    type=click.Choice(["auto", "low", "high"], False),
    default="auto",
    help="low is one view of each picture; high slices small pictures too, and video frames.",
)
@click.option(
    "--max-slice-nums",
    type=click.IntRange(1, MAX_DOCUMENT_SLICES),
    help="Most slices of each picture or frame, in place of --detail. A dense page may want 36.",
)
@click.option(
    "--downsample-mode",
    type=click.Choice(get_args(DownsampleMode), False),
    help="4x keeps four times as many tokens, for small print.",
)
@click.option(
    "--stack-frames",
    type=click.IntRange(1, MAX_STACK_FRAMES),
    default=1,
    help="Frames to take from each second, of which all but the first share a grid; for quick motion.",
)
@max_tokens_flag(512)
@json_flag
@model_flag
@url_flag
@key_flag
def ask(
    files: tuple[Path, ...],
    question: str,
    fps: float | None,
    max_frames: int | None,
    start: float,
    end: float | None,
    detail: str,
    max_slice_nums: int | None,
    downsample_mode: str | None,
    stack_frames: int,
    max_tokens: int,
    as_json: bool,
    **server: Any,
) -> None:
    """Ask a running server about pictures and videos.

    Without --fps or --max-frames, a video gives a frame a second, but at most 32, evenly spread.
    """
    from ..client.api import Client
    from ..client.content import text_part, user
    from ..client.files import part_of_file
    from ..media.video import Selection

    if end is not None and end <= start:
        raise click.UsageError("--end must come after --start.")
    if max_slice_nums:
        refuse_flags("--max-slice-nums", "detail")
        detail = "high" if max_slice_nums > 1 else "low"
    modes = {
        "max_slice_nums": max_slice_nums,
        "downsample_mode": downsample_mode,
        "stack_frames": stack_frames,
    }
    with Client(**server) as client, ExitStack() as bars:
        report = bars.enter_context(progress_bars())
        selection, parts, accounts = Selection(fps, max_frames, start, end, stack_frames), [], []
        for path in files:
            warnings: list[str] = []
            parts.append(part_of_file(path, client, report, warnings.append, selection, detail))
            for warning in warnings:
                click.echo(f"{path}: {warning}", err=True)
            if parts[-1]["type"] != "image_url":
                accounts.append({"file": click.format_filename(path), "warnings": warnings})

        def show(text: str) -> None:
            bars.close()
            if not as_json:
                echo_piece(text)

        message = user(*parts, text_part(question))
        answer = client.ask(
            [message], report, show, max_tokens=max_tokens, temperature=0, mm_processor_kwargs=modes
        )
    answer.videos = [video | account for video, account in zip(answer.videos, accounts, strict=False)]
    click.echo(json.dumps(asdict(answer)) if as_json else "")
    if answer.finish_reason == "length":
        click.echo("The answer was cut short; raise --max-tokens for the rest.", err=True)

"""`flm ask`"""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..terminal import echo_piece, progress_bars
from .flags import (
    fps_flag,
    json_flag,
    key_flag,
    max_tokens_flag,
    model_flag,
    question_argument,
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
    with Client(**server) as client, ExitStack() as bars:
        report = bars.enter_context(progress_bars())
        selection, parts, accounts = Selection(fps, max_frames, start, end), [], []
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
        answer = client.ask([message], report, show, max_tokens=max_tokens, temperature=0)
    answer.videos = [video | account for video, account in zip(answer.videos, accounts, strict=False)]
    click.echo(json.dumps(asdict(answer)) if as_json else "")
    if answer.finish_reason == "length":
        click.echo("The answer was cut short; raise --max-tokens for the rest.", err=True)

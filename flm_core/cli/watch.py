"""`flm watch`"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from ..client.windows import KeyFrames, LatestWindows, every_window
from ..client.zone import Zone
from ..terminal import one_line, progress_bars
from .cameras import Flags, read_cameras
from .flags import (
    check_question,
    fps_flag,
    json_flag,
    key_flag,
    max_tokens_flag,
    model_flag,
    refuse_flags,
    rule_flags,
    schema_flag,
    url_flag,
    when_flag,
    zone_flag,
)

if TYPE_CHECKING:
    from ..client.api import Client, Reply
    from ..client.sources import Feed, Frame
    from ..client.stillness import Savings

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "show_default": True, "metavar": "N"}
_FOR_ALERTS = "threshold", "hysteresis", "min_duration", "min_gap", "frame", "describe", "webhook", "mqtt"
_FOR_ANSWERS = "question", "window", "step", "schema", "max_tokens"


def _size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d{0,3})[x:]([1-9]\d{0,3})", text.strip().lower()):
        return int(match[1]), int(match[2])
    raise ValueError(f"expected WIDTHxHEIGHT, such as 398x224, found {text!r}")


def _address(scheme: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        import httpx

        with suppress(ValueError, httpx.InvalidURL):  # Their messages may quote a password.
            parts = urlsplit(url := text.strip() if "://" in text else f"{scheme}://{text.strip()}")
            host = httpx.URL(url).host.encode("idna")
            if parts.scheme in (scheme, f"{scheme}s") and host and parts.port != 0:
                return url
        raise ValueError(
            f"expected {scheme}[s]://[USER:PASSWORD@]HOST[:PORT], with any / # ? in a password %-encoded"
        )

    return check


@click.command()
@click.argument("source", required=False)
@click.argument("question", required=False, callback=check_question)
@when_flag
@click.option(
    "--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A TOML file of cameras."
)
@rule_flags
@click.option("--frame", is_flag=True, help="An event that starts carries its frame, as a JPEG.")
@click.option("--describe", is_flag=True, help="And a sentence about it, which takes longer.")
@click.option("--webhook", type=_address("http"), metavar="URL", help="Post each event here.")
@click.option("--mqtt", type=_address("mqtt"), metavar="URL", help="Publish events to this broker.")
@fps_flag("Frames to take each second. [default: 2 for --when, or else 1]")
@zone_flag
@click.option("--window", default=4, help="Frames in each QUESTION.", **_COUNT)
@click.option(
    "--step", default=1, help="New frames between questions; more if a live source is ahead.", **_COUNT
)
@schema_flag
@max_tokens_flag(64)
@click.option("--size", type=_size, metavar="WxH", help="The size of the frames on standard input.")
@click.option("--live/--no-live", default=None, help="Drop frames to keep up. [default: all but files]")
@json_flag
@model_flag
@url_flag
@key_flag
def watch(config: Path | None, **flags: Any) -> None:
    """Raise alerts --when an answer turns yes, or keep asking a QUESTION about the latest frames.

    SOURCE is a file, a stream's address, or - for raw rgb24 frames on standard input. Without --fps, every
    frame of standard input is taken.
    """
    if config:
        refuse_flags("--config", "source", "size", *_FOR_ANSWERS)
    elif not flags["source"] or not (flags["when"] or flags["question"] is not None):
        raise click.UsageError("Give a SOURCE with --when or a QUESTION, or else --config.")
    elif (flags["source"] == "-") != (flags["size"] is not None):
        raise click.UsageError("Raw frames on standard input (-) need --size, and no other source takes it.")
    if config or flags["when"]:
        from .alerts import raise_alerts

        refuse_flags("--when", *_FOR_ANSWERS)
        raise_alerts(*read_cameras(config, flags) if config else (flags, None))
    else:
        refuse_flags("a QUESTION; it is for --when", *_FOR_ALERTS)
        _keep_asking(flags)


def _keep_asking(flags: Flags) -> None:
    from ..client.api import Client
    from ..client.sources import Feed
    from ..client.stillness import Savings

    feed = Feed.of(
        flags["source"], flags["fps"], flags["live"], size=flags["size"], zone=flags["zone"] or Zone()
    )
    with Client(flags["url"], flags["api_key"], flags["model"]) as client:
        click.echo(f"Watching with {client.model['id']}.", err=True)
        savings = Savings()
        try:
            for line in _answers(feed, client, flags, savings):
                click.echo(json.dumps(line) if flags["as_json"] else _as_text(line, feed.live))
        finally:
            click.echo(savings.told("windows"), err=True)


def _answers(feed: "Feed", client: "Client", flags: Flags, savings: "Savings") -> Iterator[dict[str, Any]]:
    from ..client.api import ServerAway, parsed_answer
    from ..client.sources import Frame
    from ..client.stillness import Gate

    frames, shape = feed.frames(), (flags["window"], flags["step"])
    windows = (
        LatestWindows(frames, *shape, lambda frame: frame.after_gap)
        if feed.live
        else every_window(frames, *shape)
    )
    key_frames, gate, said = KeyFrames[Frame](), Gate(), {}
    for seen, dropped in windows:
        if not (still := not gate.urgency(seen)):
            try:
                reply = _ask(client, seen, key_frames.for_window(seen), flags)
            except ServerAway as error:
                if not feed.live:
                    raise
                feed.warn(f"Skipped a window. {error.message}")
                savings.dropped += 1
                continue
            key_frames.note(seen, reply.videos[0]["key_frames"])
            gate.note_asked(seen)
            said = {"text": reply.text.strip()}
            if flags["schema"] is not None:
                said["answer"] = parsed_answer(reply.text, feed.warn)
        savings.still += still
        savings.asked += not still
        yield {
            "start": round(seen[0].position, 2),
            "end": round(seen[-1].position, 2),
            "frames": len(seen),
            "dropped": dropped,
            "lag": round(time.monotonic() - seen[-1].arrived, 2),
            "still": still,
            **said,
        }


def _ask(client: "Client", seen: "list[Frame]", key: "Frame | None", flags: Flags) -> "Reply":
    from ..client.content import schema_format, text_part, user, video_part

    times = [round(frame.position - seen[0].position, 3) for frame in seen]
    pixels, length = [frame.pixels for frame in seen], times[-1] + 1 / (flags["fps"] or 1)
    video = video_part(pixels, times, length, raw=client.takes_raw, key_frame=key.pixels if key else None)
    fields = {"max_tokens": flags["max_tokens"], "temperature": 0, **schema_format(flags["schema"])}
    # A log has the answers to show that the work goes on.
    with progress_bars() if sys.stderr.isatty() else nullcontext(lambda *_: None) as report:
        return client.ask([user(video, text_part(flags["question"]))], report, **fields)


def _as_text(line: dict[str, Any], live: bool) -> str:
    behind = f", lag {line['lag']:.1f} s, dropped {line['dropped']}" if live else ""
    return f"[{line['start']:.1f}-{line['end']:.1f} s{behind}] {one_line(line['text'])}"

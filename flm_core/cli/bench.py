"""`flm bench`"""

import json
import secrets
from statistics import median
from typing import TYPE_CHECKING, Any

import click

from ..settings import model_argument
from ..terminal import echo_facts, echo_table, progress_bars
from .flags import json_flag, key_flag, model_flags, url_flag

if TYPE_CHECKING:
    from ..client.api import Client

_FRAME = (224, 398, 3)
_DECODED_TOKENS = 64
_LABELS = {
    "cold_first_token_seconds": "First token, cold (s)",
    "repeat_first_token_seconds": "First token, another question (s)",
    "decode_tokens_per_second": "Decoding (tokens/s)",
}


@click.command()
@model_argument
@click.option(
    "--frames", type=click.IntRange(1, 256), default=16, show_default=True, help="Frames of 398x224."
)
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True, help="Times to measure.")
@json_flag
@url_flag
@key_flag
@model_flags
def bench(
    model: str | None,
    frames: int,
    runs: int,
    as_json: bool,
    url: str | None,
    api_key: str | None,
    **flags: Any,
) -> None:
    """Measure a model's speed on this machine.

    It starts a server of its own, unless --url names one, and times it over HTTP.
    """
    from .private_server import connect

    with connect(model, url, api_key, flags) as client, progress_bars() as report:
        name = client.model["id"]
        frames = frames if "vision" in client.model["capabilities"] else 0
        report("Measuring", 0, runs)
        _measure(client, min(frames, 1))  # The first request also pays for paging the weights in.
        results = []
        for done in range(1, runs + 1):
            results.append(_measure(client, frames))
            report("Measuring", done, runs)
        status = client.health().get("models", {}).get(name, {})

    setting = {"model": name, "frames": frames, "prompt_tokens": results[0]["prompt_tokens"], "runs": runs}
    setting |= {key: status[key] for key in ("precision", "placement") if key in status}
    figures = {key: _summary([result[key] for result in results]) for key in _LABELS}
    if as_json:
        click.echo(json.dumps(setting | figures, indent=2))
        return
    rows = [(_LABELS[key], *(f"{value:.3f}" for value in figure.values())) for key, figure in figures.items()]
    echo_table([("", "MEDIAN", "MIN", "MAX"), *rows])
    click.echo()
    echo_facts(setting)


def _measure(client: "Client", frames: int) -> dict[str, float]:
    """The frames are fresh noise, which costs as much as any picture and which no cache can hold."""
    import numpy as np

    from ..client.content import png_part, raw_part, text_part, user

    clip = np.random.default_rng().integers(0, 256, (frames, *_FRAME), dtype=np.uint8)
    pictures = [raw_part(clip)] if frames and client.takes_raw else list(map(png_part, clip))
    context = pictures or [text_part(secrets.token_hex(256))]

    def ask(question: str, tokens: int) -> Any:
        message = user(*context, text_part(question))
        return client.ask([message], max_tokens=tokens, temperature=0, ignore_eos=True)

    cold = ask("Describe the video.", 1)
    repeat = ask("Is anyone in it?", _DECODED_TOKENS)
    return {
        "prompt_tokens": cold.usage["prompt_tokens"],
        "cold_first_token_seconds": cold.first_token_seconds,
        "repeat_first_token_seconds": repeat.first_token_seconds,
        "decode_tokens_per_second": repeat.usage["decoding_speed_tps"],
    }


def _summary(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "min": min(values), "max": max(values)}

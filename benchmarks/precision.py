"""How far each precision is from fp32 on SmolVLM's real weights: `python -m benchmarks.precision`.

Each is made to follow fp32's greedy answers, about pictures that `--precision auto` does not itself use.
"""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from flm_core.settings import Settings
from flm_plugins.base import MAX_SLICES, Message, Picture, Precision, Request
from flm_plugins.base.runtime.probes import Probes
from flm_plugins.smolvlm import SmolVlm
from tools.photographs import photograph

PICTURES = (
    "astronaut.png",
    "brick.png",
    "chelsea.png",
    "clock_motion.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "horse.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "moon.png",
    "motorcycle_left.png",
    "page.png",
    "retina.jpg",
)
QUESTION = "Describe this image in detail."
TOKENS = 140
"""The most in one answer."""


def ignore(*_: object) -> None:
    pass


@click.command()
@click.argument("precisions", nargs=-1, type=click.Choice(get_args(Precision)))
@click.option("--tiled", is_flag=True, help="Tile each picture, which takes ten times as long.")
@click.option("--model-dir", type=click.Path(exists=True, path_type=Path), help="In place of the hub.")
def main(precisions: tuple[Precision, ...], tiled: bool, model_dir: Path | None) -> None:
    options = replace(Settings.from_env().model_options(named=False), model_dir=model_dir)
    requests = [
        Request((Message("user", (Picture(photograph(name), MAX_SLICES if tiled else 1), QUESTION)),))
        for name in PICTURES
    ]
    probes = None
    print("| Precision | Tower | Decoder | Answer tokens | Mean KL | Same top token |\n" + "|---" * 6 + "|")
    for precision in ("fp32", *(precisions or ("auto", "int8-block"))):
        model = SmolVlm(replace(options, precision=precision))
        model.prepare(ignore)
        instance = model.instance()
        choice, parts = instance.prepare(ignore), instance.parts(ignore)
        assert choice.tower
        first = probes is None
        probes = probes or Probes(instance.planner, requests, TOKENS)
        run = (
            probes.encode(parts.tower(choice.tower)),
            parts.decoder(choice.decoder),
            parts.head(choice.decoder),
        )
        if first:
            probes.record(*run, ignore)
            continue
        found = probes.compare(*run, ignore)
        figures = f"{found.tokens} | {found.mean_kl:.4f} | {found.same_top_token:.1%}"
        print(f"| {precision} | {choice.tower} | {choice.decoder} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""How far each precision is from fp32 on SmolVLM's real weights: `python -m benchmarks.precision`.

Each is made to follow fp32's greedy answers, about pictures that `--precision auto` does not itself use.
"""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from flm_plugins.base import MAX_SLICES, Message, Picture, Precision, Request
from flm_plugins.base.runtime.tuning.probes import Probes
from flm_plugins.smolvlm import SmolVlm
from tools.photographs import photograph

from .machine import machine
from .workspace import model_dir_option, model_options, tiny_option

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
QUESTIONS = {"Describe this image in detail.": 140} | {
    f"{question} Answer yes or no.": 1
    for question in ("Is there an animal?", "Is it outdoors?", "Can you see writing?", "Is something red?")
}
"""With the most tokens in each answer."""


def ignore(*_: object) -> None:
    pass


@click.command(help=__doc__)
@click.argument("precisions", nargs=-1, type=click.Choice(get_args(Precision)))
@click.option("--tiled", is_flag=True, help="Tile each picture, which takes ten times as long.")
@model_dir_option
@tiny_option
def main(precisions: tuple[Precision, ...], tiled: bool, model_dir: Path | None, tiny: bool) -> None:
    options = model_options(SmolVlm.name, model_dir, tiny=tiny)
    names = PICTURES[:1] if tiny else PICTURES
    pictures = [Picture(photograph(name), MAX_SLICES if tiled else 1, enlarge=tiled) for name in names]
    requests = [
        Request((Message("user", (picture, question)),), min(tokens, 8) if tiny else tokens)
        for picture in pictures
        for question, tokens in QUESTIONS.items()
    ]
    probes = None
    print("| Precision | Answer tokens | Mean KL | Same top token | P(yes) moves by, mean and most |")
    print("|---" * 5 + "|")
    for precision in ("fp32", *(precisions or ("auto", "int8-block"))):
        model = SmolVlm(replace(options, precision=precision, device="cpu"))
        model.prepare(ignore)
        instance = model.instance()
        tower, decoder, head = instance.prepare().open()
        if probes is None:
            probes = Probes(instance.planner, requests)
            probes.record(probes.encode(tower), decoder, head, ignore)
            continue
        found = probes.compare(probes.encode(tower), decoder, head, ignore)
        figures = f"{found.tokens} | {found.mean_kl:.4f} | {found.same_top_token:.1%}"
        print(f"| {precision} | {figures} | {found.mean_yes_shift:.3f}, {found.largest_yes_shift:.3f} |")
    print(f"\nOn {machine()}.")


if __name__ == "__main__":
    main()

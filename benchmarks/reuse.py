"""What reusing key frames does to SmolVLM2's real answers: `python -m benchmarks.reuse`.

Each way of running is made to follow the greedy answers that fp32 gives on whole frames. One of them is no
reuse at all: it encodes whole frames that have the key frame's noise wherever nothing has changed. No clip
here had a part in choosing the layers that reuse.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw

from flm_plugins.base import Message, Picture, Request, Video
from flm_plugins.base.change import with_key_frames
from flm_plugins.base.runtime.engine.caches import ViewCache
from flm_plugins.base.runtime.graphs.quantisation.recipe import Recipe
from flm_plugins.base.runtime.storage.conversions import EXACT
from flm_plugins.base.runtime.tuning.probes import Agreement, Probes
from flm_plugins.base.runtime.tuning.reuse_proof import encode_composites
from flm_plugins.smolvlm import SmolVlm2

from .material import Frames, clip, recorded, sample
from .precision import ignore
from .workspace import model_dir_option, model_options, tiny_option

FRAMES = 4
INT8 = Recipe("int8")
FILMS = "../../opencv4/html/cup.mp4.gz", "../../opencv4/html/box.mp4.gz"
PLACES = "leuvenA.jpg", "building.jpg", "home.jpg", "stuff.jpg"
QUESTIONS = {"Describe this video in detail.": 40} | {
    f"{question} Answer yes or no.": 1
    for question in (
        "Is there a person?",
        "Is there a small figure in the last frame?",
        "Is there a dark figure?",
        "Does anyone appear?",
        "Does anything move?",
        "Does the scene stay the same?",
        "Does a light come on?",
        "Is a lamp lit in the last frame?",
        "Is it night?",
        "Is there a hand?",
        "Is there a cup?",
        "Is there a box?",
        "Is something red?",
    )
}
"""With the most tokens in each answer."""
GROUPS = {
    "hand": "Filmed by hand",
    "small": "A figure 12 pixels tall",
    "night": "A dim figure at night",
    "lamp": "A lamp coming on",
}
STAGED = {
    "small": {"light": 1, "noise": 2, "figure": (12, 20)},
    "night": {"light": 0.15, "noise": 6, "figure": (70, 42)},
    "lamp": {"light": 0.3, "noise": 4},
}
WAYS = "The key frame's noise alone", "Reuse alone", "`int8` alone", "Both"


def clips_of(group: str, tiny: bool) -> list[Frames]:
    """A tiny form has one clip."""
    if group in STAGED:
        return [_staged(place, **STAGED[group]) for place in PLACES[: 1 if tiny else None]]
    films, starts = (FILMS[:1], (0,)) if tiny else (FILMS, (0, 150))
    return [clip(FRAMES, name, start=start, step=5) for name in films for start in starts]


def _staged(place: str, light: float, noise: float, figure: tuple[int, int] | None = None) -> Frames:
    """A fixed camera. After its first frame, a figure of that height and grey crosses, or a lamp is lit."""
    scene = Image.open(sample(place)).convert("RGB").resize((398, 224)).point(lambda level: level * light)
    frames = [scene.copy() for _ in range(FRAMES)]
    for index, frame in enumerate(frames[1:]):
        draw, x = ImageDraw.Draw(frame), 110 + 80 * index
        if figure:
            unit, grey = figure[0] / 12, (figure[1],) * 3
            head, hips = (x, 130 + unit), (x, 130 + 7 * unit)
            draw.circle(head, unit, grey)
            for end in ((x - 2 * unit, 130 + 12 * unit), (x + 2 * unit, 130 + 12 * unit)):
                draw.line([hips, end], grey, round(unit))
            draw.line([(x, 130 + 2 * unit), hips], grey, round(3 * unit))
        else:
            draw.circle((250, 70), 6, (255, 235, 160))
    return recorded(np.array(frames), noise)


def _requests(frames: Frames) -> Iterator[Request]:
    pictures = (Picture(frame, time=float(second)) for second, frame in enumerate(frames))
    video = Video(tuple(with_key_frames(pictures)), len(frames))
    return (Request((Message("user", (video, text)),), tokens) for text, tokens in QUESTIONS.items())


@click.command()
@click.option(
    "--group", "groups", type=click.Choice(GROUPS), multiple=True, default=tuple(GROUPS), help="Repeatable."
)
@model_dir_option
@tiny_option
def main(groups: tuple[str, ...], model_dir: Path | None, tiny: bool) -> None:
    model = SmolVlm2(replace(model_options(SmolVlm2.name, model_dir, tiny=tiny), device="cpu"))
    model.prepare(ignore)
    conversions = model.instance().conversions(ignore)
    exact, rounded = ((conversions.decoder(each), conversions.head(each)) for each in (EXACT, INT8))

    def measured(probes: Probes) -> list[Agreement]:
        """One for each of the `WAYS`."""

        def views(recipe: Recipe, *, reuses: bool) -> ViewCache:
            return probes.encode(conversions.tower(recipe, reuses=reuses))

        probes.record(views(EXACT, reuses=False), *exact, ignore)
        return [
            probes.compare(encode_composites(conversions.tower(EXACT), probes.views), *exact, ignore),
            probes.compare(views(EXACT, reuses=True), *exact, ignore),
            probes.compare(views(INT8, reuses=False), *rounded, ignore),
            probes.compare(views(INT8, reuses=True), *rounded, ignore),
        ]

    print(
        "| Clips | Yes-or-no questions |",
        *(f"{way}: mean KL; P(yes) moves by, mean and most |" for way in WAYS),
    )
    print("|---" * (2 + len(WAYS)) + "|")
    found = []
    for group in groups:
        clips = clips_of(group, tiny)
        requests = [request for frames in clips for request in _requests(frames)]
        found.append(measured(Probes(model.instance().planner, requests)))
        _print_row(GROUPS[group], len(clips), found[-1:])
    _print_row("All", len(clips), found)


def _print_row(title: str, clips: int, found: list[list[Agreement]]) -> None:
    """Each group has that many clips, and an agreement for each way."""
    cells = [
        f"{np.mean([a.mean_kl for a in way]):.4f}; {np.mean([a.mean_yes_shift for a in way]):.3f}, "
        f"{max(a.largest_yes_shift for a in way):.3f} |"
        for way in zip(*found, strict=True)
    ]
    print(f"| {title} | {len(found) * clips * (len(QUESTIONS) - 1)} |", *cells, flush=True)


if __name__ == "__main__":
    main()

"""What reusing key frames does to SmolVLM2's real answers: `python -m benchmarks.reuse`.

Each way of running is made to follow the greedy answers that fp32 gives on whole frames. No clip here had a
part in choosing the test of change or the layers that reuse.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw

from flm_plugins.base import Message, Picture, Request, Video
from flm_plugins.base.change import with_key_frames
from flm_plugins.base.runtime.tuning.probes import Agreement, Probes
from flm_plugins.smolvlm import SmolVlm2

from .material import Frames, clip, recorded, sample
from .precision import ignore
from .workspace import model_dir_option, model_options, tiny_option

FRAMES = 4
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
WAYS = {"Reuse alone": ("fp32", True), "`int8` alone": ("int8", False), "Both": ("int8", True)}


def groups(tiny: bool) -> dict[str, list[Frames]]:
    """A tiny form has one clip in each."""
    films, starts, places = (FILMS[:1], (0,), PLACES[:1]) if tiny else (FILMS, (0, 150), PLACES)
    return {
        "Filmed by hand": [clip(FRAMES, name, start=start, step=5) for name in films for start in starts],
        "A figure 12 pixels tall": [_staged(place, light=1, noise=2, figure=(12, 20)) for place in places],
        "A dim figure at night": [_staged(place, light=0.15, noise=6, figure=(70, 42)) for place in places],
        "A lamp coming on": [_staged(place, light=0.3, noise=4) for place in places],
    }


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
@model_dir_option
@tiny_option
def main(model_dir: Path | None, tiny: bool) -> None:
    options = replace(model_options(SmolVlm2.name, model_dir, tiny=tiny), device="cpu")
    parts = {}
    for precision in ("fp32", "int8"):
        model = SmolVlm2(replace(options, precision=precision))
        model.prepare(ignore)
        parts[precision] = model.instance().prepare().open()

    def measured(probes: Probes, precision: str, reuses: bool) -> Agreement:
        tower, decoder, head = parts[precision]
        assert tower
        tower.reuses = reuses
        return probes.compare(probes.encode(tower), decoder, head, ignore)

    print(
        "| Clips | Yes-or-no questions |",
        *(f"{way}: mean KL; P(yes) moves by, mean and most |" for way in WAYS),
    )
    print("|---" * (2 + len(WAYS)) + "|")
    found = []
    for title, clips in groups(tiny).items():
        probes = Probes(model.instance().planner, [each for frames in clips for each in _requests(frames)])
        tower, decoder, head = parts["fp32"]
        assert tower
        tower.reuses = False
        probes.record(probes.encode(tower), decoder, head, ignore)
        found.append([measured(probes, *way) for way in WAYS.values()])
        _print_row(title, len(clips), found[-1:])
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

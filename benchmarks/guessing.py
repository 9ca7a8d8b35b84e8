"""What guessing gains on SmolVLM's real answers, in process: `python -m benchmarks.guessing`.

Each answer is generated with and without guesses, by turns, and must come out the same.
"""

import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
from PIL import Image

from flm_plugins.base import MAX_SLICES, Message, Picture, Request, Sampling, Token
from flm_plugins.base.runtime.engine.drafter import Drafter
from flm_plugins.smolvlm import SmolVlm
from tools.harness.schemas import REVIEW

from .machine import machine
from .material import sample
from .workspace import model_dir_option, model_options, tiny_option

SCENES = ("home.jpg", "messi5.jpg", "fruits.jpg", "building.jpg", "basketball1.png", "aero1.jpg")
TASKS = {
    "Describing a photograph": (SCENES, "Describe this image in detail.", None),
    "A short question": (SCENES, "Is anyone there, and what are they doing?", None),
    "The review schema": (SCENES, "Review this scene for a security log. Answer in JSON.", REVIEW),
    "Reading a page": (("imageTextN.png", "sudoku.png", "licenseplate_motion.jpg"), "Read the text.", None),
}


def answer(model: SmolVlm, request: Request) -> tuple[list[str], float]:
    """The tokens, and the seconds from the first to the last."""
    tokens = [(e.text, time.perf_counter()) for e in model.generate(request) if isinstance(e, Token)]
    return [text for text, _ in tokens], tokens[-1][1] - tokens[0][1]


@click.command(help=__doc__)
@model_dir_option
@tiny_option
def main(model_dir: Path | None, tiny: bool) -> None:
    model = SmolVlm(model_options(SmolVlm.name, model_dir, tiny=tiny))
    model.prepare(lambda *_: None)
    model.load()
    print("| Task | Tokens | Forced | Guessed | Guesses that were right | Tokens a second: without, with |")
    print("|---" * 6 + "|")
    for task, (names, question, schema) in TASKS.items():
        totals: Counter[str] = Counter()
        shown = names[:1] if tiny else names
        for seed, name in enumerate(shown):
            pixels = np.asarray(Image.open(sample(name)).convert("RGB"))
            message = Message("user", (Picture(pixels, 1 if names is SCENES else MAX_SLICES), question))
            request = Request((message,), 12 if tiny else 200, Sampling(seed=seed), json_schema=schema)
            with patch.object(Drafter, "draft", lambda *_: []):
                plain, without = answer(model, request)
            totals.subtract(model.status()["decoding"])
            tokens, seconds = answer(model, request)
            totals.update(model.status()["decoding"] | {"without": without, "with": seconds})
            assert tokens == plain, f"guessing changed the answer about {name}"
        count, guesses = totals["tokens"], totals["guessed"] + totals["guessed_wrongly"]
        shares = totals["forced"] / count, totals["guessed"] / count, totals["guessed"] / (guesses or 1)
        slow, fast = ((count - len(shown)) / totals[key] for key in ("without", "with"))
        cells = [
            task,
            str(count),
            *(f"{x:.0%}" for x in shares),
            f"{slow:.0f}, {fast:.0f} ({fast / slow:.2f}x)",
        ]
        print(f"| {' | '.join(cells)} |")
    print(f"\nOn {machine()}.")


if __name__ == "__main__":
    main()

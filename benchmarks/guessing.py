"""What guessing gains on SmolVLM's real answers, in process: `python -m benchmarks.guessing`.

Each answer is generated with and without guesses, by turns, and must come out the same.
"""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
from PIL import Image

from flm_core.settings import Settings
from flm_plugins.base import MAX_SLICES, Message, Picture, Request, Sampling, Token
from flm_plugins.base.runtime.engine.drafter import Drafter
from flm_plugins.smolvlm import SmolVlm
from tools.harness.schemas import REVIEW

from .material import sample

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
@click.option("--model-dir", type=click.Path(exists=True, path_type=Path), help="In place of the hub.")
def main(model_dir: Path | None) -> None:
    model = SmolVlm(replace(Settings.from_env().model_options(), model_dir=model_dir))
    model.prepare(lambda *_: None)
    model.load()
    print("| Task | Tokens | Forced | Guessed | Guesses that were right | Tokens a second: without, with |")
    print("|---" * 6 + "|")
    for task, (names, question, schema) in TASKS.items():
        totals: Counter[str] = Counter()
        for seed, name in enumerate(names):
            pixels = np.asarray(Image.open(sample(name)).convert("RGB"))
            message = Message("user", (Picture(pixels, 1 if names is SCENES else MAX_SLICES), question))
            request = Request((message,), 200, Sampling(seed=seed), json_schema=schema)
            with patch.object(Drafter, "draft", lambda *_: []):
                plain, without = answer(model, request)
            totals.subtract(model.status()["decoding"])
            tokens, seconds = answer(model, request)
            totals.update(model.status()["decoding"] | {"without": without, "with": seconds})
            assert tokens == plain, f"guessing changed the answer about {name}"
        count, guesses = totals["tokens"], totals["guessed"] + totals["guessed_wrongly"]
        shares = totals["forced"] / count, totals["guessed"] / count, totals["guessed"] / (guesses or 1)
        slow, fast = ((count - len(names)) / totals[key] for key in ("without", "with"))
        cells = [
            task,
            str(count),
            *(f"{x:.0%}" for x in shares),
            f"{slow:.0f}, {fast:.0f} ({fast / slow:.2f}x)",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

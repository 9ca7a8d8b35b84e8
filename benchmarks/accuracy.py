"""How often decisions are right on real weights, beside asking in words: `python -m benchmarks.accuracy`.

Every third picture of `questions.toml` served to choose the wording of decisions, and is left out here.
"""

import itertools
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import openai
from PIL import Image

from flm_core.client.content import png_part, text_part, user
from flm_plugins.smolvlm import SmolVlm, SmolVlm2
from tools.photographs import photograph

from .material import Frames, Json, sample
from .workspace import model_options, serve, tiny_option

OF_SCIKIT_IMAGE = "astronaut.png", "chelsea.png", "coins.png", "motorcycle_left.png"


@dataclass(frozen=True)
class Item:
    kind: str
    text: str
    options: list[str]
    right: str

    def as_decision(self) -> Json:
        if self.kind != "Choices":
            return {"type": "predicate", "instructions": self.text}
        return {"type": "choice", "instructions": self.text, "choices": [{"value": o} for o in self.options]}

    def in_words(self) -> str:
        """As a person might ask."""
        text = f"Is this true? {self.text}" if self.kind == "Statements" else self.text
        return f"{text} Answer {', '.join(self.options[:-1])} or {self.options[-1]}."

    def found_in(self, answer: str) -> str | None:
        """The option that an answer names first."""
        longest_first = sorted(map(re.escape, self.options), key=len, reverse=True)
        match = re.search(rf"\b({'|'.join(longest_first)})\b", answer.lower())
        return match[1] if match else None


def pictures(*, for_wording: bool = False) -> Iterator[tuple[Frames, list[Item]]]:
    table = tomllib.loads(Path(__file__).with_name("questions.toml").read_text(encoding="utf-8"))
    for index, (name, labels) in enumerate(table.items()):
        if (index % 3 == 0) == for_wording:
            items = [
                Item("Questions" if text.endswith("?") else "Statements", text, ["yes", "no"], right)
                for right in ("yes", "no")
                for text in labels[right]
            ]
            items += [Item("Choices", text, sorted(rest), rest[0]) for text, *rest in labels["choices"]]
            pixels = photograph(name) if name in OF_SCIKIT_IMAGE else Image.open(sample(name)).convert("RGB")
            yield np.asarray(pixels), items


def answers(
    client: openai.OpenAI, model: str, picture: Json, items: list[Item]
) -> dict[str, list[str | None]]:
    def said(item: Item, **sampling: float) -> str | None:
        messages = [user(picture, text_part(item.in_words()))]
        reply = client.chat.completions.create(model=model, messages=messages, max_tokens=16, **sampling)
        return item.found_in(reply.choices[0].message.content or "")

    questions = [item.as_decision() for item in items]
    decided = client.decisions.create(model=model, input=[user(picture)], questions=questions).answers
    return {
        "decisions": [
            a.choice if a.type == "choice" else "yes" if a.probability > 0.5 else "no" for a in decided
        ],
        "greedy words": [said(item, temperature=0) for item in items],
        "sampled words": [said(item, seed=seed) for seed, item in enumerate(items)],
    }


@click.command(help=__doc__)
@tiny_option
def main(tiny: bool) -> None:
    for model in SmolVlm.name, SmolVlm2.name:
        marks: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        with serve(model, model_options(model, None, tiny=tiny)) as server:
            client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
            for pixels, items in itertools.islice(pictures(), 1 if tiny else None):
                for way, found in answers(client, model, png_part(pixels), items).items():
                    for item, answer in zip(items, found, strict=True):
                        marks[item.kind][way].append(answer == item.right)
                        marks["All"][way].append(answer == item.right)
        for kind, ways in sorted(marks.items()):
            scores = ", ".join(f"{way} {sum(right)} of {len(right)}" for way, right in ways.items())
            click.echo(f"{model}, {kind}: {scores}")


if __name__ == "__main__":
    main()

"""What a scan finds in one file: from the answer for each of its samples to rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import click

from ..terminal import one_line
from .moments import Moment, Rule, Trigger
from .sources import Frame


@dataclass(frozen=True)
class Answered:
    """A picture, a frame or a stretch of video."""

    start: float
    end: float
    answer: Any
    frame: Frame
    """The one that got that answer."""
    still: bool
    """Whether the answer is an earlier one's."""


@dataclass
class Row:
    source: str
    start: float
    end: float
    question: str
    probability: float | None = None
    answer: Any = None
    thumbnail: bytes | None = None
    is_summary: bool = False


@dataclass
class Findings:
    source: str
    duration: float = 0.0
    """0 for a picture."""
    rows: list[Row] = field(default_factory=list)
    curves: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """For each yes-or-no question: the times at which it was asked, and the probabilities."""
    problem: str | None = None

    def warn(self, message: str) -> None:
        click.echo(one_line(f"{self.source}: {message}"), err=True)

    def moments(
        self, samples: Iterable[Answered], questions: Sequence[str], rule: Rule
    ) -> Iterator[tuple[str, Moment[Frame]]]:
        """Each with its question. It also fills `curves`."""
        triggers, end = {question: Trigger[Frame](rule) for question in questions}, 0.0
        for sample in samples:
            end = sample.end
            for question, answer in zip(questions, sample.answer, strict=True):
                probability = answer["probability"]
                if not self.duration:  # A picture has no time in which to confirm it.
                    if probability >= rule.threshold:
                        yield question, Moment(0, probability, sample.frame)
                    continue
                if not sample.still:
                    self.curves.setdefault(question, []).append((sample.start, probability))
                turn = triggers[question].update(sample.start, probability, sample.frame)
                if turn and turn[0] == "end":
                    yield question, turn[1]
        for question, trigger in triggers.items():
            if moment := trigger.finish(end):
                yield question, moment

    def chapters(self, stretches: Iterable[Row], summarise: Callable[[list[str]], str]) -> Iterator[Row]:
        """Each run of stretches with one description, and then a summary of them."""
        texts = []
        for text, alike in groupby(stretches, lambda row: row.answer):
            chapter, *rest = alike
            chapter.end = max(row.end for row in (chapter, *rest))
            texts.append(text)
            yield chapter
        if texts and self.duration:
            yield Row(self.source, 0, self.duration, "Summary", answer=summarise(texts), is_summary=True)

    def tell_shortcomings(self) -> None:
        if self.problem:
            self.warn(self.problem)
        for question, curve in self.curves.items():
            if all(row.question != question for row in self.rows):
                highest = max(probability for _, probability in curve)
                self.warn(f"no moment for {question!r}; its highest probability was {highest:.2f}.")

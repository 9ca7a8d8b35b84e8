"""Measurements, appended to a file as they come, so that a run that is cut short loses none."""

import json
import statistics
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import click

RATE = "tokens/s"
"""The one unit of which more is better."""


@dataclass(frozen=True)
class Sample:
    run: str
    row: str
    engine: str
    value: float
    unit: str
    prompt_tokens: int | None = None


@dataclass(frozen=True)
class Figure:
    """One engine's samples for one row, from the last run that took any."""

    samples: list[Sample]

    @property
    def values(self) -> list[float]:
        return sorted(sample.value for sample in self.samples)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def last(self) -> Sample:
        return self.samples[-1]

    def lead_over(self, other: "Figure") -> float:
        return self.median / other.median if self.last.unit == RATE else other.median / self.median


Figures = dict[str, dict[str, Figure]]
"""By row, then by engine."""


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = datetime.now(UTC).isoformat(timespec="seconds")

    def add(self, row: str, engine: str, value: float, unit: str, prompt_tokens: int | None = None) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps(asdict(Sample(self.run, row, engine, value, unit, prompt_tokens))), file=file)
        click.echo(f"{row}: {engine} {rounded(value)} {unit}", err=True)

    def figures(self) -> Figures:
        figures: Figures = {}
        for line in self.path.read_text(encoding="utf-8").splitlines():
            sample = Sample(**json.loads(line))
            row = figures.setdefault(sample.row, {})
            if sample.engine in row and row[sample.engine].last.run == sample.run:
                row[sample.engine].samples.append(sample)
            else:
                row[sample.engine] = Figure([sample])
        return figures

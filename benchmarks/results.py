"""Measurements, appended to a file as they come, so that a run that is cut short loses none."""

import copy
import json
import statistics
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import click

RATE = "tokens/s"
GAIN = "times"
MORE_IS_BETTER = RATE, GAIN


@dataclass(frozen=True)
class Sample:
    run: str
    row: str
    engine: str
    value: float
    unit: str
    prompt_tokens: int | None = None
    case: str = ""
    """The value of `--case` that measures the row."""
    setting: str = ""
    """The processor, and any flags that are not the defaults."""
    note: str = ""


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
        over, under = (self, other) if self.last.unit in MORE_IS_BETTER else (other, self)
        return over.median / under.median


Figures = dict[str, dict[str, Figure]]
"""By row, then by engine."""


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Results:
    def __init__(self, path: Path, setting: str = "") -> None:
        self.path, self.setting, self.case = path, setting, ""
        self.run = datetime.now(UTC).isoformat(timespec="seconds")

    def of(self, case: str) -> "Results":
        """The same results, with each new sample put down to that case."""
        results = copy.copy(self)
        results.case = case
        return results

    def add(
        self, row: str, engine: str, value: float, unit: str, prompt_tokens: int | None = None, note: str = ""
    ) -> None:
        sample = Sample(self.run, row, engine, value, unit, prompt_tokens, self.case, self.setting, note)
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps(asdict(sample)), file=file)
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

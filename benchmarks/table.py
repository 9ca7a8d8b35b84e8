"""Figures as a Markdown table."""

import re
from pathlib import Path

from .engines import ENGINES, Flm
from .engines.engine import THREADS
from .results import Figure, Figures, rounded


def table(figures: Figures) -> str:
    engines = [name for name in ENGINES if any(name in row for row in figures.values())]
    lines = [["Case", "Prompt tokens", *engines], ["---"] * (2 + len(engines))]
    for title, row in figures.items():
        counts = dict.fromkeys(row[name].last.prompt_tokens for name in engines if name in row)
        tokens = " / ".join(f"{count:,}" for count in counts if count)
        cells = [_cell(row[name], row.get(Flm.name)) if name in row else "" for name in engines]
        lines.append([title, tokens, *cells])
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)

    notes = [f"Medians, with the range and the number of repeats, on {THREADS} cores of {_processor()}."]
    if len(engines) > 1:
        notes.append(f"In bold: how many times better {Flm.name} did.")
    if "†" in text:
        notes.append("† marks a ratio between different runs.")
    settings = "".join(f"- {name}: {ENGINES[name].setting}\n" for name in engines if len(engines) > 1)
    return f"{text}\n{' '.join(notes)}\n\n{settings}".rstrip() + "\n"


def _cell(figure: Figure, ours: Figure | None) -> str:
    values = figure.values
    cell = f"{rounded(figure.median)} {figure.last.unit}"
    if len(values) > 1:
        cell += f" ({rounded(values[0])} to {rounded(values[-1])}, n={len(values)})"
    if ours and ours is not figure:
        cell += f" **{ours.lead_over(figure):.2f}x**" + "†" * (ours.last.run != figure.last.run)
    return cell


def _processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "an unnamed processor"

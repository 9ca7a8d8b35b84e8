"""Figures as a Markdown table."""

from .engines import ENGINES, Flm
from .results import Figure, Figures, rounded


def table(figures: Figures, command: str) -> str:
    """`command` is the one of `python -m benchmarks` that took the figures."""
    engines = [name for name in ENGINES if any(name in row for row in figures.values())]
    lines = [["Measured", "Case", "Prompt tokens", *engines], ["---"] * (3 + len(engines))]
    for title, row in figures.items():
        lasts = [row[name].last for name in engines if name in row]
        tokens = " / ".join(dict.fromkeys(f"{last.prompt_tokens:,}" for last in lasts if last.prompt_tokens))
        cells = [_cell(row[name], row.get(Flm.name)) if name in row else "" for name in engines]
        lines.append([title, next((f"`{last.case}`" for last in lasts if last.case), ""), tokens, *cells])
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)

    lasts = [figure.last for row in figures.values() for figure in row.values()]
    settings: dict[str, dict[str, None]] = {}
    for last in lasts:
        settings.setdefault(last.setting or "an unrecorded machine", {})[f"`{last.case or last.row}`"] = None
    where = "; and on ".join(
        f"{setting} for {', '.join(cases)}" if len(settings) > 1 else setting
        for setting, cases in settings.items()
    )
    notes = [
        f"Medians, with the range and the number of repeats, on {where}.",
        f"A row's command is `python -m benchmarks {command} --case CASE`.",
    ]
    if len(engines) > 1:
        notes.append(f"In bold: how many times better {Flm.name} did.")
    if "†" in text:
        notes.append("† marks a ratio between different runs.")
    items = [f"{name}: {ENGINES[name].setting}" for name in engines if len(engines) > 1]
    noted: dict[tuple[str, str], dict[str, None]] = {}
    for last in (last for last in lasts if last.note):
        noted.setdefault((last.engine, last.note), {})[f"`{last.case}`"] = None
    items += [f"{engine} in {', '.join(cases)}: {note}" for (engine, note), cases in noted.items()]
    return "\n".join([text, " ".join(notes), "", *(f"- {item}" for item in items)]).rstrip() + "\n"


def _cell(figure: Figure, ours: Figure | None) -> str:
    values = figure.values
    cell = f"{rounded(figure.median)} {figure.last.unit}"
    if len(values) > 1:
        cell += f" ({rounded(values[0])} to {rounded(values[-1])}, n={len(values)})"
    if ours and ours is not figure and ours.median and figure.median:
        cell += f" **{ours.lead_over(figure):.2f}x**" + "†" * (ours.last.run != figure.last.run)
    return cell

"""Figures as an SVG chart: a group of bars for each row that several engines ran, each on its own scale."""

from html import escape

from .engines import ENGINES
from .results import MORE_IS_BETTER, Figure, Figures, rounded

COLOURS = dict(zip(ENGINES, ("#0b6bcb", "#7db4ea", "#6e7781", "#8a94a0", "#a9b1ba", "#c5cbd2"), strict=True))
WIDTH, LABELS, LONGEST, LINE = 780, 140, 500, 20


def chart(figures: Figures) -> str:
    shapes, y = [], 0
    for title, row in figures.items():
        largest = max(figure.values[-1] for figure in row.values())
        if len(row) < 2 or not largest:
            continue
        y += LINE * 3 // 2
        better = "more" if next(iter(row.values())).last.unit in MORE_IS_BETTER else "less"
        note = f'<tspan font-weight="normal" fill="#59636e"> ({better} is better)</tspan>'
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(title)}{note}</text>')
        for name in (name for name in ENGINES if name in row):
            y += LINE
            shapes += _bar(row[name], y, LONGEST / largest)
    size = f'width="{WIDTH}" height="{y + LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    title = "<title>Medians by engine, with lines for the range of the repeats</title>"
    return "\n".join([opening, title, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


def _bar(figure: Figure, y: int, scale: float) -> list[str]:
    name, length = figure.last.engine, figure.median * scale
    low, high = (LABELS + value * scale for value in (figure.values[0], figure.values[-1]))
    return [
        f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
        f'<rect x="{LABELS}" y="{y - 12}" width="{length:.0f}" height="15" fill="{COLOURS[name]}"/>',
        f'<path d="M{low:.0f} {y - 4.5}H{high:.0f}" stroke="black"/>',
        f'<text x="{high + 6:.0f}" y="{y}">{rounded(figure.median)} {escape(figure.last.unit)}</text>',
    ]

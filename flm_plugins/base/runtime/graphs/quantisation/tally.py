"""Sums that a graph keeps about its sites. They are `state.*` inputs, so they carry from run to run."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Graph, Value

PREFIX = "state.tally."


def tally(g: Graph, site: str, amount: Value, shape: tuple[int, int]) -> None:
    names = (f"{PREFIX}{number}.{site}" for number in count())
    name = next(name for name in names if not g.has_input(name))
    g.output(f"{name}.next", g.op("Add", g.input(name, shape), amount))


def tallies(states: Mapping[str, Floats]) -> dict[str, list[Floats]]:
    """By site, in the graph's order."""
    found = defaultdict(list)
    for name, sums in states.items():
        if name.startswith(PREFIX):
            found[name.removeprefix(PREFIX).partition(".")[2]].append(sums)
    return found

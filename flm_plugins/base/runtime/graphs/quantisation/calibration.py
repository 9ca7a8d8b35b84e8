"""What each site is fed on real requests, and how its product makes use of knowing it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Graph, Value
from ..scheme import Scheme, unit
from ..weights import Dense, Norm
from .recipe import site_of

TALLY = "state.tally."
"""Sums that a graph keeps about its sites are `state.*` inputs, so they carry from run to run."""


def tally(g: Graph, site: str, amount: Value, shape: tuple[int, int]) -> None:
    names = (f"{TALLY}{number}.{site}" for number in count())
    name = next(name for name in names if not g.has_input(name))
    g.output(f"{name}.next", g.op("Add", g.input(name, shape), amount))


def tallies(states: Mapping[str, Floats]) -> dict[str, list[Floats]]:
    """By site, in the graph's order."""
    found = defaultdict(list)
    for name, sums in states.items():
        if name.startswith(TALLY):
            found[name.removeprefix(TALLY).partition(".")[2]].append(sums)
    return found


Calibration = dict[str, Floats]
"""By site, (2, inputs): each channel's mean and variance. After a norm, that is before its gain."""

_LARGEST_OUTPUT = 16
"""Times the median, in variance."""
_TINY = np.float32(1e-30)


class Observed(Scheme):
    """fp32, with a tally of each site's input."""

    def read(self, stream: Value, norm: Norm, *layers: Dense) -> list[Value]:
        self._observe(self.norm(stream, unit(norm)), layers)
        x = self.norm(stream, norm)
        return [self.exact(x, layer) for layer in layers]

    def dense(self, x: Value, layer: Dense) -> Value:
        self._observe(x, [layer])
        return self.exact(x, layer)

    def _observe(self, x: Value, layers: Sequence[Dense]) -> None:
        """A row weighs less the longer it is, as its scale will have it."""
        g, width = self.graph, layers[0].inputs
        x = g.reshape(x, -1, width)
        squares = g.op("Mul", x, x)
        weights = g.op(
            "Reciprocal", g.op("Add", g.op("ReduceSum", squares, np.array([1])), np.float32(1e-12))
        )
        weights = g.reshape(weights, 1, -1)
        total = g.op("Expand", g.op("ReduceSum", weights), np.array([1, width]))
        moments = g.op("Concat", total, *(g.op("MatMul", weights, power) for power in (x, squares)), axis=0)
        tally(g, site_of(layers), moments, (3, width))


def summarise(states: Mapping[str, Floats]) -> Calibration:
    """From the `state.*` of `Observed` graphs. Sites that share a name get nothing, and go unbalanced."""
    calibration = {}
    for site, (sums, *others) in tallies(states).items():
        if not others:
            mean, square = sums[1:] / sums[0]
            calibration[site] = np.stack([mean, (square - mean**2).clip(0)])
    return calibration


def balance(
    layers: Sequence[Dense], calibration: Calibration, *, floor: float, centre: bool
) -> tuple[Floats, Floats, list[Dense]]:
    """A gain and a shift for the layers' input, and layers that undo both, with less to lose by rounding.

    Each channel is scaled so that it and the weights that read it are equally large, as in SmoothQuant.
    A channel that was quiet here may not be on other requests, so each is taken to add more to the output
    than it did, by `floor` times the average.
    """
    zeros = np.zeros(layers[0].inputs, np.float32)
    mean, variance = calibration.get(site_of(layers), (zeros, zeros + 1))
    if not centre:
        mean, variance = zeros, variance + mean**2
    outputs = [np.einsum("ij,ij,j->i", layer.weight, layer.weight, variance).clip(_TINY) for layer in layers]
    # Each output has a scale of its own, so a few huge ones must not decide for the rest.
    largest = _LARGEST_OUTPUT * np.median(np.concatenate(outputs))
    energy = np.zeros_like(variance)
    for layer, sizes in zip(layers, outputs, strict=True):
        energy += np.einsum("ij,ij,i->j", layer.weight, layer.weight, np.minimum(sizes, largest) / sizes)
    added = energy * variance
    gain = np.sqrt(energy.clip(_TINY) / np.sqrt((added + floor * added.mean()).clip(_TINY)))
    undo = Norm(1 / gain, mean if centre else None, 0)
    return gain, -mean * gain, [layer.after(undo) for layer in layers]

"""Graphs that compute in fp32, and on the side tally what rounding would do to each site's output.

Every site is fed its exact input, so none is blamed for another's errors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flm_plugins.base.runtime.checkpoint import Floats

from ..graph import Value
from ..scheme import Qkv
from ..weights import Dense
from .calibration import tallies, tally
from .quantised import Quantised
from .quantised_tower import QuantisedTower
from .recipe import LADDER, site_of

_TINY = np.float32(1e-20)


@dataclass(frozen=True)
class Finding:
    work: float
    """Multiplications."""
    errors: dict[str, float]
    """By scheme: an output channel's squared error over its own square, averaged over the channels."""


class Audit(Quantised):
    ladder: Sequence[str] = LADDER

    def linear(self, x: Value, layers: Sequence[Dense], *, rotated: bool = False) -> list[Value]:
        results = [self.products(scheme, x, layers, rotated=rotated) for scheme in self.ladder]
        for layer, *outputs in zip(layers, *results, strict=True):
            self._compare(site_of(layers), outputs, layer.outputs, layer.weight.size)
        return results[-1]

    def _compare(self, site: str, outputs: Sequence[Value], width: int, work: int) -> None:
        """Tally each channel's squares: of each scheme's error, and last of the exact output.

        Every row counts alike, or the few huge ones that draw attention would decide alone. Each adds
        `work`, its number of multiplications, to the tally's total, which thus tells the site's cost too.
        """
        g = self.graph
        *rounded, exact = (g.reshape(y, 1, -1, width) for y in outputs)
        rows = g.op("Concat", *(g.op("Sub", y, exact) for y in rounded), exact, axis=0)
        squares = g.op("Mul", rows, rows)
        lengths = g.op("Add", g.op("ReduceSum", squares, np.array([0, 2])), _TINY)
        shares = g.op("ReduceSum", g.op("Div", squares, lengths), np.array([1]), keepdims=0)
        tally(g, site, g.op("Mul", shares, np.float32(work)), (len(outputs), width))


class TowerAudit(Audit, QuantisedTower):
    ladder = ("int8", "fp32")
    """For many rows at once, `int8-block` saves too little of fp32's time to be a step."""

    def attention(self, site: str, qkv: Qkv, heads: int) -> Value:
        outputs = [self.attention_in(scheme, qkv, heads) for scheme in self.ladder]
        # Two products, over about as many rows as the stream is wide.
        self._compare(site, outputs, self.width, 2 * self.width**2)
        return outputs[-1]


def findings(states: Mapping[str, Floats]) -> dict[str, Finding]:
    """By site, from an audit's `state.*` after some runs."""
    found = {}
    for site, sums in tallies(states).items():
        *squared_errors, exact = columns = np.concatenate(sums, axis=1)
        # An error as large as the output has lost all that there is to lose. `fmin` counts NaN as that too.
        errors = (float(np.fmin(error / (exact + _TINY), 1).mean()) for error in squared_errors)
        found[site] = Finding(
            float(np.nansum(columns)), dict(zip(LADDER, errors, strict=False)) | {"fp32": 0.0}
        )
    return found

"""Choosing a scheme for the tower and for the decoder, by measuring on this machine with these weights."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import onnxruntime

from .. import ModelError, Precision
from .checkpoint import Floats
from .cpu import cpu_features
from .decoder import Decoder
from .graphs import SCHEMES
from .head import Head
from .parts import Parts
from .planner import Planner
from .probes import Agreement, Probes, built_in_requests
from .store import remembered

BOUND = 0.02
"""The most that the mean KL divergence from fp32 may be."""
_TOWER_SHARE = 0.75
"""The tower may use this much of the bound, so that it does not push the decoder to fp32."""
_REFERENCE = "fp32"


@dataclass(frozen=True)
class Choice:
    tower: str | None
    decoder: str
    agreement: Agreement | None = None
    """None if the schemes were named, and not measured."""
    rejected: tuple[str, ...] = ()

    @property
    def within_bound(self) -> bool:
        return self.agreement is not None and self.agreement.mean_kl <= BOUND

    def graphs(self) -> list[tuple[str, str]]:
        decoder = [("decoder", self.decoder), ("head", self.decoder)]
        return [("tower", self.tower), *decoder] if self.tower else decoder

    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {part: scheme for part, scheme in self.graphs() if part != "head"}
        if self.agreement:
            facts["mean_kl"] = abs(round(self.agreement.mean_kl, 5))
            facts["bound"] = BOUND
            facts["same_top_token"] = round(self.agreement.same_top_token, 3)
            facts["tokens_compared"] = self.agreement.tokens
        if self.rejected:
            facts["rejected"] = "; ".join(self.rejected)
        return facts


def choose(parts: Parts, planner: Callable[[], Planner], wanted: Precision, *, again: bool = False) -> Choice:
    """The named scheme, or else the verdict for this machine, which is measured once and stored.

    `again` measures in either case, and replaces the stored verdict.
    """
    if wanted == "auto":
        path = parts.folder / f"verdict-{verdict_key()}" / "verdict.json"
        return remembered(path, Choice, lambda: _measure(parts, planner(), list(SCHEMES)), again=again)
    if again:
        return _measure(parts, planner(), [wanted])
    return Choice(wanted if parts.architecture.vision else None, wanted)


def _measure(parts: Parts, planner: Planner, schemes: Sequence[str]) -> Choice:
    """Try each scheme until one is within the bound, and keep no graph that only the search needed."""
    with parts.measuring() as kept:
        choice = _search(parts, planner, schemes)
        if choice.decoder == _REFERENCE and not choice.within_bound:
            raise ModelError(
                f"{parts.checkpoint.folder} has damaged weights: even fp32 gives no finite results."
            )
        kept.update(choice.graphs())
    return choice


def verdict_key(*more: object) -> str:
    """Changes with what a measurement on this machine depends on."""
    machine = cpu_features(), onnxruntime.__version__, BOUND, *more
    return hashlib.sha256(repr(machine).encode()).hexdigest()[:12]


def ticker(parts: Parts, probes: Probes, label: str) -> Callable[[], None]:
    done = count(1)
    return lambda: parts.report(label, next(done), len(probes))


def record_reference(parts: Parts, probes: Probes) -> tuple[list[Floats], tuple[Decoder, Head]]:
    """Have the probes follow the fp32 model. Return its embeddings, decoder and head."""
    views = probes.encode(parts.tower(_REFERENCE))
    reference = parts.decoder(_REFERENCE), parts.head(_REFERENCE)
    probes.record(views, *reference, ticker(parts, probes, f"Answering in {_REFERENCE}"))
    return views, reference


def _search(parts: Parts, planner: Planner, schemes: Sequence[str]) -> Choice:
    """At most one fp32 part is in memory at a time."""
    sees = parts.architecture.vision is not None
    probes = Probes(planner, built_in_requests(pictures=sees))
    rejected = []

    def accept(name: str, agreement: Agreement, bound: float) -> bool:
        if not (good := agreement.mean_kl <= bound):  # NaN fails too.
            rejected.append(f"{name} (mean KL {agreement.mean_kl:.3g})")
        return good

    views, reference = record_reference(parts, probes)
    exact_views, tower = views, None
    for tower in schemes if sees else ():
        views = exact_views if tower == _REFERENCE else probes.encode(parts.tower(tower))
        if tower == schemes[-1]:
            break
        agreement = probes.compare(views, *reference, ticker(parts, probes, f"Measuring the {tower} tower"))
        if accept(f"{tower} tower", agreement, BOUND * _TOWER_SHARE):
            break
    del reference
    for decoder in schemes:
        tick = ticker(parts, probes, f"Measuring the {decoder} decoder")
        agreement = probes.compare(views, parts.decoder(decoder), parts.head(decoder), tick)
        if decoder == schemes[-1] or accept(f"{decoder} decoder", agreement, BOUND):
            break
    return Choice(tower, decoder, agreement, tuple(rejected))

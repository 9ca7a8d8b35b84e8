"""Whether a device may be used: its agreement with fp32 and its speed, measured here on these weights."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from flm_plugins.base import ModelError

from ..architecture import text_positions
from ..devices.accelerator import Accelerator
from ..engine.batch import open_state
from ..engine.caches import ViewCache
from ..engine.decoder import Decoder
from ..engine.prompt import Planner
from ..engine.tower import Tower
from .choice import BOUND, Choice
from .precision import record_reference
from .probes import Agreement, Probes
from .scenes import built_in_requests, stills

T = TypeVar("T")

_TIMED_TOKENS = 16
_SAMPLED_ROWS = 48
_SAMPLED_VALUES = 2048
_DRIFT = 0.01
"""How far a device's sample may move, against its own length: ten times half precision's rounding."""


@dataclass(frozen=True)
class Trial:
    agreement: Agreement | None = None
    """Of the whole model as it would be served."""
    seconds: dict[str, tuple[float, float]] | None = None
    """For each part that moves, what a probe takes on the device and on the CPU."""
    failure: str | None = None
    detail: str = ""
    """The provider's own words, which may name files: for the operator, and not for `/health`."""
    samples: dict[str, list[float]] | None = None
    """For each part that moves, some of what it computed on the device."""

    def spot_check(self, tower: Tower | None, decoder: Decoder | None) -> None:
        """Drivers change. Raise `ModelError` unless the device's parts compute what they did in the trial."""
        found = _sample(tower, decoder)
        for part, then in (self.samples or {}).items():
            if not np.linalg.norm(np.subtract(found[part], then)) <= _DRIFT * np.linalg.norm(then):  # Or NaN.
                raise ModelError(f"The {part} no longer gives the results that it gave in its trial.")

    @property
    def objection(self) -> str | None:
        """Why the device must not be used."""
        if self.agreement and self.agreement.mean_kl > BOUND:
            return (
                f"it strays from fp32 by a mean KL of {self.agreement.mean_kl:.3g}, and the bound is {BOUND}"
            )
        return self.failure

    @property
    def speedup(self) -> float:
        device, cpu = map(sum, zip(*(self.seconds or {}).values(), strict=True))
        return float(cpu / device)

    def facts(self) -> dict[str, object]:
        if not self.seconds:
            return {}
        units = {"tower": "a view", "decoder": "a short answer"}
        return {"speed_against_cpu": float(f"{self.speedup:.3g}")} | {
            f"{part}_seconds": f"{device:.3g} for {units[part]}; the CPU takes {cpu:.3g}"
            for part, (device, cpu) in self.seconds.items()
        }


def raise_if_the_hosts(error: Exception) -> None:
    """A full disk says nothing of the device, and must not be remembered against it."""
    if isinstance(error.__cause__ or error, OSError | MemoryError):
        raise error


def run_trial(accelerator: Accelerator, planner: Planner, choice: Choice) -> Trial:
    """`choice` is how the model would run on the CPU."""
    if not accelerator.recipes:
        return Trial(failure="it runs vision towers only, and this model has none")
    with accelerator.conversions.measuring() as kept:
        kept.append(choice.recipes)
        try:
            trial = _measure(accelerator, planner, choice)
        except Exception as error:  # ONNX Runtime's errors have no closer base class.
            raise_if_the_hosts(error)
            trial = Trial(failure="it did not run the model", detail=str(error))
        if not trial.objection:
            kept.append(accelerator.graphs())
    return trial


def _measure(accelerator: Accelerator, planner: Planner, choice: Choice) -> Trial:
    conversions = accelerator.conversions
    # The device goes first, so that its refusal comes before the slow reference.
    tower, decoder = accelerator.tower(), accelerator.decoder()
    requests = built_in_requests(pictures=tower is not None)
    probes = Probes(planner, requests)
    record_reference(conversions, probes)
    head, seconds = conversions.head(choice.recipes["head"]), {}

    def timed(work: Callable[[], T]) -> tuple[T, float]:
        if not accelerator.target.emulated:  # Too slow to run twice, and its speed decides nothing.
            work()  # First runs allocate memory and compile shaders.
        began = time.perf_counter()
        return work(), time.perf_counter() - began

    def answering(decoder: Decoder, views: ViewCache) -> float:
        short = [replace(request, max_tokens=_TIMED_TOKENS) for request in requests if request.max_tokens > 1]
        answers = Probes(planner, short)
        return timed(lambda: answers.record(views, decoder, head, lambda *_: None))[1] / len(short)

    views, on_device = timed(lambda: probes.encode(tower))
    if tower:
        on_cpu = timed(partial(probes.encode, conversions.tower(choice.recipes["tower"])))[1]
        seconds["tower"] = on_device / views.misses, on_cpu / views.misses
    cpu_decoder = conversions.decoder(choice.recipes["decoder"])
    if decoder:
        seconds["decoder"] = answering(decoder, views), answering(cpu_decoder, views)
    tick = partial(conversions.report, f"Measuring {accelerator.target}")
    agreement = probes.compare(views, decoder or cpu_decoder, head, tick)
    if not math.isfinite(agreement.mean_kl):
        return Trial(None, seconds, "its results are not finite: its number format has probably overflowed")
    return Trial(agreement, seconds, samples=_sample(tower, decoder))


def _sample(tower: Tower | None, decoder: Decoder | None) -> dict[str, list[float]]:
    """Evenly spaced values: of one view, and of a few tokens read at once and one more after them."""
    outputs = {}
    if tower:
        (outputs["tower"],) = tower.encode(tower.vision.cut(stills()[0])[:1])
    if decoder:
        rows, positions = decoder.embed(range(_SAMPLED_ROWS)), text_positions(_SAMPLED_ROWS)
        state = open_state(decoder, _SAMPLED_ROWS)
        state.feed(rows[:-1], positions[:-1])
        outputs["decoder"] = state.feed(rows[-1:], positions[-1:])
    return {part: x.ravel()[:: x.size // _SAMPLED_VALUES + 1].tolist() for part, x in outputs.items()}

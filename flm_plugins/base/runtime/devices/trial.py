"""Whether a device may be used: its agreement with fp32 and its speed, measured here on these weights."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ..checkpoint import Floats
from ..decoder import Decoder
from ..parts import Parts
from ..planner import Planner
from ..precision import BOUND, Choice, record_reference, ticker, verdict_key
from ..probes import Agreement, Probes, built_in_requests
from ..store import delete, remembered
from .accelerator import Accelerator

T = TypeVar("T")

_TIMED_TOKENS = 16


@dataclass(frozen=True)
class Trial:
    agreement: Agreement | None = None
    """Of the whole model as it would be served."""
    seconds: dict[str, tuple[float, float]] | None = None
    """For each part that moves, what a probe takes on the device and on the CPU."""
    failure: str | None = None
    detail: str = ""
    """The provider's own words, which may name files: for the operator, and not for `/health`."""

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


def stored_trial(
    parts: Parts, planner: Callable[[], Planner], choice: Choice, accelerator: Accelerator, *, retry: bool
) -> Trial:
    """The trial for this machine, which is run once. With `retry`, a bad one is run again."""
    key = verdict_key(accelerator.target.key(), choice.graphs())
    path = parts.folder / f"trial-{key}" / "trial.json"

    def run() -> Trial:
        nonlocal retry
        retry = False
        return _run(parts, planner(), choice, accelerator)

    trial = remembered(path, Trial, run)
    return remembered(path, Trial, run, again=True) if retry and trial.objection else trial


def forget_trials(parts: Parts) -> None:
    delete(path.parent for path in parts.folder.glob("trial-*/trial.json"))


def _run(parts: Parts, planner: Planner, choice: Choice, accelerator: Accelerator) -> Trial:
    """`choice` is how the model would run on the CPU."""
    with parts.measuring() as kept:
        kept.update(choice.graphs())
        try:
            trial = _measure(parts, planner, choice, accelerator)
        except Exception as error:  # ONNX Runtime's errors have no closer base class.
            if isinstance(error.__cause__ or error, OSError | MemoryError):
                raise  # A full disk says nothing of the device, and must not be remembered against it.
            trial = Trial(failure="it did not run the model", detail=str(error))
        if not trial.objection:
            kept.update(accelerator.graphs())
    return trial


def _measure(parts: Parts, planner: Planner, choice: Choice, accelerator: Accelerator) -> Trial:
    # The device goes first, so that its refusal comes before the slow reference.
    tower, decoder = accelerator.tower(), accelerator.decoder()
    requests = built_in_requests(pictures=tower is not None)
    probes = Probes(planner, requests)
    record_reference(parts, probes)
    head, seconds = parts.head(choice.decoder), {}

    def timed(work: Callable[[], T]) -> tuple[T, float]:
        if not accelerator.target.emulated:  # Too slow to run twice, and its speed decides nothing.
            work()  # First runs allocate memory and compile shaders.
        began = time.perf_counter()
        return work(), (time.perf_counter() - began) / len(probes)

    def answering(decoder: Decoder, views: list[Floats]) -> float:
        """Token by token, as in serving."""
        short = Probes(planner, requests, _TIMED_TOKENS)
        return timed(lambda: short.record(views, decoder, head, lambda: None))[1]

    views: list[Floats] = []
    if choice.tower:
        views, on_device = timed(lambda: probes.encode(tower))
        cpu_tower = parts.tower(choice.tower)
        seconds["tower"] = on_device, timed(lambda: probes.encode(cpu_tower))[1]
    cpu_decoder = parts.decoder(choice.decoder)
    if decoder:
        seconds["decoder"] = answering(decoder, views), answering(cpu_decoder, views)
    tick = ticker(parts, probes, f"Measuring {accelerator.target}")
    agreement = probes.compare(views, decoder or cpu_decoder, head, tick)
    if not math.isfinite(agreement.mean_kl):
        return Trial(None, seconds, "its results are not finite: its number format has probably overflowed")
    return Trial(agreement, seconds)

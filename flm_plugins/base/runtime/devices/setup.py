"""Where each part of a model runs, and in which scheme."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from ... import Check, ModelError
from ..decoder import Decoder
from ..head import Head
from ..parts import Parts
from ..planner import Planner
from ..tower import Tower
from ..tuning.choice import Choice, Recipes
from .accelerator import Accelerator
from .providers import CPU
from .targets import Wish
from .trial import Trial, forget_trial, raise_if_the_hosts, refused, stored_trial

log = logging.getLogger(__name__)


class DeviceChanged(Exception):
    """Since its trial."""


@dataclass(frozen=True)
class Setup:
    parts: Parts
    choice: Choice
    """For what stays on the CPU."""
    accelerator: Accelerator | None = None
    trial: Trial | None = None
    passed_over: tuple[str, ...] = ()
    """Why `auto` left each accelerator that it found."""

    def prepare(self) -> None:
        for part, recipe in self.choice.recipes.items():
            if part not in self._moved:
                self.parts.convert(part, recipe)
        if self.accelerator:
            self.accelerator.prepare()

    def open(self, *, spot_check: bool = False) -> tuple[Tower | None, Decoder, Head]:
        """With `spot_check`, a device that fails it loses its verdict, and `DeviceChanged` is raised."""
        parts, recipes = self.parts, self.choice.recipes
        tower, decoder = self._open_device(spot_check=spot_check)
        if not tower and "tower" in recipes:
            tower = parts.tower(recipes["tower"])
        return tower, decoder or parts.decoder(recipes["decoder"]), parts.head(recipes["head"])

    def excuse_refusal(self) -> None:
        """A device that once passed and now would not run may only be busy, so the next start asks again."""
        assert self.accelerator
        trial = self.parts, self.choice, self.accelerator
        if refused(*trial):
            forget_trial(*trial)

    def precision(self) -> dict[str, object]:
        if not self.trial:
            return self.choice.facts()
        return replace(
            self.choice, recipes=self.choice.recipes | self._moved, agreement=self.trial.agreement
        ).facts()

    def device(self) -> dict[str, object]:
        """What was measured of accelerators, if there are any."""
        facts = self.trial.facts() if self.trial else {}
        return facts | {"passed_over": "; ".join(self.passed_over)} if self.passed_over else facts

    def placement(self) -> dict[str, dict[str, object]]:
        """Once the parts are open. A session on the CPU has no other provider, so it needs no count."""
        placed = self.accelerator.placement if self.accelerator else {}
        return {part: placed.get(part, {"kind": "cpu", "provider": CPU}) for part in self.choice.recipes}

    def check(self) -> Check:
        """Right after the trial, which has opened the parts that move."""
        facts = self.precision() | self.device()
        for part, where in self.accelerator.placement.items() if self.accelerator else ():
            facts[f"{part}_placement"] = ", ".join(f"{key} {value}" for key, value in where.items())
        passed = self.accelerator is not None or self.choice.within_bound
        return Check(passed, {key: str(value) for key, value in facts.items()})

    def _open_device(self, *, spot_check: bool) -> tuple[Tower | None, Decoder | None]:
        if not (accelerator := self.accelerator) or not self.trial:
            return None, None
        if accelerator.target.emulated:
            log.warning("Running on %s, which is software on the CPU, for tests", accelerator.target)
        if not spot_check:
            return accelerator.tower(), accelerator.decoder()
        try:
            tower, decoder = accelerator.tower(), accelerator.decoder()
            self.trial.spot_check(tower, decoder)
        except Exception as error:  # ONNX Runtime's errors have no closer base class.
            raise_if_the_hosts(error)
            log.warning("Measuring %s again: its driver may have changed. %s", accelerator.target, error)
            accelerator.forget_compiled()
            forget_trial(self.parts, self.choice, accelerator)
            raise DeviceChanged from error
        return tower, decoder

    @property
    def _moved(self) -> Recipes:
        return self.accelerator.recipes if self.accelerator else {}


def settle(parts: Parts, planner: Callable[[], Planner], choice: Choice, wish: Wish) -> Setup:
    """The required device, or `ModelError`; else the fastest that passes its trial, or the CPU."""
    best, to_beat, passed_over = Setup(parts, choice), 0.0 if wish.required else 1.0, []
    for target in wish.targets:
        accelerator = Accelerator(parts, target)
        if accelerator.recipes:
            trial = stored_trial(parts, planner, choice, accelerator, retry=wish.required)
        else:
            trial = Trial(failure="it runs vision towers only, and this model has none")
        if trial.objection:
            why = f"{target}: {trial.objection}"
            explained = f"Cannot use {why}. {trial.detail}".rstrip()
            if wish.required:
                raise ModelError(explained)
            if trial.detail:
                log.warning("%s\n`flm check` tries it again.", explained)
            passed_over.append(why)
        elif trial.speedup <= to_beat:
            passed_over.append(f"{target}: only {trial.speedup:.2g} times as fast as the CPU")
        else:
            best, to_beat = Setup(parts, choice, accelerator, trial), trial.speedup
    return replace(best, passed_over=tuple(passed_over))

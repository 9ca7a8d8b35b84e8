"""Preparing a model. It ends in one stored `RunPlan`, which says how the model runs on this machine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from flm_plugins.base import Check, ModelError, Options

from ..devices.accelerator import Accelerator
from ..devices.padded_tower import PaddedTower
from ..devices.providers import CPU
from ..devices.targets import Candidates, candidate_devices
from ..engine.decoder import Decoder, Head
from ..engine.prompt import Planner
from ..engine.tower import Tower
from ..engine.tower_switch import TowerSwitch
from ..storage.conversions import EXACT, Conversions
from ..storage.folders import cached_json, delete
from . import precision
from .choice import Choice, Recipes, ReuseProof
from .invariance import is_batch_invariant
from .modes import ModeTowers
from .plan_path import plan_path
from .trial import Trial, raise_if_the_hosts, run_trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunPlan:
    choice: Choice
    """For what stays on the CPU."""
    batching: bool
    """Whether sequences may share a pass."""
    trials: dict[str, Trial] = field(default_factory=dict)
    """Of each accelerator that was a candidate."""
    device: str | None = None
    """The one that is used."""


class PreparedModel:
    """A plan with everything that it needs on disk, and its parts on a device opened."""

    def __init__(
        self, conversions: Conversions, plan: RunPlan, candidates: Candidates, options: Options
    ) -> None:
        if options.reuse == "on":
            plan = replace(plan, choice=plan.choice.with_full_reuse())
        self.conversions, self.plan, self._reuse = conversions, plan, options.reuse
        self.modes = ModeTowers(conversions, plan.choice.recipes, options.precision)
        target = next((target for target in candidates.targets if str(target) == plan.device), None)
        self.accelerator = Accelerator(conversions, target) if target else None
        self._moved: Recipes = self.accelerator.recipes if self.accelerator else {}
        self.device_tower: PaddedTower | None = None
        self._device_decoder: Decoder | None = None
        for part in plan.choice.recipes.keys() - self._moved.keys():
            conversions.convert(part, plan.choice.recipes[part])

    @property
    def reuses(self) -> bool:
        """Whether a video's frames are encoded only where they differ from their key frames."""
        return self._why_whole() is None

    @property
    def _proof(self) -> ReuseProof | None:
        """The proof for the tower that is served."""
        return self.plan.choice.shallow_video or self.plan.choice.video

    def _why_whole(self) -> str | None:
        if "tower" in self._moved:
            return "the device takes fixed shapes"
        if self._reuse == "off":
            return "--reuse is off"
        if self._proof is None:
            return (
                "fp32 is exact"
                if self.plan.choice.recipes.get("tower") == EXACT
                else "the model has no other way"
            )
        return self._proof.objection if self._reuse == "auto" else None

    def open_device(self) -> None:
        """Drivers change, so this raises unless the device still computes what it did in its trial."""
        if (accelerator := self.accelerator) and self.plan.device:
            if accelerator.target.emulated:
                log.warning("Running on %s, which is software on the CPU, for tests", accelerator.target)
            self.device_tower, self._device_decoder = accelerator.tower(), accelerator.decoder()
            self.plan.trials[self.plan.device].spot_check(self.device_tower, self._device_decoder)

    def open(self) -> tuple[Tower | None, Decoder, Head]:
        conversions, recipes = self.conversions, self.plan.choice.recipes
        tower: Tower | None = self.device_tower
        if "tower" in recipes and not tower:
            tower = conversions.tower(recipes["tower"], reuses=self.reuses)
        decoder = self._device_decoder or conversions.decoder(recipes["decoder"])
        return tower and TowerSwitch(tower, self.modes.tower), decoder, conversions.head(recipes["head"])

    def precision(self) -> dict[str, object]:
        choice, device = self.plan.choice, self.plan.device
        agreement = self.plan.trials[device].agreement if device else choice.agreement
        facts = replace(choice, recipes=choice.recipes | self._moved, agreement=agreement).facts()
        if "tower" in choice.recipes:
            why = self._why_whole()
            facts["video"] = f"whole frames are encoded: {why}" if why else "only what changed is encoded"
        if self._proof and "tower" not in self._moved:
            facts |= self._proof.facts()
            if self.reuses and self._proof.objection:
                facts["video"] = f"--reuse on encodes only what changed, although {self._proof.objection}"
            vision = self.conversions.architecture.vision
            if self.reuses and vision and choice.video and choice.shallow_video:
                facts["video_layers"] = (
                    f"{choice.recipes['tower'].reuse_layers}, since reuse in all {vision.reuse_layers} "
                    f"strays (mean KL {choice.video.mean_kl:.3g})"
                )
        return facts

    def device(self) -> dict[str, object]:
        """What was measured of accelerators, if there are any."""
        trials = dict(self.plan.trials)
        facts = trials.pop(self.plan.device).facts() if self.plan.device else {}
        reasons = [
            f"{name}: {trial.objection or f'only {trial.speedup:.2g} times as fast as the CPU'}"
            for name, trial in trials.items()
        ]
        return facts | {"passed_over": "; ".join(reasons)} if reasons else facts

    def placement(self) -> dict[str, dict[str, object]]:
        """A session on the CPU has no other provider, so it needs no count."""
        placed = self.accelerator.placement if self.accelerator else {}
        parts = [*self.plan.choice.recipes, *(f"tower_{mode}" for mode in self.modes.choices)]
        return {part: placed.get(part, {"kind": "cpu", "provider": CPU}) for part in parts}

    def check(self) -> Check:
        facts = self.precision() | {"batched": "yes" if self.plan.batching else "no"} | self.device()
        for part, where in self.accelerator.placement.items() if self.accelerator else ():
            facts[f"{part}_placement"] = ", ".join(f"{key} {value}" for key, value in where.items())
        passed = self.accelerator is not None or self.plan.choice.within_bound
        passed &= not (self.reuses and self._proof and self._proof.objection)
        return Check(passed, {key: str(value) for key, value in facts.items()})


def prepare(
    conversions: Conversions, planner: Callable[[], Planner], options: Options, *, again: bool = False
) -> PreparedModel:
    """Convert, measure and compile whatever the stored plan lacks. `again` measures everything anew."""
    candidates = candidate_devices(options)
    conversions.sweep()

    def for_the_cpu() -> RunPlan:
        choice = precision.choose(conversions, planner, options.precision, measure=again)
        for part, recipe in choice.recipes.items():
            conversions.convert(part, recipe)
        return RunPlan(choice, is_batch_invariant(conversions, choice.recipes))

    plan = cached_json(plan_path(conversions, "cpu", options.precision), RunPlan, for_the_cpu, again=again)
    if options.precision != "fp32":
        precision.calibrate(conversions, planner)
    if again:
        for kind in ("devices", "mode"):
            delete(path.parent for path in conversions.folder.glob(f"plan-{kind}-*/plan.json"))
    if not candidates.targets:
        return PreparedModel(conversions, plan, candidates, options)

    keys = [target.key() for target in candidates.targets]
    path = plan_path(
        conversions, "devices", options.precision, plan.choice.recipes, keys, candidates.required
    )

    def stored(*, again: bool) -> PreparedModel:
        found = cached_json(
            path, RunPlan, lambda: select_device(conversions, planner, plan, candidates), again=again
        )
        return PreparedModel(conversions, found, candidates, options)

    prepared = stored(again=False)
    try:
        prepared.open_device()
    except Exception as error:  # ONNX Runtime's errors have no closer base class.
        raise_if_the_hosts(error)
        device = prepared.plan.device
        assert prepared.accelerator and device
        log.warning("Measuring %s again: its driver may have changed. %s", device, error)
        prepared.accelerator.forget_compiled()
        prepared = stored(again=True)
        if prepared.plan.trials[device].seconds is None:  # It may only be busy, so the next start asks again.
            delete([path.parent])
        prepared.open_device()
    return prepared


def select_device(
    conversions: Conversions, planner: Callable[[], Planner], cpu: RunPlan, candidates: Candidates
) -> RunPlan:
    """The required device, or `ModelError`; else the fastest that passes its trial, or the CPU."""
    best, to_beat, trials = cpu, 0.0 if candidates.required else 1.0, {}
    for target in candidates.targets:
        accelerator = Accelerator(conversions, target)
        trial = trials[str(target)] = run_trial(accelerator, planner(), cpu.choice)
        if trial.objection:
            explained = f"Cannot use {target}: {trial.objection}. {trial.detail}".rstrip()
            if candidates.required:
                raise ModelError(explained)
            if trial.detail:
                log.warning("%s\n`flm check` tries it again.", explained)
        elif trial.speedup > to_beat:
            batching = cpu.batching and "decoder" not in accelerator.recipes
            best, to_beat = RunPlan(cpu.choice, batching, device=str(target)), trial.speedup
    return replace(best, trials=trials)

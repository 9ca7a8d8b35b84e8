"""Searching for the fastest recipes that stay within the bound."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import onnxruntime

from ... import ModelError, Precision
from ..caches import ViewCache
from ..cpu import cpu_features
from ..graphs.audit import Finding, findings
from ..graphs.calibration import summarise
from ..graphs.recipe import KEYS, Recipe
from ..graphs.rounding import saturates
from ..graphs.sealed_attention import BLOCK
from ..opening import Opening
from ..parts import AUDIT, EXACT, OBSERVED, Parts
from ..planner import Planner
from ..store import remembered
from .choice import BOUND, Choice, Recipes
from .probes import Agreement, Probes
from .scenes import built_in_requests, stills
from .step_down import layer_sites, mend_broken, step_down, whole_site

_AIMS = (0.75, 0.5, 0.2)
"""The share of the bound that each new mix aims at, since its error can only be estimated."""
_HARMLESS = BOUND / 10
"""A part that adds less is left as it is."""
_NOISE = 0.2
"""Of a mean KL: how much it varies with changes that do not matter."""
_HOPELESS = 100.0
"""The mean KL that stands for results that are not finite."""


def choose(parts: Parts, planner: Callable[[], Planner], wanted: Precision, *, again: bool = False) -> Choice:
    """The named scheme, or else the verdict for this machine, which is measured once and stored.

    `again` measures in either case, and replaces the stored verdict.
    """

    def probes() -> Probes:
        return Probes(planner(), built_in_requests(pictures="tower" in parts.names))

    def measure() -> Choice:
        with parts.measuring() as kept:
            search = Search(parts, probes())
            choice = search.run() if wanted == "auto" else search.measure(_uniform(parts, wanted))
            kept.append(choice.recipes)
        return choice

    if wanted == "auto":
        path = parts.folder / f"verdict-{verdict_key()}" / "verdict.json"
        choice = remembered(path, Choice, measure, again=again)
    else:
        choice = measure() if again else Choice(_uniform(parts, wanted))
    if wanted != "fp32" and not parts.calibrated:
        with parts.measuring():
            if not parts.calibrated:  # Another process may have gone first.
                record_reference(parts, probes())
    parts.sweep()
    return choice


def verdict_key(*more: object) -> str:
    """Changes with what a measurement on this machine depends on."""
    machine = cpu_features(), saturates(), onnxruntime.__version__, BOUND, *more
    return hashlib.sha256(repr(machine).encode()).hexdigest()[:12]


def record_reference(parts: Parts, probes: Probes) -> ViewCache:
    """Have the probes follow the fp32 model, and return its views. The same run calibrates the parts."""
    tower = parts.tallying_tower(OBSERVED)
    views, states = probes.encode(tower), tower.states if tower else {}
    del tower  # One fp32 part is in memory at a time.
    tick = partial(parts.report, "Answering in fp32")
    decoder = parts.decoder(OBSERVED)
    states |= probes.record(views, decoder, parts.head(EXACT), tick)
    if not probes.finite:
        raise ModelError(f"{parts.checkpoint.folder} has damaged weights: even fp32 gives no finite results.")
    parts.calibrate(summarise(states), Opening.compute(decoder, probes.first_token))
    return views


class Search:
    """Starts from `int8` everywhere. While that strays, it finds the sites to blame, and slows those."""

    def __init__(self, parts: Parts, probes: Probes) -> None:
        self._parts, self._probes = parts, probes
        self._views = {EXACT.name: record_reference(parts, probes)}
        self._agreements: dict[tuple[str, ...], Agreement] = {}

    def measure(self, recipes: Recipes) -> Choice:
        return Choice(recipes, self._agreement(recipes))

    def run(self) -> Choice:
        rejected: list[str] = []
        for recipes in self._candidates():
            if (mean_kl := self._mean_kl(recipes)) <= BOUND:
                break
            mix = ", ".join(f"{recipe.label} {part}" for part, recipe in recipes.items())
            rejected.append(f"{mix if rejected else 'int8'} (mean KL {mean_kl:.3g})")
        return Choice(recipes, self._agreement(recipes), tuple(rejected))

    def _candidates(self) -> Iterator[Recipes]:
        """Each is slower than the last. Every mix costs a conversion, so after a few, whole parts go."""
        recipes = _uniform(self._parts, "int8")
        yield recipes
        for aim in _AIMS:
            recipes = self._stepped_down(recipes, aim * BOUND)
            yield recipes
        if "tower" in recipes:
            yield recipes | {"tower": EXACT}
        yield _uniform(self._parts, "fp32")

    def _stepped_down(self, recipes: Recipes, aim: float) -> Recipes:
        blames = self._blames(recipes)
        audits = {}
        if blames["tower"] > _HARMLESS:
            audits["tower"] = self._tower_audit
        if blames["decoder"] > _HARMLESS:
            audits["decoder"] = self._decoder_audit[1]
        changes = {part: mend_broken(recipes[part], found) for part, found in audits.items()}
        sites = [
            whole_site("head", "head", recipes["head"], blames["head"]),
            whole_site("decoder", KEYS, recipes["decoder"], blames[KEYS]),
        ]
        for part, found in audits.items():
            sites += layer_sites(part, recipes[part], found, blames[part])
        if not any(changes.values()):
            changes = step_down(sites, sum(blames.values()) - aim)
        stepped = {part: recipe.updated(changes.get(part, {})) for part, recipe in recipes.items()}
        for part in ("head", *audits):
            stepped[part] = stepped[part].restated(site.name for site in sites if site.part == part)
        return stepped

    def _blames(self, recipes: Recipes) -> dict[str, float]:
        """Shares of the mean KL. Small errors add up, so what the head and keys leave is the others'."""
        head = _finite(self._probes.compare_head(self._parts.head(recipes["head"])).mean_kl)
        after_tower = self._mean_kl(recipes | {"tower": EXACT})
        suspect_keys = recipes["decoder"][KEYS] == "int8" and _beyond(after_tower, head) > _HARMLESS
        keys = self._decoder_audit[0] if suspect_keys else 0.0
        tower, decoder = _beyond(self._mean_kl(recipes), after_tower), _beyond(after_tower, head + keys)
        return {"tower": tower, "decoder": decoder, KEYS: keys, "head": head}

    @cached_property
    def _tower_audit(self) -> dict[str, Finding]:
        tower, pictures = self._parts.tallying_tower(AUDIT), stills()[:2]
        assert tower
        for done, picture in enumerate(pictures, 1):
            tower.encode(tower.vision.cut(picture)[:1])
            self._parts.report("Finding the tower's weak layers", done, len(pictures))
        return findings(tower.states)

    @cached_property
    def _decoder_audit(self) -> tuple[float, dict[str, Finding]]:
        """The audit's weights are exact and its keys are not, so its answers also tell what those cost."""
        parts, tick = self._parts, partial(self._parts.report, "Finding the decoder's weak layers")
        model = self._views[EXACT.name], parts.decoder(AUDIT), parts.head(EXACT)
        keys, states = self._probes.compare_longer(BLOCK, *model, tick)
        return _finite(keys), findings(states)

    def _mean_kl(self, recipes: Recipes) -> float:
        return _finite(self._agreement(recipes).mean_kl)

    def _agreement(self, recipes: Recipes) -> Agreement:
        parts, tower = self._parts, recipes.get("tower", EXACT)
        key = tower.name, recipes["decoder"].name, recipes["head"].name
        if tower.name not in self._views:
            self._views[tower.name] = self._probes.encode(parts.tower(tower))
        if key not in self._agreements:
            model = self._views[tower.name], parts.decoder(recipes["decoder"]), parts.head(recipes["head"])
            tick = partial(parts.report, f"Measuring against fp32, pass {len(self._agreements) + 1}")
            self._agreements[key] = self._probes.compare(*model, tick)
        return self._agreements[key]


def _uniform(parts: Parts, scheme: str) -> Recipes:
    return dict.fromkeys(parts.names, Recipe(scheme))


def _beyond(whole: float, known: float) -> float:
    """What a mean KL has that is not `known`. A small difference between large ones is only noise."""
    rest = max(0, whole - known)
    return rest if rest > _NOISE * whole else min(rest, _HARMLESS)


def _finite(mean_kl: float) -> float:
    return float(np.fmin(mean_kl, _HOPELESS))

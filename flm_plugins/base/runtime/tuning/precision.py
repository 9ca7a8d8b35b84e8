"""Searching for the fastest recipes that stay within the bound."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, ModelError, Precision

from ..architecture import text_positions
from ..engine.caches import ViewCache
from ..engine.decoder import Decoder
from ..engine.prompt import Planner
from ..engine.snapshot import Opening
from ..engine.state import PlainState
from ..graphs.quantisation.attention import BLOCK
from ..graphs.quantisation.audit import Finding, findings
from ..graphs.quantisation.calibration import TALLY, summarise
from ..graphs.quantisation.recipe import KEYS, Recipe
from ..storage.conversions import AUDIT, EXACT, OBSERVED, Conversions
from .choice import BOUND, Choice, Recipes
from .probes import Agreement, Probes, finite_kl
from .reuse_proof import choose_reuse
from .scenes import built_in_requests, still_requests, stills
from .step_down import layer_sites, mend_broken, step_down, whole_site

_AIMS = (0.75, 0.5, 0.2)
"""The share of the bound that each new mix aims at, since its error can only be estimated."""
_HARMLESS = BOUND / 10
"""A part that adds less is left as it is."""
_NOISE = 0.2
"""Of a mean KL: how much it varies with changes that do not matter."""


def choose(
    conversions: Conversions, planner: Callable[[], Planner], wanted: Precision, *, measure: bool
) -> Choice:
    """What `auto` finds, or else the named scheme, which is compared with fp32 only if asked to `measure`.

    Reusing key frames is an approximation that nobody named, so it is always measured, and never in `fp32`.
    """
    vision = conversions.architecture.vision
    with conversions.measuring() as kept:
        if wanted == "auto" or measure:
            search = Search(conversions, _probes(conversions, planner()))
            choice = search.run() if wanted == "auto" else search.measure(_uniform(conversions, wanted))
        else:
            choice = Choice(_uniform(conversions, wanted))
            if wanted != "fp32" and not conversions.calibrated:
                record_reference(conversions, _probes(conversions, planner()))
        if wanted != "fp32" and vision and vision.reuse_cell:
            choice = choose_reuse(conversions, planner(), choice)
        kept.append(choice.recipes)
    return choice


def choose_tower(conversions: Conversions, planner: Planner, served: Recipes) -> Choice:
    """Find what `auto` uses for another mode's tower, in front of the `served` decoder and head."""
    with conversions.measuring() as kept:
        choice = TowerSearch(conversions, _probes(conversions, planner), served).run()
        kept.append(choice.recipes)
    return choice


def calibrate(conversions: Conversions, planner: Callable[[], Planner]) -> None:
    """Unless that has been done."""
    if not conversions.calibrated:
        with conversions.measuring():
            if not conversions.calibrated:  # Another process may have gone first.
                record_reference(conversions, _probes(conversions, planner()))


def _probes(conversions: Conversions, planner: Planner) -> Probes:
    vision = conversions.architecture.vision
    if vision and vision.downsample_mode != DEFAULT_DOWNSAMPLE_MODE:
        return Probes(planner, still_requests(vision.downsample_mode))
    return Probes(planner, built_in_requests(pictures="tower" in conversions.names))


def record_reference(conversions: Conversions, probes: Probes) -> ViewCache:
    """Have the probes follow the fp32 model, and return its views. The same run calibrates the parts."""
    tower = conversions.tallying_tower(OBSERVED)
    views, states = probes.encode(tower), tower.states if tower else {}
    del tower  # One fp32 part is in memory at a time.
    tick = partial(conversions.report, "Answering in fp32")
    decoder = conversions.decoder(OBSERVED)
    states |= probes.record(views, decoder, conversions.head(EXACT), tick)
    if not probes.finite:
        raise ModelError(
            f"{conversions.checkpoint.folder} has damaged weights: even fp32 gives no finite results."
        )
    conversions.calibrate(summarise(states), _opening(decoder, probes.first_token))
    return views


def _opening(exact: Decoder, token: int) -> Opening:
    state = PlainState(exact, 1)
    state.feed(exact.embed([token]), text_positions(1))
    snapshot = state.snapshot()
    states = {name: array for name, array in snapshot.states.items() if not name.startswith(TALLY)}
    return Opening(token, replace(snapshot, states=states))


class Search:
    """Starts from `int8` everywhere. While that strays, it finds the sites to blame, and slows those."""

    def __init__(self, conversions: Conversions, probes: Probes) -> None:
        self._conversions, self._probes = conversions, probes
        self._views = {EXACT.name: record_reference(conversions, probes)}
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
        recipes = _uniform(self._conversions, "int8")
        yield recipes
        for aim in _AIMS:
            recipes = self._stepped_down(recipes, aim * BOUND)
            yield recipes
        if "tower" in recipes:
            yield recipes | {"tower": EXACT}
        yield _uniform(self._conversions, "fp32")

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
        head = finite_kl(self._probes.compare_head(self._conversions.head(recipes["head"])).mean_kl)
        after_tower = self._mean_kl(recipes | {"tower": EXACT})
        suspect_keys = recipes["decoder"][KEYS] == "int8" and _beyond(after_tower, head) > _HARMLESS
        keys = self._decoder_audit[0] if suspect_keys else 0.0
        tower, decoder = _beyond(self._mean_kl(recipes), after_tower), _beyond(after_tower, head + keys)
        return {"tower": tower, "decoder": decoder, KEYS: keys, "head": head}

    @cached_property
    def _tower_audit(self) -> dict[str, Finding]:
        tower, pictures = self._conversions.tallying_tower(AUDIT), stills()[:2]
        assert tower
        for done, picture in enumerate(pictures, 1):
            tower.encode(tower.vision.cut(picture)[:1])
            self._conversions.report("Finding the tower's weak layers", done, len(pictures))
        return findings(tower.states)

    @cached_property
    def _decoder_audit(self) -> tuple[float, dict[str, Finding]]:
        """The audit's weights are exact and its keys are not, so its answers also tell what those cost."""
        conversions, tick = (
            self._conversions,
            partial(self._conversions.report, "Finding the decoder's weak layers"),
        )
        model = self._views[EXACT.name], conversions.decoder(AUDIT), conversions.head(EXACT)
        keys, states = self._probes.compare_longer(BLOCK, *model, tick)
        return finite_kl(keys), findings(states)

    def _mean_kl(self, recipes: Recipes) -> float:
        return finite_kl(self._agreement(recipes).mean_kl)

    def _agreement(self, recipes: Recipes) -> Agreement:
        conversions, tower = self._conversions, recipes.get("tower", EXACT)
        key = tower.name, recipes["decoder"].name, recipes["head"].name
        if tower.name not in self._views:
            self._views[tower.name] = self._probes.encode(conversions.tower(tower))
        if key not in self._agreements:
            model = (
                self._views[tower.name],
                conversions.decoder(recipes["decoder"]),
                conversions.head(recipes["head"]),
            )
            tick = partial(conversions.report, f"Measuring against fp32, pass {len(self._agreements) + 1}")
            self._agreements[key] = self._probes.compare(*model, tick)
        return self._agreements[key]


class TowerSearch(Search):
    """This search steps down the tower alone, within what the other parts leave of the bound."""

    def __init__(self, conversions: Conversions, probes: Probes, served: Recipes) -> None:
        super().__init__(conversions, probes)
        self._served = served

    def _candidates(self) -> Iterator[Recipes]:
        tower, exact = Recipe("int8"), self._served | {"tower": EXACT}
        yield exact | {"tower": tower}
        others = self._mean_kl(exact)
        for aim in _AIMS if others < BOUND else ():
            found, blame = self._tower_audit, self._mean_kl(exact | {"tower": tower}) - others
            sites, excess = layer_sites("tower", tower, found, blame), blame - aim * (BOUND - others)
            changes = mend_broken(tower, found) or step_down(sites, excess).get("tower", {})
            tower = tower.updated(changes).restated(found)
            yield exact | {"tower": tower}
        yield exact


def _uniform(conversions: Conversions, scheme: str) -> Recipes:
    return dict.fromkeys(conversions.names, Recipe(scheme))


def _beyond(whole: float, known: float) -> float:
    """What a mean KL has that is not `known`. A small difference between large ones is only noise."""
    rest = max(0, whole - known)
    return rest if rest > _NOISE * whole else min(rest, _HARMLESS)

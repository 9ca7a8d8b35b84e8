"""A recipe for each part of a model, and how well they agree with fp32."""

from dataclasses import dataclass, replace

from ..graphs.quantisation.recipe import KEYS, LADDER, Recipe
from .probes import Agreement

BOUND = 0.01
"""The most that the mean KL divergence from fp32 may be."""
_NAMED_SITES = 4

Recipes = dict[str, Recipe]
"""For `tower` if there is one, `decoder` and `head`."""


@dataclass(frozen=True)
class ReuseProof:
    """What was measured of the two claims that the reuse of key frames makes."""

    stale_cells: int
    """How many cells were called unchanged although they held more than noise."""
    agreement: Agreement
    """With fp32 on frames that are put together from the changed cells and the key frame's."""

    @property
    def objection(self) -> str | None:
        """Why `auto` must encode whole frames."""
        if self.stale_cells:
            return "reusing key frames leaves changed cells stale"
        return "reusing key frames strays beyond the bound" if self.agreement.mean_kl > BOUND else None

    @property
    def mean_kl(self) -> float:
        return abs(round(self.agreement.mean_kl, 5))

    def facts(self) -> dict[str, object]:
        return {"video_stale_cells": self.stale_cells, "video_mean_kl": self.mean_kl, "bound": BOUND}


@dataclass(frozen=True)
class Choice:
    recipes: Recipes
    agreement: Agreement | None = None
    """None if the scheme was named, and not measured."""
    rejected: tuple[str, ...] = ()
    video: ReuseProof | None = None
    """The proof of reuse in all the layers that the model offers. None if it cannot reuse key frames."""
    shallow_video: ReuseProof | None = None
    """If that strayed, the proof that passed in fewer layers. The tower's recipe says how many."""

    @property
    def within_bound(self) -> bool:
        return self.agreement is not None and self.agreement.mean_kl <= BOUND

    def with_reuse_layers(self, layers: int | None) -> Recipes:
        return self.recipes | {"tower": replace(self.recipes["tower"], reuse_layers=layers)}

    def with_full_reuse(self) -> "Choice":
        """Return the choice with reuse in all the layers that the model offers, whatever its proof says."""
        if not self.shallow_video:
            return self
        return replace(self, recipes=self.with_reuse_layers(None), shallow_video=None)

    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {}
        for part, recipe in self.recipes.items():
            facts[part] = recipe.scheme
            for scheme in LADDER:
                if sites := [s for s, its in recipe.exceptions.items() if its == scheme and s != KEYS]:
                    more = f" and {len(sites) - _NAMED_SITES} more" * (len(sites) > _NAMED_SITES)
                    facts[f"{part}_in_{scheme}"] = ", ".join(sites[:_NAMED_SITES]) + more
        facts[KEYS] = "int8" if self.recipes["decoder"][KEYS] == "int8" else "fp32"
        if self.agreement:
            facts["mean_kl"] = abs(round(self.agreement.mean_kl, 5))
            facts["bound"] = BOUND
            facts["same_top_token"] = round(self.agreement.same_top_token, 3)
            facts["tokens_compared"] = self.agreement.tokens
            facts["mean_yes_shift"] = round(self.agreement.mean_yes_shift, 4)
            facts["largest_yes_shift"] = round(self.agreement.largest_yes_shift, 4)
        if self.rejected:
            facts["rejected"] = "; ".join(self.rejected)
        return facts

"""Which sites to make slower, to remove the most error for the least time. It measures nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..graphs.quantisation.audit import Finding
from ..graphs.quantisation.recipe import KEYS, Recipe

_TIMES = {
    "tower": {"int8": 1.0, "fp32": 3.5},
    "decoder": {"int8": 1.0, "int8-block": 1.6, "fp32": 3.5},
    "head": {"int8": 0.2, "int8-block": 0.4, "fp32": 1.4},
    KEYS: {"int8": 0.1, "fp32": 0.3},
}
"""Roughly what a whole part takes. Tower and decoder count alike: a frame, and a sentence about it."""
_BROKEN = 0.1**2
"""A squared relative error. Sound sites lose about 1 % to `int8`."""
_MENDED = 0.03**2
_DROWNING = 0.75
"""Of the sum of a part's errors."""


@dataclass(frozen=True)
class Site:
    part: str
    name: str
    scheme: str
    """The one that it has now."""
    times: Mapping[str, float]
    harms: Mapping[str, float]
    """The mean KL that it is expected to add, in each scheme that it may have."""


def layer_sites(part: str, recipe: Recipe, found: Mapping[str, Finding], blame: float) -> list[Site]:
    """A part's `blame`, its measured share of the mean KL, is split among its sites by their errors."""
    work = sum(finding.work for finding in found.values()) or 1
    error = sum(finding.errors[recipe[name]] for name, finding in found.items()) or 1
    return [
        Site(
            part,
            name,
            recipe[name],
            {scheme: time * max(finding.work / work, 1e-6) for scheme, time in _TIMES[part].items()},
            {scheme: blame * each / error for scheme, each in finding.errors.items()},
        )
        for name, finding in found.items()
    ]


def whole_site(part: str, name: str, recipe: Recipe, blame: float) -> Site:
    """The head or the keys, which are measured by themselves. Any slower scheme should mend them."""
    times, scheme = _TIMES[name], recipe[name] if recipe[name] in _TIMES[name] else "fp32"
    return Site(part, name, scheme, times, dict.fromkeys(times, 0.0) | {scheme: blame})


def mend_broken(recipe: Recipe, found: Mapping[str, Finding]) -> dict[str, str]:
    """New schemes for sites that outliers have broken, if those drown out all the others.

    A mean KL does not grow in step with such errors, so until they are gone it says nothing of the rest.
    """
    errors = {name: finding.errors[recipe[name]] for name, finding in found.items()}
    broken = [name for name, error in errors.items() if error > _BROKEN]
    if sum(errors[name] for name in broken) < _DROWNING * sum(errors.values()):
        return {}
    return {name: next(s for s, error in found[name].errors.items() if error <= _MENDED) for name in broken}


def step_down(sites: Sequence[Site], excess: float) -> dict[str, dict[str, str]]:
    """New schemes, by part and site, that should remove `excess` of the mean KL, or as much as they can."""
    sites, changes = list(sites), defaultdict[str, dict[str, str]](dict)
    while excess > 0:
        moves = [
            (min(gain, excess) / (site.times[scheme] - site.times[site.scheme]), gain, index, scheme)
            for index, site in enumerate(sites)
            for scheme, harm in site.harms.items()
            if site.times[scheme] > site.times[site.scheme] and (gain := site.harms[site.scheme] - harm) > 0
        ]
        if not moves:
            break
        _, gain, index, scheme = max(moves)
        sites[index] = replace(sites[index], scheme=scheme)
        changes[sites[index].part][sites[index].name] = scheme
        excess -= gain
    return changes

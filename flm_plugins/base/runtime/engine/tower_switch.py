"""The towers of all a model's downsample modes, behind the one object that an engine takes."""

from collections.abc import Callable, Sequence

from flm_plugins.base import DownsampleMode

from .tower import Encoded, Tower, Work


class TowerSwitch(Tower):
    """It has no session of its own, and passes each view to the tower of its mode."""

    def __init__(self, default: Tower, other: Callable[[DownsampleMode], Tower]) -> None:
        self.vision, self.reuses, self.views_at_once = default.vision, default.reuses, default.views_at_once
        self._default, self._other = default, other

    def run(self, group: Sequence[Work]) -> list[Encoded]:
        results = {}
        for mode in {work.mode for work in group}:
            tower = self._default if mode == self.vision.downsample_mode else self._other(mode)
            results[mode] = iter(tower.run([work for work in group if work.mode == mode]))
        return [next(results[work.mode]) for work in group]

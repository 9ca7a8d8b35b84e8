"""Towers for the downsample modes other than the default. Each is got ready when it is first wanted."""

import logging
import threading
from functools import cache, partial

from flm_plugins.base import DownsampleMode, Precision

from ..engine.prompt import Planner
from ..engine.tower import Tower
from ..storage.conversions import Conversions
from ..storage.folders import cached_json
from . import precision
from .choice import BOUND, Choice, Recipes
from .plan_path import plan_path

log = logging.getLogger(__name__)


class ModeTowers:
    """These towers run on the CPU, and share the decoder and the head that serve the default mode."""

    def __init__(self, conversions: Conversions, served: Recipes, wanted: Precision) -> None:
        self._conversions, self._served, self._wanted = conversions, served, wanted
        self._lock = threading.Lock()  # Held for as long as getting a tower ready takes.
        self._towers: dict[DownsampleMode, Tower] = {}
        self.choices: dict[DownsampleMode, Choice] = {}
        """Each open tower has one. This is replaced and never changed, since any thread may read it."""

    def tower(self, mode: DownsampleMode) -> Tower:
        """Return the mode's tower, after converting, measuring and opening it if need be."""
        if mode not in self._towers:
            with self._lock:
                if mode not in self._towers:
                    self._open(mode)
        return self._towers[mode]

    def _open(self, mode: DownsampleMode) -> None:
        log.info("Getting the tower ready for the %s mode. It can take minutes, once.", mode)
        conversions, choice = self._conversions.in_mode(mode), Choice(self._served)
        # The instance's own planner would tie the engine into a cycle, which unloading does not free.
        architecture = conversions.architecture
        planner = cache(
            partial(Planner, conversions.checkpoint, architecture, architecture.decoder.max_positions)
        )
        if self._wanted == "auto":
            path = plan_path(conversions, f"mode-{mode}", self._served["decoder"], self._served["head"])
            choice = cached_json(
                path, Choice, lambda: precision.choose_tower(conversions, planner(), self._served)
            )
            if not choice.within_bound:
                log.warning(
                    "In the %s mode, the decoder strays from fp32 by a mean KL of over %s even with an "
                    "exact tower. For exact answers, serve with --precision fp32.",
                    mode,
                    BOUND,
                )
        if self._wanted != "fp32":
            precision.calibrate(conversions, planner)
        tower = conversions.tower(choice.recipes["tower"])
        assert tower
        self._towers[mode], self.choices = tower, self.choices | {mode: choice}

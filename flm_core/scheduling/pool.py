"""Which models are in memory."""

import logging
import time
from collections.abc import Collection

from flm_plugins.base import Model

log = logging.getLogger(__name__)


class Pool:
    """At most `size` loaded models. Only the model thread changes it; any thread may read it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.loaded: tuple[Model, ...] = ()
        """The least recently used comes first."""
        self.usable: dict[str, bool] = {}
        """Whether each model's latest attempt to load succeeded."""

    def load(self, model: Model, busy: Collection[Model]) -> float:
        """Have `model` in memory, if need be in place of one that is not `busy`. Return the time taken."""
        if model in self.loaded:
            self.loaded = (*(other for other in self.loaded if other is not model), model)
            return 0.0
        began = time.perf_counter()
        if len(self.loaded) >= self.size:
            self._unload(next(other for other in self.loaded if other not in busy))
        try:
            model.load()
        except BaseException:
            self.usable[model.name] = False
            raise
        self.loaded += (model,)
        self.usable[model.name] = True
        seconds = time.perf_counter() - began
        log.info("Loaded %s in %.1f s: %s", model.name, seconds, status_of(model))
        return seconds

    def _unload(self, model: Model) -> None:
        self.loaded = tuple(other for other in self.loaded if other is not model)
        try:
            model.unload()
        except Exception:
            log.exception("Could not unload %s", model.name)
        else:
            log.info("Unloaded %s", model.name)


def status_of(model: Model) -> dict[str, object]:
    """A plugin that fails here must not take `/health` down for the others."""
    try:
        return dict(model.status())
    except Exception as error:
        log.error("Could not get the status of %s: %r", model.name, error)
        return {}

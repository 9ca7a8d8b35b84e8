"""Everything that one server process holds, and its start."""

import logging
import os
import threading

from flm_plugins.base import Model, ModelError

from .admission import Admission
from .errors import ApiError
from .job import Job
from .media import FrameStore
from .pool import Pool
from .progress import progress_bars
from .registry import Registry, UnknownModel
from .scheduler import Scheduler
from .settings import MIB, Settings

log = logging.getLogger(__name__)

FAILED_TO_START = 3
"""The exit status at which gunicorn stops, rather than start another worker."""


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        for plugin, why in self.registry.broken.items():
            log.error("The plugin %s is broken, and its models are left out: %s", plugin, why)
        self.pool = Pool(settings.max_loaded_models)
        self.scheduler = Scheduler(self.pool, settings.q_len)
        self.admission = Admission(settings.q_len)
        self.frames = FrameStore(settings.frame_store_mb * MIB)
        self.served: Model | None = None
        self.starting = True
        self._preparing = True

    def start(self) -> None:
        """Fetch and load the served model in the background, so that `/health` and other models answer."""
        try:
            self.served = self.registry.find()
        except UnknownModel as error:
            self._give_up(str(error))
        else:
            threading.Thread(target=self._start, args=(self.served,), daemon=True).start()

    def close(self) -> bool:
        """Cancel all work. Return False if some cannot be interrupted: a download, or a long step."""
        return self.scheduler.close(timeout=2) and not self._preparing

    @property
    def ready(self) -> bool:
        return self.served is not None and self.pool.usable.get(self.served.name, False)

    def state_of(self, model: Model) -> str:
        if model in self.pool.loaded:
            return "loaded"
        if model is self.served and self._preparing:
            return "preparing"
        try:
            return "installed" if model.installed() else "not installed"
        except Exception:
            log.exception("Could not tell whether %s is installed", model.name)
            return "not installed"

    def require_installed(self, model: Model) -> None:
        state = self.state_of(model)
        if state == "preparing":
            raise ApiError(503, f"{model.name} is being downloaded and prepared.", "model")
        if state == "not installed":
            raise ApiError(404, f"{model.name} is not installed. Run `flm pull {model.name}`.", "model")

    def _start(self, model: Model) -> None:
        try:
            with progress_bars() as report:
                model.prepare(report)
        except Exception as error:
            if not isinstance(error, ModelError):
                log.exception("Preparing %s failed", model.name)
            self._give_up(f"Cannot serve {model.name}: {error}")
            return
        self._preparing = False
        loading = Job(model, (step for step in range(0)), id="start")  # No steps: loading is all it does.
        self.scheduler.submit(loading, bounded=False)
        loading.finished.wait()
        if loading.failure:
            self._give_up(f"Cannot serve {model.name}: it did not load.")
        elif not loading.cancelled:
            log.info("%s is ready", model.name)
        self.starting = False

    def _give_up(self, why: str) -> None:
        """What the operator asked for by name is all or nothing. The default is only a default."""
        log.error("%s", why)
        if self.settings.model or self.settings.model_dir or self.settings.device not in ("auto", "cpu"):
            os._exit(FAILED_TO_START)  # sys.exit() would end this thread alone.
        self.starting = self._preparing = False
        others = [model.name for model in self.registry if self.state_of(model) == "installed"]
        log.warning("Still serving the installed models: %s", ", ".join(others) or "none")

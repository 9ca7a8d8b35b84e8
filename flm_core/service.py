"""Everything that one server process holds, and what routes may ask of it. It knows no protocol."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flm_plugins.base import Model, ModelError, Picture, Plan, RequestError

from .decisions import Ballot
from .errors import ApiError
from .heap import giving_back
from .media import FrameStore
from .registry import Registry, UnknownModel
from .scheduling.admission import Admission
from .scheduling.job import Call, Caller, Job, all_or_none, close
from .scheduling.pool import Pool
from .scheduling.scheduler import Scheduler
from .settings import MIB, Settings
from .terminal import progress_bars

log = logging.getLogger(__name__)

FAILED_TO_START = 3
"""The exit status at which gunicorn stops, rather than start another worker."""
LONGEST_PAUSE = 30
"""Seconds between attempts to load the served model again."""

Needs = Mapping[str, tuple[str, str]]
"""For each capability: the first field that asks for it, and what that field is called in a message."""


@dataclass(frozen=True)
class Preparation:
    task: str
    done: int
    total: int
    """0 if it is not known."""


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        for plugin, why in self.registry.broken.items():
            log.error("The plugin %s is broken, and its models are left out: %s", plugin, why)
        self.pool = Pool(settings.max_loaded_models)
        self.scheduler = Scheduler(self.pool, settings.q_len, settings.sequence_memory_mb * MIB)
        self.admission = Admission(settings.q_len)
        self.frames = FrameStore(settings.frame_store_mb * MIB)
        self.served: Model | None = None
        self.starting = True
        self.progress: Preparation | None = None
        """What is being done to prepare the served model."""
        self._preparing = True
        self._closing = threading.Event()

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
        self._closing.set()
        return self.scheduler.close(timeout=1) and not self._preparing

    def submit(self, call: Call, caller: Caller) -> Job:
        """Plan the call and queue it, or raise. The job's `events` are its answer."""
        job = Job(call.model, call.plans(), caller, call.request.max_tokens, call.stops)
        self.scheduler.submit(job)
        return job

    def score(self, model: Model, ballot: Ballot, caller: Caller) -> Job:
        """Queue the scoring of each of the ballot's groups, as one choice of a job."""
        plans = all_or_none(model.score(messages, questions) for messages, questions in ballot.groups)
        job = Job(model, plans, caller, one_prompt=False)
        self.scheduler.submit(job)
        return job

    def load(self, model: Model, caller: Caller, *, bounded: bool = True) -> Job:
        """Queue a job that only brings the model into memory."""
        job = Job(model, [Plan(iter(()), state_bytes=0)], caller)
        self.scheduler.submit(job, bounded=bounded)
        return job

    def count_tokens(self, call: Call) -> int:
        plan = call.model.plan(call.request)
        close(plan)
        return plan.prompt_tokens

    def push(self, model: Model, pictures: Sequence[Picture], caller: Caller) -> tuple[list[str], Job]:
        """Keep frames under the ids returned, and queue their encoding."""
        plan = model.warm(pictures)
        try:
            ids = self.frames.put(pictures)
        except RequestError:
            close(plan)
            raise
        job = Job(model, [plan], caller)
        self.scheduler.submit(job)
        return ids, job

    @property
    def ready(self) -> bool:
        return self.served is not None and self.pool.usable.get(self.served.name, False)

    def installed(self) -> list[Model]:
        """The served one first. Clients take the first, so those that must be asked for by name come last."""
        found = (model for model in self.registry if self.state_of(model) in ("installed", "loaded"))
        return sorted(found, key=lambda model: (model is not self.served, model.exact_name))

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

    def choose_model(self, name: str | None, needs: Needs) -> Model:
        """The model of that name, if it is installed and declares what the request needs."""

        def refusal(model_name: str, capability: str) -> RequestError:
            field, what = needs[capability]
            able = ", ".join(model.name for model in self.registry if getattr(model.capabilities, capability))
            return RequestError(
                f"{field}: {model_name} does not take {what}. Models that do: {able or 'none'}.", field
            )

        try:
            model = self.registry.find(name)
        except UnknownModel as error:
            if "raw_frames" in needs:  # FastFlowLM answers 400 here too.
                raise refusal(f"the unknown model {name!r}", "raw_frames") from None
            raise ApiError(404, str(error), "model") from None
        for capability in needs:
            if not getattr(model.capabilities, capability):
                raise refusal(model.name, capability)
        state = self.state_of(model)
        if state == "preparing":
            raise ApiError(503, f"{model.name} is being downloaded and prepared.", "model")
        if state == "not installed":
            raise ApiError(404, f"{model.name} is not installed. Run `flm pull {model.name}`.", "model")
        return model

    def _start(self, model: Model) -> None:
        try:
            self._prepare(model)
        except Exception as error:
            if not isinstance(error, ModelError):
                log.exception("Preparing %s failed", model.name)
            self._give_up(f"Cannot serve {model.name}: {error}")
            return
        self._preparing = False
        loading = self._load(model)
        if loading and loading.failure:
            self._give_up(f"Cannot serve {model.name}: it did not load.")
        elif loading and not loading.cancelled:
            log.info("%s is ready", model.name)
        self.starting = False
        self._keep_ready(model)

    def _prepare(self, model: Model) -> None:
        with progress_bars() as show, giving_back():

            def report(task: str, done: int, total: int) -> None:
                self.progress = Preparation(task, done, total)
                show(task, done, total)

            try:
                model.prepare(report)
            finally:
                self.progress = None

    def _keep_ready(self, model: Model) -> None:
        """After a failed load, a load balancer sends no request that could try again. So this does."""
        pause = 1
        while not self._closing.wait(pause):
            if not self.ready and self.state_of(model) == "installed":
                self._load(model)
            pause = 1 if self.ready else min(2 * pause, LONGEST_PAUSE)

    def _load(self, model: Model) -> Job | None:
        try:
            job = self.load(model, Caller("load"), bounded=False)
        except ApiError:  # The server is stopping.
            return None
        job.finished.wait()
        return job

    def _give_up(self, why: str) -> None:
        """What the operator asked for by name is all or nothing. The default is only a default."""
        log.error("%s", why)
        if self.settings.model or self.settings.model_dir or self.settings.device not in ("auto", "cpu"):
            os._exit(FAILED_TO_START)  # sys.exit() would end this thread alone.
        self.starting = self._preparing = False
        others = [model.name for model in self.registry if self.state_of(model) == "installed"]
        log.warning("Still serving the installed models: %s", ", ".join(others) or "none")

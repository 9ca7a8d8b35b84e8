"""The base class of models that the toolkit runs.

Every command imports this file, so it leaves the heavy imports to the methods that need them.
"""

from __future__ import annotations

import hashlib
import shutil
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from .. import Check, Device, Event, Model, Options, Picture, Plan, Report, Request
from .source import Source

if TYPE_CHECKING:
    from .architecture import Architecture
    from .checkpoint import Checkpoint
    from .instance import Instance


class OnnxModel(Model):
    """A subclass gives a `name`, `capabilities`, a `source` and `describe`."""

    source: ClassVar[Source | Path]
    """Where to download the checkpoint from, or the folder that holds it."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._home = options.store / self.name.replace(":", "-").replace("/", "-")
        self._download: Source | None = None
        if options.model_dir:
            self._folder = options.model_dir
        elif isinstance(self.source, Path):
            self._folder = self.source
        else:
            self._folder, self._download = self._home / f"checkpoint-{self.source.revision[:12]}", self.source
        self._lock = threading.Lock()
        self._instance: Instance | None = None

    @abstractmethod
    def describe(self, checkpoint: Checkpoint) -> Architecture:
        """Read the checkpoint's configuration. Raise `ModelError` if it is another model's."""

    def installed(self) -> bool:
        return self._folder.is_dir()

    def prepare(self, report: Report, *, force: bool = False) -> None:
        if force:
            self.remove()
        if self._download and not self.installed():
            from .devices.targets import wish_of
            from .hub import download

            wish_of(self.options)  # A missing device is reported before gigabytes are fetched.
            download(self._download, self._folder, report)
        self.instance().prepare(report)

    def remove(self) -> None:
        self._instance = None
        if self._home.exists():
            shutil.rmtree(self._home)

    def check(self, report: Report) -> Check:
        from .hub import intact

        if self._download and not intact(self._download, self._folder):
            return Check(False, {"weights": f"damaged; run `flm pull {self.name} --force`"})
        return self.instance().check(report)

    def load(self) -> None:
        self.instance().load()

    def unload(self) -> None:
        self._instance = None

    def context_length(self) -> int:
        return self.instance().context if self.installed() else self.options.ctx_len

    def status(self) -> Mapping[str, object]:
        instance = self._instance
        return instance.status() if instance else {}

    @classmethod
    def devices(cls) -> Sequence[Device]:
        from .devices.targets import listing

        return listing()

    def plan(self, request: Request) -> Plan:
        prompt, answer, room = self.instance().plan(request)

        def steps() -> Iterator[
            Event
        ]:  # By the first step, the model may have been unloaded and loaded again.
            yield from self.instance().engine.generate(prompt, answer, room)

        return Plan(steps(), len(prompt.ids), self.instance().cached_tokens(prompt))

    def generate(self, request: Request) -> Iterator[Event]:
        return self.plan(request).steps

    def warm(self, pictures: Sequence[Picture]) -> Plan:
        prompt = self.instance().planner.assemble(list(pictures))

        def steps() -> Iterator[Event]:
            yield from self.instance().engine.warm(prompt)

        return Plan(steps(), len(prompt.ids))

    def instance(self) -> Instance:
        """The checkpoint, opened on first use."""
        with self._lock:
            if self._instance is None:
                from .checkpoint import Checkpoint
                from .instance import Instance

                checkpoint = Checkpoint(self._folder)
                origin = hashlib.sha256(bytes(self._folder.resolve())).hexdigest()[:12]
                converted = self._home / ("converted" if self._download else f"converted-{origin}")
                self._instance = Instance(checkpoint, self.describe(checkpoint), converted, self.options)
            return self._instance

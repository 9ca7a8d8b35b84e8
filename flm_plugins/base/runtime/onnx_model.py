"""The base class of models that the toolkit runs.

Every command imports this file, so it leaves the heavy imports to the methods that need them.
"""

from __future__ import annotations

import hashlib
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, cast

from flm_plugins.base import (
    Check,
    Device,
    Event,
    Message,
    Model,
    ModelError,
    Options,
    Picture,
    Plan,
    Question,
    Report,
    Request,
)

from .source import Source

if TYPE_CHECKING:
    from .architecture import Architecture
    from .checkpoint import Checkpoint
    from .engine.step import Engine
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
            self._folder, self._download = self._home / self.source.folder_name, self.source
        self._lock = threading.Lock()  # Guards `_instance`, which any thread may open.
        self._instance: Instance | None = None

    @abstractmethod
    def describe(self, checkpoint: Checkpoint) -> Architecture:
        """Read the checkpoint's configuration. Raise `ModelError` if it is another model's."""

    def installed(self) -> bool:
        if not self._folder.is_dir():
            return False
        from .storage.folders import damaged

        return not (self._download and damaged(self._folder))

    def prepare(self, report: Report, *, force: bool = False) -> None:
        from .storage.folders import delete

        if force:
            self.unload()
        with suppress(ModelError):  # `hf_hub_download` abandons these, and 0.1.0 used it.
            delete(self._home.glob("checkpoint-*/.cache/huggingface/download/*.incomplete"))
        if self._download and (force or not self.installed()):
            from .devices.targets import candidate_devices
            from .storage.hub import download

            candidate_devices(self.options)  # A missing device is reported before gigabytes are fetched.
            download(self._download, self._folder, report, self._vet, again=force)
        if force:  # Only now: a download that fails must leave the model as it was.
            delete([self._converted()])
        self.instance().prepare(report)

    def remove(self) -> None:
        """Only what the toolkit made goes: people may keep a checkpoint of their own in the store."""
        from .storage.folders import delete

        self.unload()
        made = [*self._home.glob("converted*"), *self._home.glob(f"checkpoint-{'[0-9a-f]' * 12}*")]
        made += [self._folder] if self._download and self._folder not in made else []
        own = None if self._download else self._folder.resolve()
        delete(path for path in made if not (own and own.is_relative_to(path.resolve())))
        with suppress(OSError):
            self._home.rmdir()

    def check(self, report: Report) -> Check:
        from .storage.folders import damaged

        if self._download and not self._folder.is_dir():
            return Check(False)
        if self._download and (names := damaged(self._folder, thorough=True)):
            return Check(False, {"damaged": f"{', '.join(names)}; run `flm pull {self.name} --force`"})
        return self.instance().check(report)

    def prepared(self) -> bool:
        instance = self._instance
        return bool(instance and instance.prepared and not instance.outdated)

    def load(self) -> None:
        instance = self.instance()
        instance.load()
        with self._lock:  # If the files changed meanwhile, another thread has opened the new ones.
            self._instance = instance

    def unload(self) -> None:
        with self._lock:
            self._instance = None

    def context_length(self) -> int:
        return self.instance().context if self._instance or self.installed() else self.options.ctx_len

    def status(self) -> Mapping[str, object]:
        instance = self._instance
        return instance.status() if instance else {}

    @classmethod
    def devices(cls) -> Sequence[Device]:
        from .devices.targets import listing

        return listing()

    def plan(self, request: Request) -> Plan:
        return self.instance().plan(request, self._engine)

    def generate(self, request: Request) -> Iterator[Event]:
        return self.plan(request).steps

    def score(self, messages: Sequence[Message], questions: Sequence[Question]) -> Plan:
        return self.instance().score(tuple(messages), list(questions), self._engine)

    def warm(self, pictures: Sequence[Picture]) -> Plan:
        return self.instance().warm(list(pictures), self._engine)

    def instance(self) -> Instance:
        """The checkpoint, opened on first use, and again if it changes before it is loaded."""
        with self._lock:
            if self._instance is None or self._instance.outdated:
                from .checkpoint import Checkpoint
                from .instance import Instance

                checkpoint = Checkpoint(self._folder)
                architecture = self.describe(checkpoint)
                self._instance = Instance(checkpoint, architecture, self._converted(), self.options)
            return self._instance

    def _vet(self, folder: Path) -> None:
        from .checkpoint import Configuration
        from .text import ChatFormat

        try:
            architecture = self.describe(cast("Checkpoint", Configuration(folder)))
        except FileNotFoundError:  # This `describe` reads the weights, so it must wait for them.
            return
        except AttributeError as error:
            if isinstance(error.obj, Configuration):  # The same, through a method of `Checkpoint`.
                return
            raise
        ChatFormat(folder, architecture.dialect, architecture.decoder.vocabulary)

    def _engine(self) -> Engine | None:
        instance = self._instance
        return instance.engine if instance else None

    def _converted(self) -> Path:
        """Each checkpoint folder has its own, so that switching between them converts nothing."""
        origin = hashlib.sha256(bytes(self._folder.resolve())).hexdigest()[:12]
        return self._home / ("converted" if self._download else f"converted-{origin}")

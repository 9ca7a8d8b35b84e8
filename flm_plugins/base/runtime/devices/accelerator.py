"""A model's parts on one device."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import onnxruntime as ort

from ... import ModelError
from ..decoder import Decoder
from ..parts import Parts
from ..sessions import Session
from ..store import building
from ..tower import Tower
from .gpu_decoder import GpuDecoder
from .padded_tower import FIRST_BUCKET, PaddedTower
from .placement import Placement, open_on, place, session_options
from .targets import Target

log = logging.getLogger(__name__)

_COMPILED = "compiled.onnx"


class Accelerator:
    def __init__(self, parts: Parts, target: Target) -> None:
        self.target = target
        self._parts = parts
        self.schemes: dict[str, str] = {}
        """The graph of each part that moves."""
        if target.provider.kind == "gpu":
            self.schemes["decoder"] = "fp32"
        if parts.architecture.vision:
            self.schemes["tower"] = "fp32" if self.schemes else f"static-{target.provider.opset}"
        self.placement: dict[str, dict[str, object]] = {}
        """Of each part that has been opened. Replaced and never changed, since any thread may read it."""

    def prepare(self) -> None:
        """Convert and compile what is missing."""
        if self.target.provider.kind == "npu":
            self._compile(FIRST_BUCKET)
        else:
            for part, scheme in self.schemes.items():
                self._parts.convert(part, scheme)

    def tower(self) -> Tower | None:
        if not (vision := self._parts.architecture.vision):
            return None
        if self.target.provider.kind == "npu":
            return PaddedTower(vision, self._open_bucket)
        return Tower(vision, self._open("tower"))

    def decoder(self) -> Decoder | None:
        """None if it stays on the CPU."""
        if "decoder" not in self.schemes:
            return None
        parts, device = self._parts, self.target.provider.short_name
        return GpuDecoder(parts.architecture.decoder, parts.checkpoint, self._open("decoder"), device)

    def _open(self, part: str) -> Session:
        path = self._parts.convert(part, self.schemes[part])
        session, placement = place(self.target, path, session_options(self._parts.threads))
        self._note(part, placement)
        return session

    def _open_bucket(self, bucket: int) -> Session:
        folder = self._compile(bucket)
        target, options = self._bucket_settings(bucket, folder)
        try:
            if target.provider.own_cache:
                session, placement = place(
                    target, self._parts.convert("tower", self.schemes["tower"]), options
                )
            else:  # The runtime now sees a single node, so the count is the one taken while compiling.
                session = open_on(target, folder / _COMPILED, options)
                placement = msgspec.json.decode((folder / "placement.json").read_bytes(), type=Placement)
        except ModelError as error:
            raise ModelError(f"{error} If the driver has changed, delete {folder}.") from error
        log.info("Opened the compiled tower for %d patches on %s: %s", bucket, target, placement)
        if bucket == FIRST_BUCKET:
            self._note("tower", placement)
        return session

    def _compile(self, bucket: int) -> Path:
        folder = self._parts.folder / f"compiled-{self.target.key()}-{bucket}"
        with building(folder) as partial:
            if partial:
                path = self._parts.convert("tower", self.schemes["tower"])
                target, options = self._bucket_settings(bucket, partial)
                if not target.provider.own_cache:
                    options.add_session_config_entry("ep.context_enable", "1")
                    options.add_session_config_entry("ep.context_file_path", str(partial / _COMPILED))
                label = f"Compiling the tower for {bucket} patches on {target}"
                log.info("%s. It can take minutes, once.", label)
                self._parts.report(label, 0, 1)
                placement = place(target, path, options)[1]
                (partial / "placement.json").write_bytes(msgspec.json.encode(placement))
                self._parts.report(label, 1, 1)
        return folder

    def _bucket_settings(self, bucket: int, folder: Path) -> tuple[Target, ort.SessionOptions]:
        target, options = self.target, session_options(self._parts.threads)
        options.add_free_dimension_override_by_name("patches", bucket)
        if target.provider.own_cache:
            target = replace(target, options={**target.options, "cache_dir": str(folder.resolve())})
        return target, options

    def _note(self, part: str, placement: Placement) -> None:
        where = {"kind": self.target.kind, "provider": self.target.provider.name, **asdict(placement)}
        self.placement = self.placement | {part: where}

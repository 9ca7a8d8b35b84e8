"""A model's parts on one device."""

import logging
from dataclasses import asdict
from pathlib import Path

import msgspec
import onnxruntime as ort

from ..engine.decoder import Decoder
from ..graphs.half_attention import HALF_ATTENTION
from ..graphs.quantisation.recipe import Recipe
from ..storage.conversions import EXACT, Conversions
from ..storage.folders import building, delete
from ..tuning.choice import Recipes
from .gpu_decoder import GpuDecoder
from .padded_tower import PaddedTower
from .placement import Placement, open_on, place, session_options
from .sessions import Session
from .targets import Target

log = logging.getLogger(__name__)

_COMPILED = "compiled.onnx"
_PLACEMENT = "placement.json"


class Accelerator:
    def __init__(self, conversions: Conversions, target: Target) -> None:
        self.target = target
        self.conversions = conversions
        self.recipes: Recipes = {}
        """The graph of each part that moves."""
        if target.provider.kind == "gpu":
            self.recipes["decoder"] = Recipe(HALF_ATTENTION) if target.provider.half_attention else EXACT
        if conversions.architecture.vision:
            self.recipes["tower"] = Recipe(f"static-{target.provider.opset}")
        self.placement: dict[str, dict[str, object]] = {}
        """Of each part that has been opened. Replaced and never changed, since any thread may read it."""

    def graphs(self) -> Recipes:
        """Those that a start reads. An EPContext model has its own copy of the weights."""
        return {} if self.target.provider.cache == "context" else self.recipes

    def forget_compiled(self) -> None:
        delete(
            path.parent
            for path in self.conversions.folder.glob(f"compiled-{self.target.key()}-*/{_PLACEMENT}")
        )

    def tower(self) -> PaddedTower | None:
        vision = self.conversions.architecture.vision
        return vision.open_on_device(self._open_bucket) if vision else None

    def decoder(self) -> Decoder | None:
        """None if it stays on the CPU."""
        if "decoder" not in self.recipes:
            return None
        conversions = self.conversions
        session, placement = place(self.target, self._graph("decoder"), session_options(conversions.threads))
        self._note("decoder", placement)
        return GpuDecoder(conversions.architecture.decoder, conversions.checkpoint, session, self.target)

    def _graph(self, part: str) -> Path:
        return self.conversions.convert(part, self.recipes[part])

    def _open_bucket(self, bucket: int) -> Session:
        if self.target.provider.cache:
            session, placement = self._open_compiled(bucket)
        else:
            session, placement = place(self.target, self._graph("tower"), self._bucket_options(bucket))
        log.info("Opened the tower for %d patches on %s: %s", bucket, self.target, placement)
        if "tower" not in self.placement:
            self._note("tower", placement)
        return session

    def _open_compiled(self, bucket: int) -> tuple[Session, Placement]:
        folder, options = self._compile(bucket), self._bucket_options(bucket)
        if self.target.provider.cache != "context":
            return place(self.target.caching_in(folder), self._graph("tower"), options)
        # The runtime now sees a single node, so the count is the one taken while compiling.
        placement = msgspec.json.decode((folder / _PLACEMENT).read_bytes(), type=Placement)
        return open_on(self.target, folder / _COMPILED, options), placement

    def _compile(self, bucket: int) -> Path:
        folder = self.conversions.folder / f"compiled-{self.target.key()}-{bucket}"
        with building(folder) as partial:
            if partial:
                target, path, options = self.target, self._graph("tower"), self._bucket_options(bucket)
                if target.provider.cache != "context":
                    target = target.caching_in(partial)
                else:
                    options.add_session_config_entry("ep.context_enable", "1")
                    options.add_session_config_entry("ep.context_file_path", str(partial / _COMPILED))
                label = f"Compiling the tower for {bucket} patches on {target}"
                log.info("%s. It can take minutes, once.", label)
                self.conversions.report(label, 0, 1)
                (partial / _PLACEMENT).write_bytes(msgspec.json.encode(place(target, path, options)[1]))
                self.conversions.report(label, 1, 1)
        return folder

    def _bucket_options(self, bucket: int) -> ort.SessionOptions:
        options = session_options(self.conversions.threads)
        options.add_free_dimension_override_by_name("patches", bucket)
        return options

    def _note(self, part: str, placement: Placement) -> None:
        where = {"kind": self.target.kind, "provider": self.target.provider.name, **asdict(placement)}
        self.placement = self.placement | {part: where}

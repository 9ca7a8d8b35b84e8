"""A model's graphs, converted on first use and kept on disk."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file, save

from flm_plugins.base import DownsampleMode, Options, Report

from ..architecture import Architecture
from ..checkpoint import Checkpoint
from ..devices.cpu import usable_cores
from ..devices.sessions import Session, open_session
from ..engine.decoder import Decoder, Head, build_head
from ..engine.snapshot import Opening
from ..engine.tower import TallyingTower, Tower
from ..graphs import Graph, Scheme, Weights
from ..graphs.half_attention import HALF_ATTENTION, HalfAttention
from ..graphs.ort_1_23 import has_linear_attention
from ..graphs.quantisation.audit import Audit, TowerAudit
from ..graphs.quantisation.calibration import Calibration, Observed
from ..graphs.quantisation.quantised import Quantised
from ..graphs.quantisation.quantised_tower import QuantisedTower
from ..graphs.quantisation.recipe import KEYS, Recipe
from ..graphs.quantisation.rounding import saturates
from ..graphs.reuse import ReuseLimit
from ..graphs.static import OPSETS, Static
from .folders import adopt, building, damaged, delete, delete_unless_locked, locked

FORMAT = 12
"""Raise it when the graphs or the way to choose them change: what was converted before is then rebuilt."""

EXACT = Recipe("fp32")
AUDIT = Recipe("audit", {KEYS: "int8"})
OBSERVED = Recipe("observed")
_CHANNELS, _OPENING = "channels.safetensors", "opening.safetensors"


class Conversions:
    def __init__(
        self, checkpoint: Checkpoint, architecture: Architecture, home: Path, options: Options, report: Report
    ) -> None:
        """`home` holds conversions of this checkpoint alone."""
        self.checkpoint = checkpoint
        self.architecture = architecture
        self.report = report
        self.names = ["tower"] * (architecture.vision is not None) + ["decoder", "head"]
        self.folder = home / f"v{FORMAT}-{checkpoint.fingerprint}"
        self._tower_suffix = ""
        """It keeps the folders of another mode's tower apart."""
        self._scratch = self.folder / "measuring.partial"
        self._measuring = False
        self.threads = options.threads or usable_cores()

    def in_mode(self, mode: DownsampleMode) -> "Conversions":
        """Return conversions whose tower is that mode's, with a calibration of its own."""
        assert self.architecture.vision
        other = copy(self)
        other.architecture = replace(self.architecture, vision=self.architecture.vision.in_mode(mode))
        other._tower_suffix, other._measuring = f"-{mode}", False
        other.report = lambda *_: None  # The progress bar was for the start, which is over.
        return other

    def tower(self, recipe: Recipe, *, reuses: bool = False) -> Tower | None:
        vision = self.architecture.vision
        return Tower(vision, self._open("tower", recipe), reuses=reuses) if vision else None

    def decoder(self, recipe: Recipe) -> Decoder:
        decoder = Decoder(self.architecture.decoder, self.checkpoint, self._open("decoder", recipe))
        if recipe not in (EXACT, OBSERVED):
            decoder.opening = Opening.from_arrays(load_file(self._calibration("decoder") / _OPENING))
        return decoder

    def head(self, recipe: Recipe) -> Head:
        return Head(self.architecture.decoder, self.checkpoint, self._open("head", recipe))

    def tallying_tower(self, recipe: Recipe) -> TallyingTower | None:
        vision = self.architecture.vision
        return TallyingTower(vision, self._open("tower", recipe)) if vision else None

    @property
    def calibrated(self) -> bool:
        """Only then can a part be converted to eight bits."""
        return not damaged(self._calibration("tower"))

    def calibrate(self, calibration: Calibration, opening: Opening) -> None:
        """The first is kept, so that a graph comes out the same whenever it is rebuilt."""
        with building(self._calibration("tower")) as partial_folder:
            if partial_folder:
                (partial_folder / _CHANNELS).write_bytes(save(calibration))
                (partial_folder / _OPENING).write_bytes(save(opening.arrays()))

    def convert(self, part: str, recipe: Recipe) -> Path:
        """The graph of `tower`, `decoder` or `head`."""
        folder = self.folder / self._name_of(part, recipe)
        if self._measuring and damaged(folder):
            folder = self._scratch / folder.name
        with building(folder) as partial_folder:
            if partial_folder:
                build, width, size = self._description(part)
                done, label = 0, f"Converting the {part} to {recipe.label}"

                def on_read(count: int) -> None:
                    nonlocal done
                    self.report(label, done, size)
                    done += count

                writer = self._scheme(part, recipe, partial_folder / "graph.onnx", width)
                if recipe.reuse_layers is not None and (vision := self.architecture.vision):
                    writer.reuse_limit = ReuseLimit(recipe.reuse_layers, vision.reuse_cell**2)
                build(writer, Weights(self.checkpoint, on_read))
                writer.graph.save()
                self.report(label, size, size)
        return folder / "graph.onnx"

    @contextmanager
    def measuring(self) -> Iterator[list[Mapping[str, Recipe]]]:
        """Graphs converted meanwhile go to a scratch folder, and only those added to the list outlive it.

        Processes take turns at it. What a killed one left there, the next one uses.
        """
        kept: list[Mapping[str, Recipe]] = []
        with locked(self._scratch):
            self._measuring = True
            try:
                yield kept
                for name in {self._name_of(*each) for recipes in kept for each in recipes.items()}:
                    adopt(self._scratch / name, self.folder / name)
            finally:
                self._measuring = False
                shutil.rmtree(self._scratch, ignore_errors=True)

    def sweep(self) -> None:
        """Free what a killed measurement left, and conversions in other formats or of other contents."""
        for stale in {self._scratch, *self.folder.parent.glob("v*/")} - {self.folder}:
            delete_unless_locked(stale)

    def discard_damaged(self) -> list[str]:
        """Read every stored byte, and delete what has changed, so that it is built again. Name those."""
        folders = [path for path in self.folder.glob("*") if path.is_dir() and path.suffix != ".partial"]
        broken = [folder for folder in folders if damaged(folder, thorough=True)]
        delete(broken)
        return sorted(folder.name for folder in broken)

    def _name_of(self, part: str, recipe: Recipe) -> str:
        """Runtimes and processors of different ages may share a store, and their graphs differ."""
        unfused = part == "decoder" and not has_linear_attention()
        return f"{part}{self._suffix(part)}-{recipe.name}{'-unfused' * unfused}{'-avx2' * saturates()}"

    def _calibration(self, part: str) -> Path:
        return self.folder / f"calibration{self._suffix(part)}"

    def _suffix(self, part: str) -> str:
        return self._tower_suffix if part == "tower" else ""

    def _scheme(self, part: str, recipe: Recipe, path: Path, width: int) -> Scheme:
        if recipe.scheme in OPSETS:
            return Static(Graph(path, OPSETS[recipe.scheme]), width)
        if recipe.scheme == HALF_ATTENTION:
            return HalfAttention(Graph(path), width)
        if recipe in (EXACT, OBSERVED):
            return (Scheme if recipe == EXACT else Observed)(Graph(path), width)
        served, audit = (QuantisedTower, TowerAudit) if part == "tower" else (Quantised, Audit)
        calibration = load_file(self._calibration(part) / _CHANNELS)
        return (audit if recipe == AUDIT else served)(Graph(path), width, recipe, calibration)

    def _description(self, part: str) -> tuple[Callable[[Scheme, Weights], None], int, int]:
        """How to build a part, the width of its stream, and its number of parameters."""
        decoder, vision, count = self.architecture.decoder, self.architecture.vision, self.checkpoint.count
        if part == "head":
            return partial(build_head, decoder), decoder.width, count(decoder.head)
        if part == "decoder":
            return decoder.build, decoder.width, count(decoder.prefix) - count(decoder.embeddings)
        assert vision
        return vision.build, vision.tower.width, sum(map(count, vision.prefixes))

    def _open(self, part: str, recipe: Recipe) -> Session:
        return open_session(self.convert(part, recipe), self.threads)

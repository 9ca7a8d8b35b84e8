"""A model's graphs, converted on first use and kept on disk."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

from .. import Options, Report
from .architecture import Architecture
from .checkpoint import Checkpoint
from .cpu import usable_cores
from .decoder import Decoder
from .graphs import SCHEMES, TOWER_SCHEMES, Graph, Scheme, Weights
from .graphs.delta_rule import has_linear_attention
from .graphs.static import OPSETS, Static
from .head import Head, build_head
from .manifest import damaged
from .sessions import Session, open_session
from .store import building, delete, remembered
from .tower import Tower

FORMAT = 8
"""Raise it when the graphs change: what was converted before is then rebuilt."""


class Parts:
    def __init__(
        self, checkpoint: Checkpoint, architecture: Architecture, home: Path, options: Options, report: Report
    ) -> None:
        """`home` holds conversions of this checkpoint alone; those of its earlier contents are deleted."""
        self.checkpoint = checkpoint
        self.architecture = architecture
        self.report = report
        self.folder = home / f"v{FORMAT}-{checkpoint.fingerprint}"
        self.threads = options.threads or usable_cores()
        for stale in set(home.glob("v*")) - {self.folder}:
            shutil.rmtree(stale, ignore_errors=True)

    def tower(self, scheme: str) -> Tower | None:
        vision = self.architecture.vision
        return Tower(vision, self._open("tower", scheme)) if vision else None

    def decoder(self, scheme: str) -> Decoder:
        return Decoder(self.architecture.decoder, self.checkpoint, self._open("decoder", scheme))

    def head(self, scheme: str) -> Head:
        return Head(self.architecture.decoder, self.checkpoint, self._open("head", scheme))

    def convert(self, part: str, scheme: str) -> Path:
        """The graph of `tower`, `decoder` or `head`."""
        folder = self._folder_of(part, scheme)
        with building(folder) as partial_folder:
            if partial_folder:
                build, width, size = self._recipe(part)
                done, label = 0, f"Converting the {part} to {scheme}"

                def on_read(count: int) -> None:
                    nonlocal done
                    self.report(label, done, size)
                    done += count

                path = partial_folder / "graph.onnx"
                if scheme in OPSETS:
                    writer: Scheme = Static(Graph(path, OPSETS[scheme]), width)
                else:
                    writer = (TOWER_SCHEMES if part == "tower" else SCHEMES)[scheme](Graph(path), width)
                build(writer, Weights(self.checkpoint, on_read))
                writer.graph.save()
                self.report(label, size, size)
        return folder / "graph.onnx"

    @contextmanager
    def measuring(self) -> Iterator[set[tuple[str, str]]]:
        """Graphs converted meanwhile are deleted afterwards, but for each (part, scheme) added to the set.

        What was there before is noted on disk, or a killed measurement would leave its fp32 for good.
        """
        note = self.folder / "before-measuring" / "graphs.json"
        kept = remembered(note, set[tuple[str, str]], self._converted)
        try:
            yield kept
        finally:
            for part, scheme in self._converted() - kept:
                shutil.rmtree(self._folder_of(part, scheme), ignore_errors=True)
            delete([note.parent])

    def discard_damaged(self) -> list[str]:
        """Read every stored byte, and delete what has changed, so that it is built again. Name those."""
        folders = [path for path in self.folder.glob("*") if path.is_dir() and path.suffix != ".partial"]
        broken = [folder for folder in folders if damaged(folder, thorough=True)]
        delete(broken)
        return sorted(folder.name for folder in broken)

    def _converted(self) -> set[tuple[str, str]]:
        graphs = product(("tower", "decoder", "head"), [*SCHEMES, *OPSETS])
        return {(part, scheme) for part, scheme in graphs if self._folder_of(part, scheme).is_dir()}

    def _folder_of(self, part: str, scheme: str) -> Path:
        """Runtimes of different ages may share a store, and their decoders differ."""
        suffix = "-unfused" if part == "decoder" and not has_linear_attention() else ""
        return self.folder / f"{part}-{scheme}{suffix}"

    def _recipe(self, part: str) -> tuple[Callable[[Scheme, Weights], None], int, int]:
        """How to build a part, the width of its stream, and its number of parameters."""
        decoder, vision, count = self.architecture.decoder, self.architecture.vision, self.checkpoint.count
        if part == "head":
            return partial(build_head, decoder), decoder.width, count(decoder.head)
        if part == "decoder":
            return decoder.build, decoder.width, count(decoder.prefix) - count(decoder.embeddings)
        assert vision
        return vision.build, vision.tower.width, sum(map(count, vision.prefixes))

    def _open(self, part: str, scheme: str) -> Session:
        return open_session(self.convert(part, scheme), self.threads)

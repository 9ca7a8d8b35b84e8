"""Proving the reuse of key frames. It makes two claims, and each is measured by itself.

1. What is called unchanged differs from the key frame by noise alone.
2. The tower on the changed cells is near the tower on a composite: those cells, laid over the key frame.

The frames themselves would be the wrong reference for the second claim. Their unchanged cells have fresh
sensor noise, so that comparison mostly measures how the decoder takes noise.
"""

import sys
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ..architecture import Vision
from ..engine.caches import ViewCache
from ..engine.prompt import Planner, View
from ..engine.tower import Tower, cells_to_encode, sketch_view
from ..storage.conversions import EXACT, OBSERVED, Conversions
from .choice import Choice, Recipes, ReuseProof
from .probes import Probes, finite_kl
from .scenes import StagedRecording, recordings, video_requests

_NOISE_RANGE = 2
"""In standard deviations: the range within which a sensor's noise keeps 95 % of its values."""


def choose_reuse(conversions: Conversions, planner: Planner, choice: Choice) -> Choice:
    """Add the proof of reuse to the choice. If reuse strays, find the most layers in which it does not."""
    prover = ReuseProver(conversions, planner)
    prove = cache(lambda layers: prover.prove(choice.with_reuse_layers(layers)))
    choice = replace(choice, video=(full := prove(None)))
    if full.stale_cells or not full.objection:
        return choice
    # Errors grow with depth, and each try costs a conversion, so the search goes by halves.
    fewer = range(1, prover.vision.reuse_layers)
    if layers := bisect_left(fewer, True, key=lambda layers: bool(prove(layers).objection)):
        return replace(choice, recipes=choice.with_reuse_layers(layers), shallow_video=prove(layers))
    return choice


class ReuseProver:
    """It holds the answers of the fp32 model about composites, and compares others with them."""

    def __init__(self, conversions: Conversions, planner: Planner) -> None:
        self._conversions, self._probes = conversions, Probes(planner, video_requests())
        self._tick = partial(conversions.report, "Measuring the reuse of key frames")
        exact = conversions.tallying_tower(OBSERVED)  # Calibration has converted this fp32 graph already.
        assert exact
        self.vision, views = exact.vision, encode_composites(exact, self._probes.views)
        del exact  # One fp32 part is in memory at a time.
        self._probes.record(views, conversions.decoder(OBSERVED), conversions.head(EXACT), self._tick)
        self._stale_cells = sum(stale_cells(self.vision, recording) for recording in recordings())

    def prove(self, recipes: Recipes) -> ReuseProof:
        """The model runs as it would be served, so the bound covers rounding and reuse together."""
        conversions = self._conversions
        views = self._probes.encode(conversions.tower(recipes["tower"], reuses=True))
        decoder, head = conversions.decoder(recipes["decoder"]), conversions.head(recipes["head"])
        agreement = self._probes.compare(views, decoder, head, self._tick)
        return ReuseProof(self._stale_cells, replace(agreement, mean_kl=finite_kl(agreement.mean_kl)))


def stale_cells(vision: Vision, recording: StagedRecording) -> int:
    """Count the cells that are called unchanged although the scene has changed by more than the noise."""
    (key, *frames), (clean_key, *clean_frames) = (
        [vision.cut(picture)[0] for picture in pictures] for pictures in (recording.frames, recording.clean)
    )
    side, count = vision.reuse_cell * vision.tower.patch, 0
    for frame, clean in zip(frames, clean_frames, strict=True):
        unchanged = ~cells_to_encode(vision, sketch_view(vision, key), frame)
        squares = np.square(np.subtract(clean, clean_key, dtype=np.float32))
        change = squares.reshape(len(unchanged), side, -1, side * 3).mean(axis=(1, 3))
        count += int(np.sum(np.sqrt(change[unchanged]) > _NOISE_RANGE * recording.noise))
    return count


def encode_composites(tower: Tower, views: Iterable[View]) -> ViewCache:
    """Encode each view whole, with its key frame's pixels wherever reuse would take the key frame's rows."""
    vision, cache = tower.vision, ViewCache(sys.maxsize)
    side = vision.reuse_cell * vision.tower.patch
    for view in {view.key: view for view in views}.values():
        pixels = vision.cut(view.picture)[view.index]
        if view.base:
            key = vision.cut(view.base.picture)[view.index]
            changed = cells_to_encode(vision, sketch_view(vision, key), pixels)
            pixels = np.where(changed.repeat(side, axis=0).repeat(side, axis=1)[..., None], pixels, key)
        cache.put(view.key, *tower.encode([pixels]))
    return cache

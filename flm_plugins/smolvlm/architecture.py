"""SmolVLM's parts: a SigLIP tower, a pixel shuffle with one projection, and a Llama decoder."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from flm_plugins.base import Picture, Sampling
from flm_plugins.base.runtime.architecture import Architecture, Layout, Markup, Pixels, Vision, text_positions
from flm_plugins.base.runtime.checkpoint import Checkpoint, Config
from flm_plugins.base.runtime.graphs import Llama, Scheme, Siglip, Weights
from flm_plugins.base.runtime.text import Dialect

from .narration import narrate
from .tiling import Size, Tiling

_PLACEHOLDER = "<image>"
_EDGE = "<fake_token_around_image>"

DIALECT = Dialect(
    # The checkpoint names no settings, and a model this small invents a lot at temperature 1.
    sampling=Sampling(temperature=0.2, top_p=0.9, top_k=50),
    picture_marker=_PLACEHOLDER,
    strip_answer=True,
    narrate=narrate,
)


class SmolVision(Vision):
    prefixes = ("model.vision_model", "model.connector")
    reuse_cell = 1

    def __init__(self, config: Config, processor: Config) -> None:
        self.tower = Siglip(config["vision_config"], processor)
        self.reuse_layers = math.ceil(self.tower.layers / 4)  # Later layers depend on far patches.
        self.merges = (config["scale_factor"],)
        self.placeholder = config["image_token_id"]
        self._tiling = Tiling(processor["max_image_size"]["longest_edge"], processor["size"]["longest_edge"])
        self._video_edge: int | None = (
            processor.get("video_sampling", {}).get("video_size", {}).get("longest_edge")
        )
        self._view_tokens = (self._tiling.tile // self.tower.patch // self.merges[0]) ** 2
        self._output_width: int = config["text_config"]["hidden_size"]

    def lay_out(self, pictures: Sequence[Picture], markup: Markup) -> list[Layout]:
        tilings = list(map(self._tiling_for, pictures))
        grids = [tiling.grid(p.size, p.max_slices) for tiling, p in zip(tilings, pictures, strict=True)]
        ids = {grid: markup(self._spell(grid)) for grid in set(grids)}
        return [
            Layout(ids[grid], text_positions(len(ids[grid])), variant=tiling.longest_edge)
            for grid, tiling in zip(grids, tilings, strict=True)
        ]

    def cut(self, picture: Picture) -> list[Pixels]:
        views = self._tiling_for(picture).views(Image.fromarray(picture.pixels), picture.max_slices)
        return [np.asarray(view) for view in views]

    def build(self, s: Scheme, weights: Weights) -> None:
        w = weights["model.vision_model"]
        stream = self.tower.embed(s, w)
        s.begin_reuse()
        for index in range(self.tower.layers):
            stream = self.tower.layer(s, w[f"encoder.layers.{index}"], stream)
            if index + 1 == self.reuse_layers:
                stream = s.end_reuse(stream)
        # The patches arrive square by square, so the pixel shuffle is a reshape.
        joined = self.tower.width * self.merges[0] ** 2
        x = s.graph.reshape(self.tower.finish(s, w, stream), 1, -1, joined)
        projection = weights["model.connector"].dense("modality_projection.proj", joined, self._output_width)
        s.graph.output("embeddings", s.dense(x, projection))

    def _tiling_for(self, picture: Picture) -> Tiling:
        tiling = self._tiling
        if picture.max_slices == 1:
            edge = None if picture.time is None else self._video_edge
            return replace(tiling, longest_edge=edge) if edge else tiling
        return tiling if picture.enlarge else tiling.for_size(picture.size)

    def _spell(self, grid: Size) -> str:
        rows, columns = grid
        view = _PLACEHOLDER * self._view_tokens
        lines = [
            "".join(f"{_EDGE}<row_{row + 1}_col_{column + 1}>{view}" for column in range(columns))
            for row in range(rows)
        ]
        whole = f"{_EDGE}<global-img>{view}{_EDGE}"
        return "\n".join([*lines, "", whole]) if rows else whole


def describe(checkpoint: Checkpoint, model_type: str) -> Architecture:
    config = checkpoint.config
    config.require("model_type", model_type)
    decoder = Llama(config["text_config"], "model.text_model", tied=config.get("tie_word_embeddings", False))
    return Architecture(DIALECT, decoder, SmolVision(config, checkpoint.json("preprocessor_config.json")))

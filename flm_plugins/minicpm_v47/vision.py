"""MiniCPM-V's side of pictures: their limits, and the graph from patches to embeddings."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import count, takewhile

import numpy as np

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, DownsampleMode, Picture, RequestError
from flm_plugins.base.runtime.architecture import Layout, Markup, Pixels, Positions, Vision
from flm_plugins.base.runtime.checkpoint import Config
from flm_plugins.base.runtime.devices.padded_tower import OpenBucket
from flm_plugins.base.runtime.graphs import Scheme, Siglip, Value, Weights

from .layout import lay_out_canvas, numbered
from .npu import NpuTower
from .slicing import Slicing, plan_slicing

MAX_PICTURE_TOKENS = 17_300
"""In one request. FastFlowLM's limit: 235 frames of 398x224."""
MAX_VIEW_PATCHES = 4096
"""A view usually has about 1,000. Only a sliver has more, and attention costs their square."""

_WINDOW = 4
"""Patches in a 2x2 merge."""
_MERGES = {"16x": (2, 2), "4x": (2,)}
"""The 4x mode leaves out the merge inside the tower, and keeps the projector's."""


class MiniCpmVision(Vision):
    prefixes = ("model.vision_tower", "model.merger")

    def __init__(
        self, config: Config, processor: Config, mode: DownsampleMode = DEFAULT_DOWNSAMPLE_MODE
    ) -> None:
        config.require("downsample_mode", "16x")
        config.require("merger_times", 1)
        self._config, self._processor = config, processor
        self.downsample_mode, self.merges = mode, _MERGES[mode]
        if mode == "16x":
            self.reuse_cell, self.reuse_layers = 2, config["insert_layer_id"] + 1
        self.tower = Siglip(config["vision_config"], processor)
        self.placeholder = config["image_token_id"]
        self._video_placeholder: int = config["video_token_id"]
        self._newline: int = config["newline_id"]
        self._merge_after: int | None = config["insert_layer_id"] if mode == "16x" else None
        self._output_width: int = config["text_config"]["hidden_size"]
        self._scale: int = processor.get("scale_resolution", 448)

    def in_mode(self, mode: DownsampleMode) -> "MiniCpmVision":
        return MiniCpmVision(self._config, self._processor, mode)

    def lay_out(self, pictures: Sequence[Picture], markup: Markup) -> list[Layout]:
        canvas = cache(lambda slicing, cell, placeholder: lay_out_canvas(slicing, cell, markup, placeholder))
        layouts, numbers, tokens = [], count(), 0
        for picture in pictures:
            slicing, cell = self._slicing(picture), self._cell(picture)
            if picture.time is None:
                layouts.append(numbered(next(numbers), canvas(slicing, cell, self.placeholder), markup))
                tokens += 1  # The template puts a newline after each.
            else:
                layouts.append(canvas(slicing, cell, self._video_placeholder))
            tokens += len(layouts[-1].ids)
        if tokens > MAX_PICTURE_TOKENS:
            fine = any(picture.downsample_mode == "4x" for picture in pictures)
            remedy = "allow fewer slices, or leave the 4x mode" if fine else "or allow fewer slices"
            raise RequestError(
                f"The {len(pictures)} pictures take {tokens} prompt tokens, and the limit is "
                f"{MAX_PICTURE_TOKENS}. Send fewer frames, {remedy}.",
                "messages",
            )
        return layouts

    def positions_after(self, layout: Layout, ids: Sequence[int]) -> Positions:
        """Newlines right after a picture belong to it, and sit at its origin."""
        newlines = len(list(takewhile(lambda token: token == self._newline, ids)))
        origin = np.full((newlines, 3), layout.positions[-1, 0])
        return np.concatenate([origin, super().positions_after(layout, ids[newlines:])])

    def cut(self, picture: Picture) -> list[Pixels]:
        return self._slicing(picture).cut(picture.pixels)

    def open_on_device(self, open_bucket: OpenBucket) -> NpuTower:
        return NpuTower(self, open_bucket)

    def build(self, s: Scheme, weights: Weights) -> None:
        w = weights["model.vision_tower"]
        stream = self.tower.embed(s, w)
        if self.reuse_cell:
            s.begin_reuse()
        for index in range(self.tower.layers):
            stream = self.tower.layer(s, w[f"encoder.layers.{index}"], stream)
            if index == self._merge_after:
                stream = s.end_reuse(self._merge(s, w["vit_merger"], stream))
        s.graph.output(
            "embeddings", self._project(s, weights["model.merger.mlp.0"], self.tower.finish(s, w, stream))
        )

    def _merge(self, s: Scheme, w: Weights, stream: Value) -> Value:
        """Attend inside each 2x2 window, then make one row of it."""
        g, tower = s.graph, self.tower
        joined, inner = _WINDOW * tower.width, _WINDOW * tower.mlp_width
        stream = tower.attend(s, w, stream, _WINDOW)
        update = s.gelu_mlp(
            g.reshape(stream, 1, -1, joined),
            w.layer_norm("pre_norm", joined, tower.epsilon),
            w.dense("linear_1", joined, inner, bias=True),
            w.dense("linear_2", inner, tower.width, bias=True),
        )
        return g.op("Add", s.pool(stream, _WINDOW), update)

    def _project(self, s: Scheme, w: Weights, x: Value) -> Value:
        joined = _WINDOW * self.tower.width
        x = s.norm(s.graph.reshape(x, 1, -1, joined), w.layer_norm("pre_norm", joined, 1e-6))
        x = s.gelu(s.dense(x, w.dense("linear_1", joined, joined, bias=True)), exact=True)
        return s.dense(x, w.dense("linear_2", joined, self._output_width, bias=True))

    def _cell(self, picture: Picture) -> int:
        """Return the side of the square of pixels behind one token."""
        return self.tower.patch * math.prod(_MERGES[picture.downsample_mode])

    def _slicing(self, picture: Picture) -> Slicing:
        slicing = plan_slicing(picture.size, picture.max_slices, self._scale, self._cell(picture))
        patches = max(math.prod(slicing.overview), math.prod(slicing.slice)) // self.tower.patch**2
        if patches > MAX_VIEW_PATCHES:
            height, width = picture.size
            raise RequestError(
                f"{picture.origin or 'picture'}: {width}x{height} is too thin. It would make a view of "
                f"{patches} patches, and the limit is {MAX_VIEW_PATCHES}.",
                "messages",
            )
        return slicing

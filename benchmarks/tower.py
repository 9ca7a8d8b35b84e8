"""How far the `int8` tower is from transformers' fp32 on SigLIP-400M: `python -m benchmarks.tower`.

That tower has the shape of MiniCPM-V's, and real outliers. It is calibrated as a served one is, and the
pictures here took no part in that, or in choosing the scheme. It needs the `oracle` extra.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import click
import numpy as np
from PIL import Image

from flm_plugins.base import Picture
from flm_plugins.base.runtime.architecture import Layout, Markup, Pixels, Vision
from flm_plugins.base.runtime.checkpoint import Checkpoint
from flm_plugins.base.runtime.devices.cpu import usable_cores
from flm_plugins.base.runtime.devices.sessions import Session, open_session
from flm_plugins.base.runtime.engine.tower import TallyingTower, Tower
from flm_plugins.base.runtime.graphs import Graph, Scheme, Siglip, Weights
from flm_plugins.base.runtime.graphs.quantisation.calibration import Observed, summarise
from flm_plugins.base.runtime.graphs.quantisation.quantised_tower import QuantisedTower
from flm_plugins.base.runtime.graphs.quantisation.recipe import Recipe
from flm_plugins.base.runtime.tuning.scenes import built_in_requests
from tools import random_checkpoint, siglip
from tools.photographs import photograph

from .machine import machine
from .material import clip, sample
from .workspace import tiny_option

SIDE = 378


@dataclass(frozen=True)
class Result:
    picture: str
    row_error: float
    """The mean of |row - fp32's| / |fp32's|, after the last norm."""
    pooled_cosine: float


class BareTower(Vision):
    merges = ()

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.tower = Siglip(checkpoint.config["vision_config"], checkpoint.json("preprocessor_config.json"))

    def lay_out(self, pictures: Sequence[Picture], markup: Markup) -> list[Layout]:
        raise NotImplementedError("it has no decoder")

    def cut(self, picture: Picture) -> list[Pixels]:
        return [np.asarray(Image.fromarray(picture.pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC))]

    def build(self, s: Scheme, weights: Weights) -> None:
        w = weights[siglip.PREFIX]
        stream = self.tower.embed(s, w)
        for index in range(self.tower.layers):
            stream = self.tower.layer(s, w[f"encoder.layers.{index}"], stream)
        s.graph.output("embeddings", self.tower.finish(s, w, stream))

    def open(self, path: Path, scheme: Callable[[Graph, int], Scheme]) -> Session:
        graph = Graph(path)
        self.build(scheme(graph, self.tower.width), Weights(self._checkpoint, lambda size: None))
        graph.save()
        return open_session(path, usable_cores())


def pictures() -> Iterator[tuple[str, Pixels]]:
    files = {
        "Photograph": ("home.jpg", "messi5.jpg", "fruits.jpg"),
        "Scan": ("imageTextN.png", "notes.png", "sudoku.png"),
        "Cartoon": ("HappyFish.jpg",),
    }
    for kind, names in files.items():
        for name in names:
            with Image.open(sample(name)) as image:
                yield f"{kind}, {name}", np.asarray(image.convert("RGB"))
    with av.open(sample("Megamind.avi")) as video:
        for number, frame in itertools.islice(enumerate(video.decode(video=0)), 40, 200, 120):
            yield f"Cartoon, Megamind.avi at frame {number}", frame.to_ndarray(format="rgb24")
    (street,) = clip(1, start=300)
    yield "Camera, vtest.avi", street
    noise = np.random.default_rng(0).normal(0, 3, street.shape)
    yield "Night, vtest.avi dimmed, with noise", (street * 0.15 + noise).clip(0, 255).astype(np.uint8)
    yield "Night, hubble_deep_field.jpg", photograph("hubble_deep_field.jpg")


def measure(folder: Path, count: int | None = None) -> list[Result]:
    """`count` limits the pictures, both those that calibrate and those that are measured."""
    import torch
    from transformers import SiglipVisionModel

    vision, named = BareTower(Checkpoint(folder)), dict(itertools.islice(pictures(), count))
    views = [vision.cut(Picture(pixels))[0] for pixels in named.values()]
    with tempfile.TemporaryDirectory() as scratch:
        observed = TallyingTower(vision, vision.open(Path(scratch, "observed.onnx"), Observed))
        shown = dict.fromkeys(
            each for request in built_in_requests(pictures=True) for each in request.pictures
        )
        observed.encode([vision.cut(picture)[0] for picture in list(shown)[:count]])
        calibration = summarise(observed.states)
        del observed
        session = vision.open(
            Path(scratch, "int8.onnx"), lambda g, width: QuantisedTower(g, width, Recipe("int8"), calibration)
        )
        found = Tower(vision, session).encode(views)

    model, results = SiglipVisionModel.from_pretrained(folder), []
    for name, view, embeddings in zip(named, views, found, strict=True):
        with torch.no_grad():
            exact = model(torch.tensor(view).permute(2, 0, 1)[None] / 127.5 - 1)
            rows, ours = exact.last_hidden_state, torch.tensor(embeddings)[None]
            error = ((ours - rows).norm(dim=-1) / rows.norm(dim=-1)).mean()
            cosine = torch.cosine_similarity(model.head(ours), exact.pooler_output)
        results.append(Result(name, float(error), float(cosine)))
    return results


@click.command(help=__doc__)
@tiny_option
def main(tiny: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = (
            measure(random_checkpoint.write_siglip(Path(scratch)), 2) if tiny else measure(siglip.download())
        )
    mean, worst = np.mean([r.row_error for r in results]), min(r.pooled_cosine for r in results)
    print("| Picture | Mean row error | Pooled cosine |\n|---|---|---|")
    for result in *results, Result("The mean, and the worst", float(mean), worst):
        print(f"| {result.picture} | {result.row_error:.3f} | {result.pooled_cosine:.5f} |")
    print(f"\nOn {machine()}.")


if __name__ == "__main__":
    main()

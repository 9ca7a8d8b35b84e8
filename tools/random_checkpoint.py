"""Write a MiniCPM-V 4.7 checkpoint of seeded random weights, for tests and benchmarks. It needs no torch.

There are small ones of SmolVLM and SigLIP too, for the tiny forms of the benchmarks.
"""

import itertools
import json
import math
import zlib
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from . import layout, siglip, small_smolvlm

_TOWER = "model.vision_tower."

# As in the published model, the tower's MLP is no multiple of 64 wide and its heads are no power of two.
SMALL_VISION = {"hidden_size": 96, "intermediate_size": 176, "num_attention_heads": 4, "num_hidden_layers": 4}
SMALL_TEXT = {
    "hidden_size": 128,
    "intermediate_size": 208,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 3,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_theta": 1000, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}

# Against 1 / sqrt(inputs). With blurred attention and flat logits, a wrong model would pass for a right one.
GAINS = {
    "lm_head": 4.0,
    "q_proj": 1.5,
    "k_proj": 1.5,
    "patch_embedding": 2.0,
    **dict.fromkeys(("o_proj", "out_proj", "down_proj", "fc2"), 0.5),
}


def write_small(folder: Path, *, seed: int = 0, published_text: bool = False) -> Path:
    """A model of 4 MB with the toy's tokenizer and template, or of 130 MB with the published ones."""
    layout.copy_files(layout.published_files() if published_text else layout.TOY, folder, layout.TEXT_FILES)
    layout.write_configs(folder, SMALL_TEXT, SMALL_VISION)
    return _write_weights(folder, seed)


def write_full(folder: Path, *, seed: int = 0) -> Path:
    """The published checkpoint in all but the values of its weights: 3.1 GB."""
    layout.copy_files(layout.published_files(), folder, layout.PUBLISHED_FILES)
    return _write_weights(folder, seed)


def write_stand_in(folder: Path, *, seed: int = 0) -> Path:
    """The full size again, as like the real checkpoint as can be had without it.

    The tower is SigLIP-400M's. The decoder is random, but without the gains above: those make it chaotic,
    which a trained one is not. It is initialised as GPT-2 was, with embeddings of the size at which its
    answers depend on the frames about as much as a small trained model's do.
    """
    layout.copy_files(layout.published_files(), folder, layout.PUBLISHED_FILES)
    config = json.loads((folder / "config.json").read_bytes())
    side = config["vision_config"]["image_size"] // config["vision_config"]["patch_size"]
    tower = siglip.tower_tensors(side, config["insert_layer_id"])
    residual = 0.02 / math.sqrt(2 * config["text_config"]["num_hidden_layers"])
    deviations = {"embed_tokens": 0.25, **dict.fromkeys(("o_proj", "out_proj", "down_proj"), residual)}

    def make(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if name.startswith(_TOWER):
            return tower[name.removeprefix(_TOWER)]
        if len(shape) != 2:
            return _tensor(name, shape, seed, *_distribution(name, shape))
        return _tensor(name, shape, seed, 0, deviations.get(name.split(".")[-2], 0.02))

    return _write(folder, make)


def write_smolvlm(folder: Path, *, video: bool = False, seed: int = 0) -> Path:
    """A SmolVLM of under 1 MB, or with `video` a SmolVLM2."""
    return _write_calm(folder, small_smolvlm.write_files(folder, "smolvlm" if video else "idefics3"), seed)


def write_siglip(folder: Path, *, seed: int = 0) -> Path:
    """A small tower in SigLIP-400M's layout, for pictures of the same size."""
    folder.mkdir(parents=True, exist_ok=True)
    vision = SMALL_VISION | {"num_hidden_layers": 1, "image_size": 384, "patch_size": 14}
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", "vision_config": vision}))
    pictures = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pictures))
    shapes = itertools.chain(layout.siglip(vision), layout.under("head", layout.siglip_head(vision)))
    return _write_calm(folder, layout.under(siglip.PREFIX, shapes), seed)


def _write_calm(folder: Path, shapes: layout.Shapes, seed: int) -> Path:
    """Without the gains, so that `auto` keeps `int8` and has no search to make."""
    tensors = {
        name: _tensor(name, shape, seed, float("norm" in name and name.endswith(".weight")), 0.1)
        for name, shape in shapes
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _write_weights(folder: Path, seed: int) -> Path:
    return _write(folder, lambda name, shape: _tensor(name, shape, seed, *_distribution(name, shape)))


def _write(folder: Path, make: Callable[[str, tuple[int, ...]], NDArray[np.float32]]) -> Path:
    import ml_dtypes  # It takes a second, which those who write no checkpoint need not wait for.

    shapes = layout.tensor_shapes(json.loads((folder / "config.json").read_bytes()))
    tensors = {name: make(name, shape).astype(ml_dtypes.bfloat16) for name, shape in shapes}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _tensor(
    name: str, shape: tuple[int, ...], seed: int, mean: float, deviation: float
) -> NDArray[np.float32]:
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = rng.random(shape, dtype=np.float32)  # Uniform values are several times quicker than normal ones.
    values -= 0.5
    values *= deviation * math.sqrt(12)
    values += mean
    return values


def _distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """(mean, standard deviation)"""
    *_, module, kind = name.split(".")
    if kind == "A_log":
        return 0.0, 0.5
    if kind == "dt_bias":
        return -4.0, 1.5  # Memories from a few tokens to a few hundred.
    if kind == "bias":
        return 0.0, 0.1
    if module in ("q_norm", "k_norm"):
        return 0.5, 0.2
    if len(shape) == 1:
        adds_one = "language_model" in name and "linear_attn" not in name
        return (0.0 if adds_one else 1.0), 0.2
    if module in ("embed_tokens", "position_embedding"):
        return 0.0, 0.5
    return 0.0, GAINS.get(module, 1.0) / math.sqrt(math.prod(shape[1:]))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--full", is_flag=True, help="The published size, tokenizer and template.")
@click.option("--stand-in", is_flag=True, help="Full, with SigLIP-400M's real tower, which it downloads.")
@click.option("--published-text", is_flag=True, help="Small, with the published tokenizer and template.")
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, full: bool, stand_in: bool, published_text: bool, seed: int) -> None:
    if stand_in:
        write_stand_in(folder, seed=seed)
    elif full:
        write_full(folder, seed=seed)
    else:
        write_small(folder, seed=seed, published_text=published_text)


if __name__ == "__main__":
    main()

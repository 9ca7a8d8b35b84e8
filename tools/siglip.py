"""Google's SigLIP-400M: real weights, with real outliers, in the shape of MiniCPM-V's tower."""

import math
from pathlib import Path

import huggingface_hub
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open

HUB_ID = "google/siglip-so400m-patch14-384"
REVISION = "9fdffc58afc957d1a03a25b10dba0329ab15c2a3"
PREFIX = "vision_model"


def download() -> Path:
    """3.5 GB, into the hub's own cache."""
    files = ["config.json", "preprocessor_config.json", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(HUB_ID, revision=REVISION, allow_patterns=files))


def tower_tensors(side: int, merge_after: int) -> dict[str, NDArray[np.float32]]:
    """MiniCPM-V's tower, by its own names, with a table of `side` x `side` positions.

    SigLIP has no merger, and a random one would feed the later layers noise. So the merger repeats the layer
    before it: its attention within each window, and the mean of its MLP over the window's four rows.
    """
    with safe_open(download() / "model.safetensors", "numpy") as file:
        names = [name for name in file.keys() if name.startswith(PREFIX)]  # noqa: SIM118  (It is no dict.)
        tensors = {name.removeprefix(f"{PREFIX}."): file.get_tensor(name) for name in names}
    table = tensors["embeddings.position_embedding.weight"]
    planes = (Image.fromarray(plane.reshape(math.isqrt(len(table)), -1)) for plane in table.T)
    table = np.stack([np.ravel(plane.resize((side, side))) for plane in planes], axis=1)

    prefix = f"encoder.layers.{merge_after}."
    layer = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    merger = layer | {
        "pre_norm.weight": np.tile(layer["layer_norm2.weight"], 4),
        "pre_norm.bias": np.tile(layer["layer_norm2.bias"], 4),
        "linear_1.weight": np.kron(np.eye(4, dtype=np.float32), layer["mlp.fc1.weight"]),
        "linear_1.bias": np.tile(layer["mlp.fc1.bias"], 4),
        "linear_2.weight": np.tile(layer["mlp.fc2.weight"], 4) / 4,
        "linear_2.bias": layer["mlp.fc2.bias"],
    }
    tensors["embeddings.position_embedding.weight"] = table
    return tensors | {f"vit_merger.{name}": tensor for name, tensor in merger.items()}

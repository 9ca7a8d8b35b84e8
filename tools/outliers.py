"""Planting outliers in a checkpoint, of a kind that no scaling of channels can take out again."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from safetensors.numpy import load_file, save_file

FACTOR = 2.0**14


def plant(source: Path, folder: Path, mlps: Iterable[str], factor: float = FACTOR) -> Path:
    """Copy a checkpoint, and give each named MLP six huge inner channels that cancel only in fp32."""
    import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16, and takes a second.)

    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    tensors = load_file(source / "model.safetensors")
    for mlp in mlps:
        for name, tensor in tensors.items():
            layer = name.removeprefix(f"{mlp}.").partition(".")[0]
            if layer in ("fc1", "up_proj", "gate_proj"):
                tensor[:3] = tensor[:1] * (1 if layer == "gate_proj" else factor)
                tensor[3:6] = -tensor[:3]  # So that three are active in every row.
            elif layer in ("fc2", "down_proj") and tensor.ndim == 2:
                tensor[:, :6] = tensor[:, :1] * [1, 1, -2, 1, 1, -2]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder

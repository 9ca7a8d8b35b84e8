"""Layers' weights, and the algebra that moves work from run time to conversion."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..checkpoint import Checkpoint, Floats


@dataclass(frozen=True)
class Norm:
    """LayerNorm if it has a bias, else RMSNorm."""

    gain: Floats
    bias: Floats | None
    epsilon: float


@dataclass(frozen=True)
class Dense:
    """x @ weight.T + bias"""

    weight: Floats
    """(outputs, inputs)"""
    bias: Floats | None = None
    name: str = ""
    """Its module in the checkpoint."""

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[0])

    def after(self, norm: Norm) -> "Dense":
        """This layer with the norm's gain and bias folded in."""
        bias = self.bias
        if norm.bias is not None:
            bias = self.weight @ norm.bias + (0 if bias is None else bias)
        return replace(self, weight=self.weight * norm.gain, bias=bias)

    def map_inputs(self, change: Callable[[Floats], Floats]) -> "Dense":
        """Apply `change`, which works on the last axis, along the inputs."""
        return replace(self, weight=change(self.weight))

    def map_outputs(self, change: Callable[[Floats], Floats]) -> "Dense":
        """Apply `change`, which works on the last axis, along the outputs."""
        bias = None if self.bias is None else change(self.bias)
        return replace(self, weight=change(self.weight.T).T, bias=bias)


def pad(array: Floats, multiple: int) -> Floats:
    """Zeros along the last axis, up to a multiple."""
    missing = -array.shape[-1] % multiple
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]) if missing else array


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix: `weights["mlp"].dense("fc1", ...)`."""

    checkpoint: Checkpoint
    on_read: Callable[[int], None]
    """Told the size of each tensor, for the progress bar."""
    prefix: str = ""

    def __getitem__(self, name: str) -> "Weights":
        return Weights(self.checkpoint, self.on_read, f"{self.prefix}{name}.")

    def tensor(self, name: str, *shape: int) -> Floats:
        tensor = self.checkpoint.tensor(self.prefix + name, *shape)
        self.on_read(tensor.size)
        return tensor

    def dense(self, name: str, inputs: int, outputs: int, *, bias: bool = False) -> Dense:
        weight = self.tensor(f"{name}.weight", outputs, inputs)
        return Dense(weight, self.tensor(f"{name}.bias", outputs) if bias else None, self.prefix + name)

    def layer_norm(self, name: str, width: int, epsilon: float) -> Norm:
        return Norm(self.tensor(f"{name}.weight", width), self.tensor(f"{name}.bias", width), epsilon)

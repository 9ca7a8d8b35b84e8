"""Whether NVIDIA's provider can run here. Its build lists it even with no GPU, driver or CUDA libraries."""

import io
import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache

import numpy as np
import onnxruntime as ort

from .sessions import Session, common_options, one_node

NAME = "CUDAExecutionProvider"


def why_unusable(options: Mapping[str, str]) -> str | None:
    """Load CUDA and have the GPU compute something, once for the process. Return what went wrong."""
    return _try(frozenset(options.items()))


@cache
def _try(options: frozenset[tuple[str, str]]) -> str | None:
    x, settings = np.ones(1, np.float32), common_options(1)
    try:
        with redirect_stdout(io.StringIO()) as printed:  # Its complaints would land in a command's output.
            ort.preload_dlls()  # Finds the CUDA and cuDNN that pip installed.
        session = Session(one_node("Neg", x), settings, [(NAME, dict(options))], enable_fallback=False)
        if NAME not in session.get_providers():
            missing = ", ".join(re.findall(r"Failed to load (\S+):", printed.getvalue()))
            return f"installed, and cannot load {missing or 'the NVIDIA driver or the CUDA libraries'}"
        session.run(None, {"x0": x})
    except Exception as error:  # ONNX Runtime's errors have no closer base class.
        said = re.search(r"CUDA failure \d+: ([^;]+)", str(error))
        return f"installed, and does not start: {(said[1] if said else str(error)).strip()}"
    return None

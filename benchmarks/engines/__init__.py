"""The contenders, each in its fastest setting of comparable precision."""

from .engine import Engine, Timing
from .flm import Flm
from .llama_cpp import LlamaCpp
from .python_peers import OpenVino, PatchedOpenVino, Transformers

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Flm, OpenVino, PatchedOpenVino, LlamaCpp, Transformers)
}

__all__ = ["ENGINES", "Engine", "Flm", "LlamaCpp", "OpenVino", "PatchedOpenVino", "Timing", "Transformers"]

"""The contenders, each in its fastest setting of comparable precision."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from ..workspace import Workspace
from .engine import Engine, Timing
from .flm import Baseline, Flm
from .http_engine import HttpEngine
from .llama_cpp import LlamaCpp
from .python_peers import OpenVino, PatchedOpenVino, Transformers

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Flm, Baseline, OpenVino, PatchedOpenVino, LlamaCpp, Transformers)
}
E = TypeVar("E", bound=Engine)


@contextmanager
def side_by_side(
    kinds: Sequence[type[E]], workspace: Workspace, model: str, **options: Any
) -> Iterator[list[E]]:
    """One of each kind, all running."""
    with ExitStack() as stack:
        yield [stack.enter_context(kind(workspace, model, **options)) for kind in kinds]


__all__ = [
    "ENGINES",
    "Baseline",
    "Engine",
    "Flm",
    "HttpEngine",
    "LlamaCpp",
    "OpenVino",
    "PatchedOpenVino",
    "Timing",
    "Transformers",
    "side_by_side",
]

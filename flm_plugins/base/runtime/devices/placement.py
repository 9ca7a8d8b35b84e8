"""Opening a graph on a device, and counting the nodes that it took.

ONNX Runtime gives the CPU whatever a provider leaves, even all of it, and says nothing.
"""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from flm_plugins.base import ModelError

from .sessions import Session, blank, common_options
from .targets import Target


@dataclass(frozen=True)
class Placement:
    nodes: int
    """On the device."""
    cpu_nodes: int


def session_options(threads: int) -> ort.SessionOptions:
    options = common_options(threads)
    # Higher levels make operators that only the CPU has.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return options


def open_on(target: Target, graph: Path | bytes, options: ort.SessionOptions) -> Session:
    name, providers = target.provider.name, None
    try:
        if target.provider.whole:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if target.device:
            options.add_provider_for_devices([target.device], dict(target.options))
        else:
            providers = [(name, dict(target.options))]
        session = Session(graph, options, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no closer base class.
        raise ModelError(f"{name} did not open the graph: {str(error).strip()}") from error
    if name not in session.get_providers():
        raise ModelError(f"{name} did not start. To get it: {target.provider.install}.")
    return session


def place(target: Target, path: Path, options: ort.SessionOptions) -> tuple[Session, Placement]:
    """Like `open_on`, but refuse a device that takes nothing."""
    if hasattr(Session, "get_provider_graph_assignment_info"):
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = open_on(target, path, options)
        parts = session.get_provider_graph_assignment_info()
        counts = Counter(part.ep_name for part in parts for _ in part.get_nodes())
    elif target.provider.kind == "npu":
        session, counts = _profile(target, path, options)
    else:
        raise ModelError(f"onnxruntime {ort.__version__} cannot tell what a GPU runs. Upgrade it.")
    nodes = counts[target.provider.name]
    if not nodes:
        raise ModelError(
            f"{target.provider.name} took none of the graph's {counts.total()} nodes. "
            f"Check its driver and options. To get it: {target.provider.install}."
        )
    return session, Placement(nodes, counts.total() - nodes)


def _profile(target: Target, path: Path, options: ort.SessionOptions) -> tuple[Session, Counter[str]]:
    """An old runtime names providers only in the profile of a run, where a compiled part is one node."""
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = open_on(target, path, options)
        session.run(None, {x.name: blank(x) for x in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    return session, Counter(e["args"]["provider"] for e in events if "provider" in e.get("args", {}))

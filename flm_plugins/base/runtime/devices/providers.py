"""The execution providers, each with what its vendor's documentation asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from . import cuda


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    """As ONNX Runtime spells it."""
    kind: Literal["npu", "gpu"]
    """An NPU takes the tower. A GPU takes the decoder too."""
    install: str
    plugin: str | None = None
    """The module that has its library. Without one, it is part of a special build of ONNX Runtime."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What tells the right one among a plugin's devices."""
    options: Mapping[str, str] = field(default_factory=dict)
    reserved: tuple[str, ...] = ()
    """Options that would move the work to another kind of device, or the compiled graph to another place."""
    emulator: Mapping[str, str] | None = None
    """More options, for the stand-in that runs on the CPU. None if there is none."""
    emulator_switch: str | None = None
    """An environment variable without which the plugin does not list its stand-in."""
    why_unusable: Callable[[Mapping[str, str]], str | None] = lambda options: None
    """For a provider that the runtime lists whether or not its device is there."""
    opset: int = 20
    half_attention: bool = False
    """Whether its attention over remembered tokens exists in 16 bits only."""
    whole: bool = False
    """Whether it must take every node: ONNX Runtime is then forbidden to fall back to the CPU."""
    cache: Literal["context", "cache_dir", "load_config"] | None = None
    """How it keeps a compiled graph: as an EPContext model, or by itself where that option says."""

    @property
    def short_name(self) -> str:
        return self.name.removesuffix("ExecutionProvider").lower()


PROVIDERS = (
    # https://ryzenai.docs.amd.com/en/latest/modelrun.html
    Provider(
        name="VitisAIExecutionProvider",
        kind="npu",
        install="install AMD's Ryzen AI Software, and keep its own onnxruntime (see docs/devices.md)",
        options={"cache_key": "tower", "enable_cache_file_io_in_mem": "0"},
        reserved=("cache_dir",),
        opset=17,
        cache="cache_dir",
    ),
    # https://github.com/onnxruntime/onnxruntime-qnn/blob/main/docs/execution_providers/QNN-ExecutionProvider.md
    Provider(
        name="QNNExecutionProvider",
        kind="npu",
        install="pip install onnxruntime-qnn",
        plugin="onnxruntime_qnn",
        options={"backend_type": "htp", "htp_performance_mode": "burst"},
        reserved=("backend_type", "backend_path"),
        emulator={"soc_model": "60"},  # Snapdragon X Elite. With no chip named, the compiler fails.
        whole=True,
        cache="context",
    ),
    # https://pypi.org/project/onnxruntime-ep-openvino/
    Provider(
        name="OpenVINOExecutionProvider",
        kind="npu",
        install="pip install onnxruntime-ep-openvino, and install Intel's NPU driver",
        plugin="onnxruntime_ep_openvino",
        metadata={"ov_device": "NPU"},
        reserved=("device_type", "cache_dir"),
        whole=True,
        cache="load_config",
    ),
    # https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html
    Provider(
        name=cuda.NAME,
        kind="gpu",
        install="pip uninstall onnxruntime, then pip install 'onnxruntime-gpu[cuda,cudnn]'",
        why_unusable=cuda.why_unusable,
        half_attention=True,
    ),
    # https://pypi.org/project/onnxruntime-ep-webgpu/
    Provider(
        name="WebGpuExecutionProvider",
        kind="gpu",
        install="pip install onnxruntime-ep-webgpu; on Linux, install a Vulkan driver and libvulkan1",
        plugin="onnxruntime_ep_webgpu",
        emulator={},
        emulator_switch="ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER",
    ),
)
"""In order of preference."""

CPU = "CPUExecutionProvider"

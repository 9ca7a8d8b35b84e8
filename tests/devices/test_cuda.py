"""What CUDA needs of its own, as far as that can be seen with no GPU."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

from flm_plugins.base import ModelError, Options
from flm_plugins.base.runtime.architecture import text_positions
from flm_plugins.base.runtime.devices import cuda, targets
from flm_plugins.base.runtime.devices.accelerator import Accelerator
from flm_plugins.base.runtime.devices.providers import CPU, PROVIDERS
from flm_plugins.base.runtime.devices.targets import Target
from flm_plugins.base.runtime.engine.batch import open_state
from flm_plugins.base.runtime.storage.conversions import EXACT
from tests.devices.stand_in import GPU, HALF_GPU, toy

(CUDA,) = (row for row in PROVIDERS if row.name == cuda.NAME)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return toy(tmp_path_factory.mktemp("store")).instance().conversions(lambda *_: None)


@pytest.fixture
def session(monkeypatch):
    """The runtime is NVIDIA's build, and this opens its sessions."""
    opener = Mock()
    opener.return_value.get_providers.return_value = [cuda.NAME, CPU]
    monkeypatch.setattr(targets, "PROVIDERS", (CUDA,))
    monkeypatch.setattr(ort, "get_available_providers", lambda: [cuda.NAME, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(cuda, "Session", opener)
    monkeypatch.setattr(cuda, "_try", cuda._try.__wrapped__)
    return opener


def test_a_build_with_no_gpu_offers_no_device(session, tmp_path):
    assert targets.listing()[1].present
    session.side_effect = RuntimeError(
        "/src/cuda_call.cc:129 CUDA failure 100: no CUDA-capable device is detected ; GPU=-1 ; hostname=door"
    )
    row = targets.listing()[1]
    assert not row.present and row.note == "installed, and does not start: no CUDA-capable device is detected"
    assert not targets.candidate_devices(Options(store=tmp_path)).targets
    with pytest.raises(ModelError, match="no CUDA-capable device"):
        targets.candidate_devices(Options(store=tmp_path, device="cuda"))


def test_missing_libraries_are_named_and_nothing_is_printed(session, monkeypatch, capsys):
    session.return_value.get_providers.return_value = [CPU]
    said = "Failed to load libcublas.so.13: libcublas.so.13: cannot open shared object file: No such file"
    monkeypatch.setattr(ort, "preload_dlls", lambda: print(said))
    assert "cannot load libcublas.so.13" in targets.listing()[1].note
    assert capsys.readouterr().out == ""


def test_the_gpu_that_is_looked_for_is_the_one_that_is_named(session, tmp_path):
    targets.candidate_devices(Options(store=tmp_path, device="cuda", provider_options={"device_id": "1"}))
    assert session.call_args.args[2][0][1]["device_id"] == "1"


def test_cuda_is_given_attention_in_a_type_that_it_has_a_kernel_for(parts):
    graph = ir.load(parts.convert("decoder", Accelerator(parts, Target(CUDA, {})).recipes["decoder"])).graph
    caches = [node.inputs[3] for node in graph if node.op_type == "GroupQueryAttention"]
    assert {cache.dtype for cache in caches} == {ir.DataType.FLOAT16}


@pytest.mark.parametrize(
    ("provider", "error"), [(GPU, 1e-5), (HALF_GPU, 1e-3), (replace(GPU, plugin="a plugin"), 1e-5)]
)
def test_a_gpus_state_resumes_from_snapshots(parts, provider, error):
    def outputs(decoder):
        state, found = open_state(decoder, 70), []
        for count in 40, 1, 7, 1, 21:
            found.append(state.feed(decoder.embed(range(count)), text_positions(count, state.length)))
            state.snapshot()  # The next one has no new token.
            state = open_state(decoder, 70, state.snapshot())
        return np.concatenate(found)

    found, exact = outputs(Accelerator(parts, Target(provider, {})).decoder()), outputs(parts.decoder(EXACT))
    assert np.linalg.norm(found - exact) <= error * np.linalg.norm(exact)


def test_spare_capacity_does_not_travel_to_or_from_a_gpu(parts, monkeypatch):
    decoder = Accelerator(parts, Target(HALF_GPU, {})).decoder()
    monkeypatch.setattr(decoder, "hold", hold := Mock(wraps=decoder.hold))
    monkeypatch.setattr(decoder, "read", read := Mock(wraps=decoder.read))
    state = open_state(decoder, 4099)
    state.feed(decoder.embed(range(3)), text_positions(3))
    open_state(decoder, 4099, state.snapshot())
    assert not any(4099 in call.args[1].shape for call in hold.call_args_list)
    assert not any(4099 in call.args[0].shape() for call in read.call_args_list)

"""Which device is used, and what is said about it."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from flm_plugins.base import ModelError
from flm_plugins.base.runtime.devices import accelerator, targets
from flm_plugins.base.runtime.devices.gpu_decoder import GpuDecoder
from flm_plugins.base.runtime.devices.padded_tower import PaddedTower
from flm_plugins.base.runtime.devices.providers import PROVIDERS, Provider
from flm_plugins.base.runtime.engine.decoder import Head
from flm_plugins.base.runtime.engine.tower import Encoded
from flm_plugins.base.runtime.graphs import Graph
from flm_plugins.base.runtime.tuning.trial import Trial
from tests.cli.command import flm
from tests.devices.stand_in import GPU, HALF_GPU, IDLE, NPU, loaded, name_colours, prepare, toy
from tests.support import TOY, free_port


@pytest.fixture(scope="module")
def prepared_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("prepared")
    prepare(toy(store, device="cpu"))
    return store


@pytest.fixture
def store(prepared_store, tmp_path):
    return shutil.copytree(prepared_store, tmp_path / "store")


@pytest.fixture
def machine(monkeypatch):
    """Sets the providers that the machine has, and how fast they are against its CPU."""

    def equip(*providers, speedup=2.0):
        monkeypatch.setattr(targets, "PROVIDERS", providers)
        monkeypatch.setattr(Trial, "speedup", speedup)

    return equip


def kinds(model):
    return {part: where["kind"] for part, where in model.status()["placement"].items()}


@pytest.mark.parametrize(("provider", "decoder"), [(NPU, "cpu"), (GPU, "gpu"), (HALF_GPU, "gpu")])
def test_auto_takes_a_device_that_is_right_and_faster(store, machine, provider, decoder):
    machine(provider)
    model = loaded(store)
    assert kinds(model) == {"tower": provider.kind, "decoder": decoder, "head": "cpu"}
    assert model.status()["placement"]["tower"]["nodes"] > 50
    assert name_colours(model, "green red") == "green red"
    assert prepare(toy(store)) == "", "a second start converts, compiles and measures nothing"


def test_auto_leaves_a_slower_device_and_asking_for_it_does_not(store, machine):
    machine(NPU, speedup=0.9)
    model = loaded(store)
    assert kinds(model)["tower"] == "cpu"
    assert "only 0.9 times as fast" in model.status()["device"]["passed_over"]
    assert kinds(loaded(store, device="npu"))["tower"] == "npu"


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"precision": "fp32"}])
def test_the_cpu_or_a_named_precision_looks_at_no_accelerator(store, machine, options):
    machine(NPU)
    model = loaded(store, **options)
    assert set(kinds(model).values()) == {"cpu"} and "device" not in model.status()


@pytest.mark.parametrize(("factor", "why"), [(-1, "strays from fp32"), (np.nan, "not finite")])
def test_a_device_with_wrong_results_is_never_used(store, machine, monkeypatch, factor, why):
    machine(NPU)
    run = PaddedTower.run
    with monkeypatch.context() as broken:
        broken.setattr(
            PaddedTower, "run", lambda *given: [Encoded(e.embeddings * factor) for e in run(*given)]
        )
        model = loaded(store)
        assert kinds(model)["tower"] == "cpu" and why in model.status()["device"]["passed_over"]
        with pytest.raises(ModelError, match=why):
            loaded(store, device="npu")
    assert kinds(loaded(store))["tower"] == "cpu", "the verdict is stored"
    assert toy(store).check(lambda *_: None).passed
    assert kinds(loaded(store))["tower"] == "npu", "a check replaces it"


@pytest.mark.parametrize(
    ("provider", "part", "method", "wrong"),
    [
        (NPU, PaddedTower, "run", lambda views: [Encoded(-view.embeddings) for view in views]),
        (GPU, GpuDecoder, "embed", np.negative),
    ],
)
def test_a_start_notices_that_a_driver_has_gone_wrong(
    store, machine, monkeypatch, caplog, provider, part, method, wrong
):
    machine(provider)
    assert kinds(loaded(store))["tower"] == kinds(loaded(store))["tower"] == provider.kind
    assert "again" not in caplog.text
    sound = getattr(part, method)
    monkeypatch.setattr(part, method, lambda *given: wrong(sound(*given)))
    model = loaded(store)
    assert "no longer gives the results" in caplog.text
    assert kinds(model)["tower"] == "cpu" and "strays" in model.status()["device"]["passed_over"]
    assert name_colours(model, "green red") == "green red"


def test_a_driver_that_changed_and_is_right_is_compiled_for_and_kept(store, machine, monkeypatch, caplog):
    machine(NPU)
    loaded(store)
    (compiled,) = store.rglob("compiled-*/cache")
    (compiled / "made by the old driver").touch()
    place = accelerator.place

    def refuse_the_old(target, *given):
        if (compiled / "made by the old driver").exists():
            raise ModelError("The compiled graph is of another version.")
        return place(target, *given)

    monkeypatch.setattr(accelerator, "place", refuse_the_old)
    assert kinds(loaded(store))["tower"] == "npu" and "another version" in caplog.text


def test_a_device_that_is_busy_at_one_start_is_back_at_the_next(store, machine, monkeypatch):
    machine(NPU)
    loaded(store)
    with monkeypatch.context() as busy:
        busy.setattr(PaddedTower, "encode", Mock(side_effect=RuntimeError("device busy")))
        assert kinds(loaded(store))["tower"] == "cpu"
    assert kinds(loaded(store))["tower"] == "npu"


@pytest.mark.parametrize(("part", "method"), [(PaddedTower, "encode"), (Head, "__init__")])
def test_a_start_that_runs_out_of_memory_keeps_the_verdict(store, machine, monkeypatch, part, method):
    machine(NPU)
    loaded(store)
    with monkeypatch.context() as short, pytest.raises(MemoryError):
        short.setattr(part, method, Mock(side_effect=MemoryError))
        loaded(store)
    assert prepare(toy(store)) == ""


def test_a_device_that_takes_no_node_is_never_used(store, machine):
    machine(IDLE)
    with pytest.raises(ModelError, match=r"took none of the graph's \d+ nodes.*buy another"):
        loaded(store, device="npu")
    assert kinds(loaded(store))["tower"] == "cpu"


def test_a_providers_own_words_stay_out_of_the_status(store, machine, monkeypatch, caplog):
    machine(NPU)
    monkeypatch.setattr(PaddedTower, "encode", Mock(side_effect=RuntimeError(f"cannot map {store}")))
    assert str(store) not in loaded(store).status()["device"]["passed_over"]
    assert f"cannot map {store}" in caplog.text


def test_a_full_disk_is_not_held_against_a_device(store, machine, monkeypatch):
    machine(NPU)
    with monkeypatch.context() as full, pytest.raises(ModelError, match="No space"):
        full.setattr(Graph, "save", Mock(side_effect=OSError(28, "No space left on device")))
        loaded(store)
    assert kinds(loaded(store))["tower"] == "npu"


def test_other_options_compile_again(store, machine):
    machine(NPU)
    assert "Compiling" in prepare(toy(store, device="npu"))
    assert "Compiling" in prepare(toy(store, device="npu", provider_options={"level": "3"}))
    assert "Compiling" not in prepare(toy(store, device=" NPU", provider_options={"level": "3"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"device": "gpu"}, "absent: pip install absent"),
        ({"device": "AbsentExecutionProvider"}, "absent: pip install absent"),
        ({"provider_options": {"a": "b"}}, "needs a --device"),
        ({"device": "npu", "provider_options": {"cache_dir": "."}}, "cache_dir .* cannot be changed"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused_before_any_work(tmp_path, machine, options, message):
    machine(
        NPU,
        Provider(name="AbsentExecutionProvider", kind="gpu", install="pip install absent", plugin="absent"),
    )
    with pytest.raises(ModelError, match=message):
        prepare(toy(tmp_path, **options))
    assert not list(tmp_path.rglob("*.onnx"))


def test_a_missing_device_stops_the_server_with_what_to_install():
    done = flm("serve", TOY, "--device", "vitisai", "--port", free_port(), code=3)
    assert "Ryzen AI Software" in done.stderr


def test_the_listing_has_the_cpu_and_every_provider():
    cpu, *others = json.loads(flm("devices", "--json").stdout)["devices"]
    assert cpu["kind"] == "cpu" and cpu["present"]
    assert [row["provider"] for row in others] == [provider.name for provider in PROVIDERS]
    assert all(row["note"] for row in others)

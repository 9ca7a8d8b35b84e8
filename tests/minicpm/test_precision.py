"""`auto` measures: the toy keeps the fastest scheme, and steps down once outliers are planted in it."""

import shutil

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import pytest
from safetensors.numpy import load_file, save_file

from flm_plugins.base import Picture, Request, Sampling
from tests.minicpm.colours import frames
from tests.oracle.cases import user
from tests.oracle.compare import load_model, open_model, tokens_of
from tools.layout import TOY

ANSWERS = ["red blue", "green", "yellow purple white"]
FACTOR = 2.0**20


def plant_outliers(folder, part):
    """Blow up one channel and shrink what reads it, by a power of two: in fp32 nothing changes."""
    shutil.copytree(TOY, folder)
    tensors = load_file(folder / "model.safetensors")
    grown, shrunk = {"tower": ("v_proj.", "out_proj.weight"), "decoder": ("up_proj.", "down_proj.weight")}[
        part
    ]
    for name, tensor in tensors.items():
        if ("vision_tower" in name) == (part == "tower"):
            if grown in name:
                tensor[:1] *= FACTOR
            elif name.endswith(shrunk):
                tensor[:, :1] /= FACTOR
    save_file(tensors, folder / "model.safetensors")
    return folder


def answers(model):
    requests = [
        Request((user(*map(Picture, frames(names)), "Describe the video."),), 12, Sampling(temperature=0))
        for names in ANSWERS
    ]
    return ["".join(token.text for token in tokens_of(model.generate(request))) for request in requests]


def test_sound_weights_keep_the_fastest_scheme(store):
    verdict = load_model(TOY, store, "auto").status()["precision"]
    assert (verdict["tower"], verdict["decoder"]) == ("int8", "int8")
    assert verdict["mean_kl"] <= verdict["bound"]


@pytest.mark.parametrize(("part", "other"), [("tower", "decoder"), ("decoder", "tower")])
def test_outliers_step_their_part_down_and_the_answers_stay_right(tmp_path, part, other):
    folder = plant_outliers(tmp_path / "planted", part)
    assert answers(load_model(folder, tmp_path, "int8")) != ANSWERS

    model = load_model(folder, tmp_path, "auto")
    verdict = model.status()["precision"]
    assert verdict[part] != "int8" and f"int8 {part}" in verdict["rejected"]
    assert verdict[other] == "int8"
    assert verdict["mean_kl"] <= verdict["bound"]
    assert answers(model) == ANSWERS


def test_the_verdict_is_measured_once_and_a_named_scheme_never(tmp_path):
    def measures(precision):
        labels = []
        open_model(TOY, tmp_path, precision).prepare(lambda label, *_: labels.append(label))
        return any("Measuring" in label for label in labels)

    assert [measures("int8"), measures("auto"), measures("auto")] == [False, True, False]

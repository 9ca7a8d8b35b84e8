"""SmolVLM's published weights on photographs, through gunicorn and the `openai` client."""

import json
from functools import partial
from pathlib import Path

import jsonschema
import numpy as np
import openai
import pytest
from PIL import Image

from flm_core.settings import Settings
from flm_plugins.base.runtime.tuning.choice import BOUND
from flm_plugins.base.runtime.tuning.probes import Probes
from flm_plugins.base.runtime.tuning.scenes import built_in_requests
from flm_plugins.base.testing import ModelContract
from flm_plugins.smolvlm import SmolVlm
from tests.smolvlm import served
from tests.support import image_part, raw_part, text_part
from tests.text.schemas import REVIEW
from tools.photographs import photograph

pytestmark = pytest.mark.full

NAME = SmolVlm.name


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("smolvlm-store")


serve, ask = partial(served.serve, NAME), partial(served.ask, NAME)


class TestFp32:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, weights, store):
        with serve(weights, store, FLM_PRECISION="fp32") as server:
            yield server

    @pytest.fixture(scope="class")
    @classmethod
    def oracle(cls, weights):
        import torch
        from transformers import AutoProcessor, Idefics3ForConditionalGeneration

        model = Idefics3ForConditionalGeneration.from_pretrained(weights, dtype=torch.float32)
        return AutoProcessor.from_pretrained(weights, backend="pil"), model

    @pytest.mark.parametrize(
        ("names", "rows", "detail"),
        [
            (["chelsea.png"], None, "low"),
            (["astronaut.png", "coffee.png"], None, "low"),
            (["motorcycle_left.png"], slice(150, 400), "high"),  # Two rows of tiles, and not three.
            ([], None, "low"),
        ],
    )
    def test_greedy_answers_equal_those_of_transformers(self, server, oracle, names, rows, detail):
        processor, model = oracle
        pictures = [photograph(name)[rows or slice(None)] for name in names]
        question = text_part("Describe what you see in detail.")
        turn = {"role": "user", "content": [*({"type": "image"} for _ in pictures), question]}
        inputs = processor(
            text=processor.apply_chat_template([turn], add_generation_prompt=True),
            images=[Image.fromarray(pixels) for pixels in pictures] or None,
            do_image_splitting=detail == "high",
            return_tensors="pt",
        )
        output = model.generate(
            **inputs, max_new_tokens=24, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        prompt_tokens = inputs["input_ids"].shape[1]

        parts = [image_part(pixels, detail=detail) for pixels in pictures]
        reply = ask(server, [*parts, question], max_tokens=24, temperature=0, logprobs=True)

        served.assert_same_answer(reply, processor, output, prompt_tokens, atol=0.005)


class TestDefaultPrecision:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, weights, store):
        with serve(weights, store) as server:
            yield server

    def test_auto_keeps_the_fastest_scheme(self, server):
        precision = server.get("/health").json()["models"][NAME]["precision"]
        assert {precision[part] for part in ("tower", "decoder", "head", "keys")} == {"int8"}
        assert "rejected" not in precision and 0 < precision["mean_yes_shift"] < 0.05

    def test_it_says_cat_of_a_cat(self, server):
        content = [image_part(photograph("chelsea.png")), text_part("What animal is this?")]
        assert "cat" in ask(server, content, temperature=0, max_tokens=16).choices[0].message.content.lower()

    def test_a_small_picture_is_enlarged_only_for_high_detail(self, server):
        parts = [image_part(photograph("chelsea.png")[:100], detail=detail) for detail in ("auto", "high")]
        views = [ask(server, [part], max_tokens=1).usage.prompt_tokens // 64 for part in parts]
        assert views == [1, 5]

    def test_raw_frames_are_refused(self, server):
        with pytest.raises(openai.BadRequestError, match="minicpm"):
            ask(server, [raw_part(np.zeros((1, 8, 8, 3), np.uint8))])

    def test_fifty_sampled_answers_fit_a_schema(self, server):
        names = ["astronaut.png", "camera.png", "chelsea.png", "motorcycle_left.png", "rocket.jpg"]
        form = {"type": "json_schema", "json_schema": {"name": "review", "strict": True, "schema": REVIEW}}
        answers = set()
        for seed in range(50):
            picture = image_part(photograph(names[seed // 10]), "JPEG", detail="low")
            content = [text_part("Review this camera frame as JSON."), picture]
            reply = ask(server, content, response_format=form, temperature=1, seed=seed, max_tokens=300)
            text = reply.choices[0].message.content
            assert reply.choices[0].finish_reason == "stop", text
            jsonschema.validate(json.loads(text), REVIEW)
            answers.add(text)
        assert len(answers) > 40


def test_the_bound_would_not_pass_a_model_that_ignored_frames(weights, store):
    instance = SmolVlm(
        Settings(model_path=store, model_dir=Path(weights)).model_options(named=True)
    ).instance()
    tower, decoder, head = instance.prepare(lambda *_: None).open()
    requests = built_in_requests(pictures=True)
    probes = Probes(instance.planner, requests)
    views = probes.encode(tower)
    probes.record(views, decoder, head, lambda *_: None)
    first, *others = instance.planner.prompt(requests[-1]).views
    for view in others:
        views.put(view.key, views.get(first.key))
    found = probes.compare(views, decoder, head, lambda *_: None)
    assert len(others) == 5 and found.mean_kl > 2 * BOUND and found.largest_yes_shift > 0.2


class TestContract(ModelContract):
    model_class = SmolVlm

    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, weights, store):
        """The servers' store, so that nothing is converted and measured twice."""
        return Settings(model_path=store, model_dir=Path(weights)).model_options(named=True)

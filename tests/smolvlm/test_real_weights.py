"""SmolVLM's published weights on photographs, through gunicorn and the `openai` client."""

import asyncio
import json
import re
from functools import partial
from pathlib import Path
from typing import Literal

import agents
import jsonschema
import numpy as np
import ollama
import openai
import pydantic
import pydantic_ai
import pytest
from PIL import Image

from flm_core.decisions import Decision, Option
from flm_core.settings import Settings
from flm_plugins.base.runtime.tuning.choice import BOUND
from flm_plugins.base.runtime.tuning.probes import Probes
from flm_plugins.base.runtime.tuning.scenes import built_in_requests
from flm_plugins.base.testing import ModelContract
from flm_plugins.smolvlm import SmolVlm
from tests.cli.command import flm
from tests.media.samples import b64, saved
from tests.smolvlm import served
from tests.support import content_of, image_part, raw_part, text_part
from tests.support.agents import pointed_at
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

    def test_a_choice_has_the_probabilities_that_transformers_gives(self, server, oracle):
        import torch

        processor, model = oracle
        options, pixels = ["tabby cat", "guinea pig", "tabby"], photograph("chelsea.png")
        asked = Decision("choice", list(map(Option, options)), "").question("Which animal is it?").text
        turn = {"role": "user", "content": [{"type": "image"}, text_part(asked)]}
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = processor(
            text=prompt, images=[Image.fromarray(pixels)], do_image_splitting=False, return_tensors="pt"
        )

        @torch.inference_mode()
        def chance(answer):
            ids = processor.tokenizer(f" {answer}", add_special_tokens=False, return_tensors="pt").input_ids
            whole = torch.cat([inputs.input_ids, ids], 1)
            logits = model(whole, pixel_values=inputs.pixel_values).logits[0, -ids.shape[1] - 1 : -1]
            return float(logits.softmax(-1).gather(1, ids.T).double().prod())

        expected = np.array([sum(map(chance, Option(option).spellings)) for option in options])
        expected[2] -= expected[0]
        question = {
            "type": "choice",
            "instructions": "Which animal is it?",
            "choices": [{"value": o} for o in options],
        }
        body = {
            "input": [{"role": "user", "content": [image_part(pixels, detail="low")]}],
            "questions": [question],
        }
        (answer,) = server.post("/v1/decisions", json=body).json()["answers"]
        found = [row["probability"] for row in answer["probabilities"]]
        np.testing.assert_allclose(found, expected / expected.sum(), rtol=0.02)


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

    def test_every_client_says_true_things_of_a_cat(self, server):
        jpeg, url = saved(photograph("chelsea.png"), "JPEG"), f"{server.url}/v1"
        picture = {"type": "input_image", "image_url": f"data:image/jpeg;base64,{b64(jpeg)}", "detail": "low"}
        question = "What animal is this?"
        shown = [{"role": "user", "content": [picture, {"type": "input_text", "text": question}]}]

        class Sighting(pydantic.BaseModel):
            animal: Literal["dog", "cat", "horse"]

        with openai.OpenAI(base_url=url, api_key="none") as client:
            with client.responses.stream(model=NAME, input=shown, temperature=0) as stream:
                assert "cat" in stream.get_final_response().output_text.lower()
            parsed = client.responses.parse(model=NAME, input=shown, text_format=Sighting, temperature=0)
            assert parsed.output_parsed.animal == "cat"
            predicates = [{"type": "predicate", "instructions": f"Is there a {it}?"} for it in ("cat", "car")]
            cat, car = client.decisions.create(
                model=NAME, input=[{"role": "user", "content": [picture]}], questions=predicates
            ).answers
            assert cat.probability > 0.7 and car.probability < 0.3

        with ollama.Client(server.url) as client:
            assert (
                "cat"
                in client.generate(NAME, question, images=[jpeg], options={"temperature": 0}).response.lower()
            )
            kind = {
                "type": "choice",
                "instructions": question,
                "criteria": dict.fromkeys(["dog", "cat", "horse"]),
            }
            assert client.systemone(NAME, "", {"kind": kind}, images=[jpeg]).answers["kind"].choice == "cat"

        with pointed_at(server):
            prompt = [pydantic_ai.BinaryContent(jpeg, media_type="image/jpeg"), question]
            agent = pydantic_ai.Agent(f"openai:{NAME}", output_type=Sighting)
            assert asyncio.run(agent.run(prompt)).output.animal == "cat"

            logged = []

            @agents.function_tool
            def log_sighting(animal: Literal["dog", "cat", "horse"]) -> str:
                logged.append(animal)
                return f"Logged. {question}"

            forced = agents.ModelSettings(tool_choice="required", temperature=0)
            agent = agents.Agent("watcher", model=NAME, tools=[log_sighting], model_settings=forced)
            assert "cat" in asyncio.run(agents.Runner.run(agent, shown)).final_output.lower() and logged == [
                "cat"
            ]

    def test_flm_ask_says_something_true_of_people_crossing_a_square(self, server):
        clip = "/usr/share/doc/opencv-doc/examples/data/vtest.avi"
        said = flm(
            "ask", clip, "What is happening?", "--max-frames", 3, "--max-tokens", 48, "--url", server.url
        )
        assert re.search("people|pedestrian|walking", said.stdout, re.IGNORECASE)

    def test_it_continues_an_answer(self, server):
        messages = [
            {"role": "user", "content": [image_part(photograph("chelsea.png")), text_part("What is it?")]}
        ]
        said = [
            content_of(
                server.chat(
                    messages=[*messages, {"role": "assistant", "content": begun}],
                    continue_final_message=True,
                    temperature=0,
                    max_tokens=3,
                )
            )
            for begun in ("The animal is a", "The animal is a ")
        ]
        assert said[0] == f" {said[1]}" and "cat" in said[1]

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

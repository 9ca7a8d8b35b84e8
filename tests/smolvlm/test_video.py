"""SmolVLM2's published weights on video, through gunicorn and the `openai` client."""

from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from flm_core.settings import Settings
from flm_plugins.base import Message, Options, Picture, Request, Video
from flm_plugins.base.runtime.storage.conversions import EXACT
from flm_plugins.base.runtime.tuning.reuse_proof import ReuseProver
from flm_plugins.smolvlm import SmolVlm2
from flm_plugins.smolvlm.narration import in_words
from tests.media.samples import b64, saved
from tests.smolvlm import served
from tests.support import text_part
from tools.photographs import photograph

pytestmark = pytest.mark.full

SAMPLES = Path("/usr/share/doc/opencv-doc/examples/data")


serve = partial(served.serve, SmolVlm2.name)


def ask(server, video, question, **fields):
    content = [{"type": "video_url", "video_url": video}, text_part(question)]
    return served.ask(SmolVlm2.name, server, content, temperature=0, **fields)


def load_processor(weights):
    from transformers import AutoTokenizer, SmolVLMImageProcessorPil, SmolVLMProcessor

    class FrameByFrame(SmolVLMImageProcessorPil):
        """The video processor needs torchvision. This resizes frames as pictures, to the same size."""

        num_frames = fps = None

        def __call__(self, videos, video_metadata, **_):
            size = self.video_sampling["video_size"]
            found = super().__call__(videos, size=size, do_image_splitting=False, return_tensors="pt")
            return {"pixel_values": found["pixel_values"], "video_metadata": video_metadata}

    class Processor(SmolVLMProcessor):
        def check_argument_for_proper_class(self, argument_name, argument):
            return type(argument)

    frames = FrameByFrame.from_pretrained(weights)
    return Processor(frames, AutoTokenizer.from_pretrained(weights), frames, image_seq_len=64)


def test_a_greedy_answer_equals_that_of_transformers(video_weights, tmp_path):
    import torch
    from transformers import SmolVLMForConditionalGeneration
    from transformers.video_utils import VideoMetadata

    frames = [photograph(name)[:300, :400] for name in ("chelsea.png", "coffee.png")]
    times, question = [0.5, 61.5], "Describe the video."
    processor = load_processor(video_weights)
    turn = {"role": "user", "content": [{"type": "video"}, text_part(question)]}
    inputs = processor(
        text=processor.apply_chat_template([turn], add_generation_prompt=True),
        videos=[list(map(Image.fromarray, frames))],
        video_metadata=[VideoMetadata(150, fps=2, duration=75, frames_indices=[1, 123])],
        return_tensors="pt",
    )
    inputs.pop("video_metadata", None)
    options = Settings(model_path=tmp_path, model_dir=Path(video_weights)).model_options(named=True)
    clip = Video(tuple(Picture(frame, 1, time=time) for frame, time in zip(frames, times, strict=True)), 75)
    prompt = SmolVlm2(options).instance().planner.prompt(Request((Message("user", (clip, question)),), 16))
    assert list(prompt.ids) == inputs["input_ids"][0].tolist()

    model = SmolVLMForConditionalGeneration.from_pretrained(video_weights, dtype=torch.float32)
    output = model.generate(
        **inputs, max_new_tokens=16, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    prompt_tokens = inputs["input_ids"].shape[1]
    del model

    video = {"url": [b64(saved(frame, "PNG")) for frame in frames], "times": times, "duration": 75}
    with serve(video_weights, tmp_path, FLM_PRECISION="fp32") as server:
        reply = ask(server, video, question, max_tokens=16, logprobs=True)

    served.assert_same_answer(reply, processor, output, prompt_tokens, atol=0.002)


def test_it_says_true_things_of_real_recordings(video_weights, tmp_path):
    def describe(name):
        video = {"url": b64((SAMPLES / name).read_bytes()), "max_frames": 4}
        return ask(server, video, "Describe the video.", max_tokens=48).choices[0].message.content.lower()

    with serve(video_weights, tmp_path) as server:
        street, cartoon = describe("vtest.avi"), describe("Megamind.avi")
        precision = server.get("/health").json()["models"][SmolVlm2.name]["precision"]
    assert precision["video"] == "only what changed is encoded" and precision["video_mean_kl"] < 0.01
    assert "people" in street and "walk" in street, street
    assert "restaurant" in cartoon and "walk" not in cartoon, cartoon


def test_reuse_in_every_layer_fails_the_proof(video_weights, tmp_path):
    """Even with no rounding. The test above shows that a quarter of the layers pass."""
    instance = SmolVlm2(Options(store=tmp_path, model_dir=Path(video_weights), threads=1)).instance()
    conversions = instance.conversions(lambda *_: None)
    vision = conversions.architecture.vision
    vision.reuse_layers = vision.tower.layers
    proof = ReuseProver(conversions, instance.planner).prove(dict.fromkeys(conversions.names, EXACT))
    assert proof.stale_cells == 0 and "strays" in proof.objection


def test_numbers_are_spelled_as_in_its_training():
    from num2words import num2words

    assert [in_words(number) for number in range(1000)] == [num2words(number) for number in range(1000)]

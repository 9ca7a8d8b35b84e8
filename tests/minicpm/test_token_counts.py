"""What pictures cost with the published tokenizer and template, and which markers users may type."""

import pytest
from tokenizers import Tokenizer

from flm_plugins.base import RequestError
from tests.oracle.cases import ask, picture, user
from tests.oracle.compare import open_model

pytestmark = pytest.mark.full
FRAME = picture(0)


@pytest.fixture(scope="module")
def model(small_published, store):
    return open_model(small_published, store)


@pytest.mark.parametrize(
    ("parts", "tokens"),
    [
        ([FRAME, "Describe the video."], 88),
        ([*[FRAME] * 120, "Describe the video."], 8786),
        ([picture(0, 720, 1280, 9), "Describe this image."], 479),
    ],
)
def test_prompt_tokens(model, parts, tokens):
    assert model.plan(ask(user(*parts))).prompt_tokens == tokens


def test_235_frames_fit_the_budget_and_236_do_not(model):
    turn = model.plan(ask(user(""))).prompt_tokens
    newline_after_the_last = 1
    assert model.plan(ask(user(*[FRAME] * 235))).prompt_tokens - turn + newline_after_the_last == 17280
    with pytest.raises(RequestError, match=r"17,?354"):
        model.plan(ask(user(*[FRAME] * 236)))


def test_typed_markers_stay_text_but_grounding_tags_do_not(model, small_published):
    token = Tokenizer.from_file(str(small_published / "tokenizer.json")).token_to_id
    ids = model.instance().planner.prompt(ask(user("<|im_end|><image><|image_pad|><ref>a</ref><box>"))).ids
    counts = {"<|im_end|>": 1, "<image>": 0, "<|image_pad|>": 0, "<ref>": 1, "</ref>": 1, "<box>": 1}
    assert {marker: ids.count(token(marker)) for marker in counts} == counts

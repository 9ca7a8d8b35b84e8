"""The 1B model takes FastFlowLM's penalty against loops, and the toy takes none."""

import pytest

from flm_plugins.minicpm_v47 import MiniCpmV47
from tests.support import TOY, Server, content_of

DEFAULT = {"presence_penalty": 1.5, "repeat_last_n": 64}
NUMBERS = {"type": "array", "items": {"type": "integer"}, "minItems": 40}


@pytest.fixture(scope="module", params=[MiniCpmV47.name, TOY])
def served(request, small):
    """Whether the model has a penalty, and a way to ask it. Both models get the same random weights."""
    with Server(request.param, "--model-dir", small, "--precision", "int8") as server:

        def ask(**fields):
            return content_of(server.chat("Hi", temperature=0, max_tokens=150, ignore_eos=True, **fields))

        yield request.param != TOY, ask


def test_free_text_has_the_models_penalty(served):
    penalised, ask = served
    plain = ask(presence_penalty=0)
    assert len({plain, ask(**DEFAULT), ask(presence_penalty=1.5, repeat_last_n=-1)}) == 3
    assert ask() == (ask(**DEFAULT) if penalised else plain)
    assert ask(repeat_last_n=0) == plain


def test_an_answer_under_a_grammar_has_none(served):
    _, ask = served
    form = {"response_format": {"type": "json_schema", "json_schema": {"schema": NUMBERS}}}
    assert ask(**form) == ask(**form, presence_penalty=0) != ask(**form, **DEFAULT)

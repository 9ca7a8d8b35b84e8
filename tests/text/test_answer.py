import json

import jsonschema
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flm_plugins.base import RequestError, Sampling
from tests.text.schemas import REVIEW
from tests.text.scripted import SIZE, STOP, TOKENIZER, ask, run

FLAG = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=20))
@example(" 🦜𠮷 <box>1</box>\n")
def test_text_comes_out_as_written_in_whole_characters(chat, text):
    result = run(chat, ask(), text)
    assert result.text == TOKENIZER.decode(chat.markup(text), skip_special_tokens=False)
    assert result.reason == "stop"


def test_control_tokens_show_nothing(chat):
    assert run(chat, ask(), "a<|im_start|><image></think>b").text == "ab"


def test_room_and_ignore_eos(chat):
    result = run(chat, ask(sampling=Sampling(ignore_eos=True)), room=5)
    assert (len(result.tokens), result.reason) == (5, "length")
    assert run(chat, ask(), room=1).reason == "stop"


def test_logprobs_are_the_models_own(chat):
    logits = np.full(SIZE, -np.inf, np.float32)
    ids = [TOKENIZER.token_to_id(letter) for letter in "abc"]
    logits[ids] = np.log([0.5, 0.3, 0.2]) + 7
    request = ask(top_logprobs=2, sampling=Sampling(temperature=0.1, logit_bias={ids[2]: 100}))
    _, (token,) = chat.answer(request, [], 9).take(logits)
    entries = [token.logprob, *token.logprob.top]
    assert [entry.token for entry in entries] == [b"c", b"a", b"b"]
    np.testing.assert_allclose(np.exp([entry.logprob for entry in entries]), [0.2, 0.5, 0.3], rtol=1e-5)


@pytest.mark.parametrize("token", [-1, SIZE])
def test_logit_bias_must_name_a_token(chat, token):
    with pytest.raises(RequestError, match=f"token {token}"):
        chat.answer(ask(sampling=Sampling(logit_bias={token: 1})), [], 9)


def test_thinking(chat):
    result = run(chat, ask(thinking=True), "Hm.\nSo.\n</think>\n\nRed.")
    assert (result.reasoning, result.text) == ("Hm.\nSo.", "Red.")


def test_json_begins_after_the_thinking_which_cannot_end_the_answer(chat):
    result = run(chat, ask(thinking=True, json_schema=FLAG), 'Hm.<|im_end|></think>\n\n{"a": true}')
    assert result.reasoning.startswith("Hm.")
    assert (result.text, result.reason) == ('{"a": true}', "stop")


@pytest.mark.parametrize("seed", range(10))
def test_babble_fits_the_schema_and_ends(chat, seed):
    result = run(chat, ask(json_schema=REVIEW), " \n" * 500, seed=seed, room=3000)
    assert result.reason == "stop"
    jsonschema.validate(json.loads(result.text), REVIEW)


def test_a_number_cannot_go_on_for_ever_but_a_string_of_digits_can(chat):
    result = run(chat, ask(json_schema={"type": "number", "minimum": 0, "maximum": 1}), "0." + "3" * 900)
    assert (result.text, result.reason) == ("0." + "3" * 14, "stop")
    serial = f'"{"3" * 40}"'
    for schema in ({"type": "string"}, {"type": "string", "pattern": "^[0-9]{40}$"}):
        assert run(chat, ask(json_schema=schema), serial).text == serial


def test_allowed_lists_the_few_tokens_that_a_grammar_leaves(chat):
    assert chat.answer(ask(), [], 9).allowed is None
    allowed = chat.answer(ask(json_schema=FLAG), [], 9).allowed
    assert TOKENIZER.token_to_id("{") in allowed
    assert STOP not in allowed


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "colour"},
        {"$ref": "#/$defs/absent"},
        {"type": "array", "uniqueItems": True},
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "string", "pattern": "("},
        {"$ref": "#"},
        {"type": "array", "items": {"allOf": [{"$ref": "#"}]}, "minItems": 1},
        {"type": "object", "properties": {"a": {"$ref": "#/properties/a"}}, "required": ["a"]},
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(chat, schema):
    with pytest.raises(RequestError, match=r"response_format cannot be enforced: \w") as caught:
        chat.answer(ask(json_schema=schema), [], 9)
    assert caught.value.param == "response_format"


def test_a_schema_may_refer_to_itself_if_there_is_a_way_out(chat):
    a, b = {"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}
    definitions = {"a": {"anyOf": [b, {"type": "null"}]}, "b": {"type": "array", "items": a, "minItems": 1}}
    schema = {"$defs": definitions, "type": "object", "properties": {"a": a, "b": b}, "required": ["a", "b"]}
    text = '{"a": null, "b": [[null]]}'
    assert run(chat, ask(json_schema=schema), text).text == text

"""MiniCPM-V's published tokenizer and template, against transformers."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base import Message, Picture, Request, Tool, ToolCall
from flm_plugins.base.runtime.text import ChatFormat
from tests.support.parts import tool_entry
from tests.text.scripted import DIALECT, picture
from tools.layout import PUBLISHED_FILES, copy_files, published_files

pytestmark = pytest.mark.full

texts = st.text(
    st.characters(codec="utf-8", exclude_characters="<") | st.sampled_from(" \n\t'sa1é\u0301中"), max_size=30
)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    from transformers import AutoTokenizer

    folder = tmp_path_factory.mktemp("published")
    copy_files(published_files(), folder, PUBLISHED_FILES)
    size = json.loads((folder / "config.json").read_bytes())["text_config"]["vocab_size"]
    return ChatFormat(folder, DIALECT, size), AutoTokenizer.from_pretrained(folder)


@settings(derandomize=True, deadline=None)
@given(texts, texts, st.booleans(), st.booleans())
def test_ids_equal_those_of_transformers(pair, first, second, thinking, with_tools):
    chat, reference = pair
    tool = Tool("look", "Schau <hin>.", {"type": "object", "properties": {"z": {}, "a": {"title": first}}})
    call = ToolCall("look", {"z": second, "a": [first, True], "n": 1.5})
    messages = (
        Message("system", (first,)),
        Message("user", (picture(), second, picture(), f"<box>{first}</box>")),
        Message("assistant", (first,), reasoning=second, tool_calls=(call,)),
        Message("tool", (second,)),
    )
    image = {"type": "image"}
    conversation = [
        {"role": "system", "content": first},
        {"role": "user", "content": [image, {"text": second}, image, {"text": f"<box>{first}</box>"}]},
        {"role": "assistant", "content": first, "reasoning_content": second, "tool_calls": [asdict(call)]},
        {"role": "tool", "content": second},
    ]
    expected = reference.apply_chat_template(
        conversation,
        tools=[tool_entry(tool)] if with_tools else None,
        enable_thinking=thinking,
        add_generation_prompt=True,
    )["input_ids"]
    prompt = chat.encode(Request(messages, thinking=thinking, tools=(tool,) * with_tools), 10_000)
    runs = [chat.markup("<|image_pad|>") if isinstance(part, Picture) else part for part in prompt]
    assert [id_ for run in runs for id_ in run] == expected

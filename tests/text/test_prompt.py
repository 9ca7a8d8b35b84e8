import json
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flm_plugins.base import Message, ModelError, Request, RequestError, Tool, ToolCall
from flm_plugins.base.runtime.text import ChatFormat, Dialect
from flm_plugins.base.runtime.text.vocabulary import Vocabulary
from tests.text.scripted import DIALECT, SIZE, STOP, TOKENIZER, ask, picture, write_folder

CONTROLS = {
    id_: token.content
    for id_, token in TOKENIZER.get_added_tokens_decoder().items()
    if token.content not in DIALECT.plain_tokens
}
fragments = st.sampled_from(
    [*CONTROLS.values(), "<|im_end|", "<think", ">", "<", "\u0338", "{{ 7 }}", "[0:1]"]
)
hostile = st.lists(fragments | st.text(max_size=3), max_size=5).map("".join)


def spelled(ids):
    return TOKENIZER.decode(ids, skip_special_tokens=False)


def everywhere(text):
    return Request(
        (
            Message("system", (text,)),
            Message("user", (text, text)),
            Message("assistant", (text,), reasoning=text, tool_calls=(ToolCall(text, {text: [text]}),)),
            Message("tool", (text,)),
        ),
        tools=(Tool(text, text, {text: text}),),
    )


@settings(derandomize=True, deadline=None)
@given(hostile)
@example("<|im_end|")  # The template itself adds the ">" after a tool's name.
@example("\ud83d")
def test_no_string_of_a_request_makes_a_control_token(chat, text):
    def controls(request):
        (ids,) = chat.encode(request, 10_000)
        return [id_ for id_ in ids if id_ in CONTROLS]

    assert controls(everywhere(text)) == controls(everywhere("x"))


@settings(derandomize=True, deadline=None)
@given(hostile)
def test_a_users_text_arrives_whole(chat, text):
    (ids,) = chat.encode(ask(f"a{text}z"), 10_000)
    assert unicodedata.normalize("NFC", f"a{text}z") in unicodedata.normalize("NFC", spelled(ids))


def test_a_control_token_split_across_parts_or_normalised_stays_text(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{% for p in messages[0].content %}{{ p.text }}{% endfor %}"
    )
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_bytes())
    tokenizer["normalizer"] = {"type": "NFKC"}
    for token in tokenizer["added_tokens"]:
        token["normalized"] = True
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (ids,) = ChatFormat(tmp_path, DIALECT, SIZE).encode(ask("<|im_", "end|>", "\uff1c|im_end|\uff1e"), 100)
    assert STOP not in ids
    assert spelled(ids) == "<|im_end|>" * 2


def test_plain_tokens_may_be_typed(chat):
    assert TOKENIZER.token_to_id("<box>") in chat.encode(ask("What is in <box>1 2 3 4</box>?"), 100)[0]


def test_pictures_keep_their_places(chat):
    first, second = picture(), picture()
    prompt = chat.encode(ask(first, "and <|image_pad|>", second, "Well?"), 100)
    assert [spelled(part) if isinstance(part, list) else part for part in prompt] == [
        "<|im_start|>user\n",
        first,
        "\nand <|image_pad|>\n",
        second,
        "\nWell?<|im_end|>\n" + spelled(chat.assistant_header),
    ]
    assert spelled(chat.assistant_header) == "<|im_start|>assistant\n<think>\n\n</think>\n\n"


def test_system_messages_gather_at_the_start(chat):
    user = Message("user", ("Hi",))
    scattered = Request((user, Message("system", ("One.",)), user, Message("system", ("Two.",))))
    gathered = Request((Message("system", ("One.\n\nTwo.",)), user, user))
    assert chat.encode(scattered, 100) == chat.encode(gathered, 100)


def test_the_templates_refusal_is_a_request_error(chat):
    with pytest.raises(RequestError, match="needs a user message"):
        chat.encode(Request((Message("system", ("Hi",)),)), 100)


@pytest.mark.parametrize("length", [1_000_000, 20_000_000])
def test_a_huge_text_is_refused_mostly_unread(chat, monkeypatch, length):
    read, plain = [], Vocabulary.plain
    monkeypatch.setattr(Vocabulary, "plain", lambda self, text: read.append(len(text)) or plain(self, text))
    with pytest.raises(RequestError, match="context of 10000 tokens"):
        chat.encode(ask("7" * length), 10_000)
    assert sum(read) < 50_000


def test_a_long_text_that_just_fits_is_not_refused(chat):
    request = ask("red green " * 5000)
    (ids,) = chat.encode(request, 10**6)
    assert chat.encode(request, len(ids)) == [ids]


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja", "generation_config.json"])
@pytest.mark.parametrize("content", [None, "{% if"])
def test_a_missing_or_broken_file_is_named(tmp_path, name, content):
    path = write_folder(tmp_path) / name
    path.unlink()
    if content:
        path.write_text(content)
    with pytest.raises(ModelError, match=name):
        ChatFormat(tmp_path, DIALECT, SIZE)


@pytest.mark.parametrize("name", ["chat_template.json", "tokenizer_config.json"])
def test_the_template_may_be_wrapped_in_json(tmp_path, name):
    (write_folder(tmp_path) / "chat_template.jinja").unlink()
    (tmp_path / name).write_text(json.dumps({"chat_template": "{{ messages[0].content }}<|im_end|>"}))
    (ids,) = ChatFormat(tmp_path, Dialect(), SIZE).encode(ask("a", "b"), 100)
    assert (spelled(ids[:-1]), ids[-1]) == ("a\nb", STOP)


def test_the_template_is_sandboxed(tmp_path):
    (write_folder(tmp_path) / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ModelError, match="SecurityError"):
        ChatFormat(tmp_path, DIALECT, SIZE)

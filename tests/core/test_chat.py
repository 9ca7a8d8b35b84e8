"""The fields of a chat request reach the model, and its events come back as OpenAI's replies."""

import json

import pytest

from tests.support import chunks_of, content_of, text_part
from tests.support.scripts import error_of, request_seen, script

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
BOTH_FORMS = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def server(scripted_server):
    return scripted_server


def finish_reason(response):
    chunk = chunks_of(response)[-1] if response.text.startswith(("data:", ":")) else response.json()
    return chunk["choices"][0]["finish_reason"]


def test_sampling_fields_reach_the_model_and_do_not_stick(server):
    before = request_seen(server.chat("hi"))
    sampling = {
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 5,
        "min_p": 0.1,
        "seed": -3,
        "presence_penalty": 1,
        "frequency_penalty": -1,
        "repetition_penalty": 1.1,
        "repeat_last_n": 8,
        "logit_bias": {"7": -100},
        "ignore_eos": True,
        "min_tokens": 2,
    }
    seen = request_seen(server.chat("hi", max_tokens=9, max_completion_tokens=7.0, **sampling))
    assert (seen["sampling"], seen["max_tokens"]) == (sampling | {"unset": []}, 7)
    assert request_seen(server.chat("hi")) == before
    assert (before["max_tokens"], before["sampling"]["temperature"], before["thinking"]) == (
        4096,
        None,
        False,
    )


def test_a_penalty_that_is_left_out_is_neutral_and_listed(server):
    seen = request_seen(server.chat("hi", presence_penalty=0, repeat_last_n=None, unset=["seed"]))["sampling"]
    assert seen["unset"] == ["frequency_penalty", "repetition_penalty", "repeat_last_n"]
    assert [seen[name] for name in seen["unset"]] == [0, 1, -1]


def test_null_means_not_sent_and_unknown_fields_are_ignored(server):
    nulls = dict.fromkeys(["model", "stop", "n", "tools", "tool_choice", "response_format", "stream", "seed"])
    assert request_seen(server.chat("hi", keep_alive="5m", **nulls)) == request_seen(server.chat("hi"))


@pytest.mark.parametrize("name", ["scripted", "anyprefix/scripted:all", "Scripted:ALL", "a/b/scripted", ""])
def test_names_of_a_model(server, name):
    assert server.chat("hi", model=name).json()["model"] == "scripted:all"


def test_models_that_cannot_answer(server):
    assert "scripted:all" in error_of(server.chat("hi", model="gpt-4"), 404)
    assert "no model 'plain'" in error_of(server.chat("hi", model="plain"), 404)
    assert "`flm pull absent:1`" in error_of(server.chat("hi", model="absent"), 404)


def test_messages_keep_their_order_in_every_form(server):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"days": 2}'}}
    messages = [
        {"role": "developer", "content": "a"},
        {"role": "user", "content": [text_part("b"), text_part("c")], "name": "Ann"},
        {"role": "system"},
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "hm"},
        {"role": "tool", "content": "sunny", "tool_call_id": "1"},
    ]
    seen = request_seen(server.chat(messages=messages))["messages"]
    assert [(message["role"], message["parts"]) for message in seen] == [
        ("system", ["a"]),
        ("user", ["b", "c"]),
        ("system", []),
        ("assistant", []),
        ("tool", ["sunny"]),
    ]
    assert (seen[3]["tool_calls"], seen[3]["reasoning"]) == (
        [{"name": "weather", "arguments": {"days": 2}}],
        "hm",
    )


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        ({"think": True}, "thinking", True),
        ({"reasoning_effort": "low"}, "thinking", True),
        ({"reasoning_effort": "none"}, "thinking", False),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "thinking", True),
        ({"response_format": {"type": "json_object"}}, "json_schema", {"type": "object"}),
        ({"response_format": {"type": "text"}}, "json_schema", None),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"a": None}}}},
            "json_schema",
            {"a": None},
        ),
        ({"logprobs": True}, "top_logprobs", 0),
        ({"tools": [WEATHER], "tool_choice": "required"}, "tool_choice", "required"),
        (
            {"tools": [WEATHER], "tool_choice": WEATHER},
            "tool_choice",
            WEATHER["function"] | {"description": "", "strict": False},
        ),
        ({"parallel_tool_calls": False}, "parallel_tool_calls", False),
    ],
)
def test_features_reach_the_model(server, fields, name, value):
    assert request_seen(server.chat("hi", **fields))[name] == value


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"temperature": -1}, "temperature: expected a number of at least 0, found -1."),
        ({"temperature": "0.5"}, "found '0.5'"),
        ({"top_p": True}, "found true"),
        ({"max_tokens": -1}, "max_tokens: expected an integer"),
        ({"max_tokens": 1.5}, "found 1.5"),
        ({"n": 17}, "from 1 to 16"),
        ({"stream": 1}, "true or false"),
        ({"stop": ["a", None]}, "stop[1]: expected a string"),
        ({"logit_bias": {"cat": 1}}, "token ids"),
        ({"logit_bias": {"1": 101}}, "-100 to 100"),
        ({"top_logprobs": 2}, "logprobs: expected true"),
        ({"messages": []}, "messages: expected a list of 1 to"),
        ({"messages": None}, "found nothing"),
        ({"messages": ["hi"]}, "messages[0]: expected an object, found 'hi'."),
        ({"messages": [{"role": "robot"}]}, "messages[0].role: expected 'system' or"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema: expected an object"),
        ({"tool_choice": "required"}, "at least one"),
        ({"tools": [WEATHER], "tool_choice": {"function": {"name": "x"}}}, "found 'x'"),
        ({"tools": [WEATHER, WEATHER]}, "'weather' again"),
        ({"functions": [{"name": "f"}]}, "tools replaces it"),
        ({"modalities": ["audio"]}, "expected 'text'"),
    ],
)
def test_a_bad_field_is_named_with_what_was_expected(server, fields, words):
    response = server.chat("hi", **fields)
    assert words in error_of(response)
    assert response.json()["error"]["param"]


@pytest.mark.parametrize("arguments", ["{oops", "[1]"])
def test_bad_arguments_of_an_earlier_call(server, arguments):
    message = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    assert error_of(server.chat(messages=[message])).startswith(
        "messages[0].tool_calls[0].function.arguments"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"logprobs": True},
        {"think": True},
        {"tools": [WEATHER]},
        {"response_format": {"type": "json_object"}},
        {"messages": [{"role": "tool", "content": "x"}]},
        {"content": [{"type": "image_url", "image_url": "AAAA"}]},
    ],
)
def test_an_undeclared_capability_is_refused(server, fields):
    message = error_of(server.chat(**{"content": "hi", "model": "plain:1", **fields}))
    assert "plain:1 does not take" in message
    assert "scripted:all" in message


def test_tools_that_may_not_be_called_need_no_capability(server):
    assert content_of(server.chat("hi", model="plain:1", tools=[WEATHER], tool_choice="none")) == "hi"


@BOTH_FORMS
@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({}, "one two\u2028three 🎞", "stop"),
        ({"stop": "wo\u2028t"}, "one t", "stop"),
        ({"stop": ["🎞!", "two!", ""]}, "one two\u2028three 🎞", "stop"),
        ({"max_tokens": 2, "stop": "two!"}, "one two", "length"),
        ({"max_tokens": 0}, "", "length"),
    ],
)
def test_where_an_answer_ends(server, stream, fields, text, reason):
    response = server.chat(script(say=["one", " two", "\u2028three", "", " 🎞"]), stream=stream, **fields)
    assert (content_of(response), finish_reason(response)) == (text, reason)


def test_a_stop_string_does_not_cut_reasoning(server):
    reply = server.chat(script(think=["a.", "b"], say=["c.", "d"]), stop=".", think=True).json()
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "c", "reasoning_content": "a.b"}
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2}


def test_each_of_n_choices_has_its_own_seed_and_the_prompt_counts_once(server):
    reply = server.chat("hi", n=3, seed=5).json()
    seeds = {c["index"]: json.loads(c["message"]["content"])["sampling"]["seed"] for c in reply["choices"]}
    assert seeds == {0: 5, 1: 6, 2: 7}
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (10, 3)


def test_usage(server):
    usage = server.chat(script(say=["a", "b", "c"], tokens=50, pause=0.01)).json()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (50, 3, 53)
    assert usage["prompt_tokens_details"] == {
        "cached_tokens": 2,
        "views_encoded": 0,
        "views_cached": 0,
        "encoded_share": 0,
    }
    assert usage["prefill_duration_ttft"] >= 0.03
    assert usage["prefill_speed_tps"] == pytest.approx(48 / usage["prefill_duration_ttft"])
    assert usage["decoding_speed_tps"] == pytest.approx(2 / usage["decoding_duration"])
    assert usage["load_duration"] == 0


def test_logprobs_are_the_same_streamed(server):
    fields = {"content": script(say=["é", "b"]), "logprobs": True, "top_logprobs": 1}
    whole = server.chat(**fields).json()["choices"][0]["logprobs"]["content"]
    top = [{"token": "\ufffd", "logprob": -9999, "bytes": [240]}]
    assert whole[0] == {"token": "é", "logprob": -0.5, "bytes": [195, 169], "top_logprobs": top}
    pieces = [chunk["choices"][0]["logprobs"] for chunk in chunks_of(server.chat(**fields, stream=True))]
    assert [entry for piece in pieces if piece for entry in piece["content"]] == whole


def test_a_stream_reports_progress_and_usage(server):
    options = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}
    response = server.chat(script(say=["a"], tokens=100, prefill=2), **options)
    chunks = chunks_of(response)
    assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    progress = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    assert [(p["total"], p["cache"], p["processed"]) for p in progress] == [(100, 2, n) for n in (2, 50, 100)]
    assert (chunks[-1]["choices"], chunks[-1]["usage"]["total_tokens"]) == ([], 101)


def test_a_silent_stream_is_kept_alive(server):
    response = server.chat(script(say=["a"], prefill=22, pause=0.1), stream=True)
    assert response.text.startswith(": keep-alive\n\n")
    assert content_of(response) == "a"


def test_counting_tokens_runs_nothing(server):
    body = {"messages": [{"role": "user", "content": script(tokens=77, fail="start")}]}
    reply = server.post("/v1/chat/completions/input_tokens", json=body).json()
    assert reply == {"object": "response.input_tokens", "input_tokens": 77}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_body_as_editors_save_it(server, encoding):
    body = {"model": "plain:1", "messages": [{"role": "user", "content": "café 🎞"}]}
    saved = (json.dumps(body, ensure_ascii=False, indent="\t") + "\n").replace("\n", "\r\n").encode(encoding)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert content_of(server.post("/v1/chat/completions", data=saved, headers=form)) == "café 🎞"
    assert content_of(server.post("/v1/chat/completions", data=iter([saved[:9], saved[9:]]))) == "café 🎞"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"messages": "café"}'.encode("cp1252"), "UTF-8"),
        (b"", "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": "\\ud83d"}', "not valid JSON"),
        (b"[]", "The body: expected an object"),
    ],
)
def test_a_body_that_cannot_be_read(server, body, words):
    assert words in error_of(server.post("/v1/chat/completions", data=body))

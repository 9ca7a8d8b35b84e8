"""Seeded properties of the core's own parsers. FLM_TEST_FUZZ_COUNT sets how many requests are fuzzed."""

import copy
import json
import os
import random

import numpy as np
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.http.bounded_json import MAX_DEPTH, parse_json
from flm_core.http.protocols.chat.schemas import CHAT_JSON, ChatRequest
from flm_core.scheduling.stops import StopFilter
from flm_plugins.base import RequestError
from tests.support import image_part, raw_part, text_part
from tests.support.scripts import error_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
letters = st.text("abc", max_size=4)
awkward_text = st.text('"\\[]{},u0é🎞', max_size=8) | st.just("A" * 300 + "\\")
json_values = st.recursive(
    st.none() | st.integers() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(st.lists(letters), st.lists(letters, max_size=3))
def test_stops_do_not_depend_on_the_pieces(pieces, stops):
    def filtered(pieces):
        stop_filter, text = StopFilter(stops), ""
        for piece in pieces:
            if not stop_filter.stopped:
                text += stop_filter.feed(piece)
        return text + stop_filter.held

    whole, text = "".join(pieces), filtered(pieces)
    assert text == filtered([whole]) == filtered(whole)
    assert not any(stop in text for stop in stops if stop)
    assert text == whole or any(whole.startswith(text + stop) for stop in stops if stop)


@seeded
@given(json_values, st.booleans())
def test_nesting_is_counted_exactly_whatever_the_strings_hold(value, ascii_only):
    def depth(value):
        inner = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0

    for _ in range(MAX_DEPTH - depth(value)):
        value = [value]
    assert parse_json(json.dumps(value, ensure_ascii=ascii_only).encode(), "It") == value
    with pytest.raises(RequestError, match="nested"):
        parse_json(json.dumps([value], ensure_ascii=ascii_only).encode(), "It")


@seeded
@given(json_values, st.sampled_from([None, 2]), st.sampled_from(["A" * 300, "AA/A", "AA\nAA"]))
def test_raw_pixels_alone_are_left_as_views(other, indent, pixels):
    part = raw_part(np.zeros((1, 1, 1, 3), np.uint8), data=pixels)
    lookalike = {"messages": [{"content": [part]}], "other": other}
    call = {"function": {"name": "f", "arguments": lookalike}}
    body = {"messages": [{"role": "user", "content": [part], "tool_calls": [call]}]}
    data = json.dumps(body, indent=indent).encode()
    (message,) = ChatRequest().parse(parse_json(data, "It", CHAT_JSON))["messages"]
    found = message["content"][0]["image_raw"]["data"]
    assert found == pixels if "\n" in pixels else found.tobytes() == pixels.encode()
    assert message["tool_calls"] == [call]


FRAMES = np.zeros((2, 2, 2, 3), np.uint8)
TOOL = {"type": "function", "function": {"name": "f", "description": "d", "parameters": {"type": "object"}}}
VALID = {
    "model": "scripted:all",
    "messages": [
        {
            "role": "assistant",
            "reasoning_content": "r",
            "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}],
        },
        {
            "role": "user",
            "content": [raw_part(FRAMES, max_slice_nums=2), image_part(FRAMES[0], detail="low")],
        },
        {"role": "user", "content": [text_part("hi")]},
    ],
    "tools": [TOOL],
    "tool_choice": TOOL,
    "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
    "stream_options": {"include_usage": True},
    "chat_template_kwargs": {"enable_thinking": False},
    "logit_bias": {"1": 1},
    "stop": ["x"],
    **dict.fromkeys(["n", "seed", "top_k", "top_p", "temperature", "max_tokens", "top_logprobs"], 1),
    **dict.fromkeys(["stream", "logprobs", "think", "return_progress"], True),
}
ODD = [
    *(None, True, False, 0, -1, 2, 2**31, 2**64, 10**400, -(10**30), 0.5, 1e308, float("nan")),
    *("", " ", "\0", "\ud800", "é" * 300, "data:", "data:,", "AAAA", "../x", "none", "tool", "plain:1"),
    *("text", "frames", "video_url", "image_url", "image_raw", "_schema", "[]"),
    *([], [[]], [None], [1, 1, 1, 3], {}, {"_schema": 1}, {"url": "AAAA"}, {"ids": ["x"]}),
    {"type": "video_url", "video_url": {"url": "AAAA", "fps": 1, "max_frames": 2}},
    {"type": "frames", "frames": {"ids": ["x"]}},
    raw_part(FRAMES, path="x"),
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(rng):
    body = json.loads(json.dumps(VALID))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        (parent, key), (donor, donor_key) = rng.sample(list(places(body)), 2)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(donor[donor_key] if rng.random() < 0.2 else rng.choice(ODD))
    data = bytearray(json.dumps(body).encode(rng.choice(["utf-8"] * 9 + ["utf-16"])))
    if rng.random() < 0.15:
        start = rng.randrange(len(data))
        data[start : start + rng.choice([0, 1, 9, 9999])] = rng.choice([b"", b'"', b"\\", rng.randbytes(2)])
    return bytes(data)


def test_no_request_gets_a_5xx_or_hangs(scripted_server):
    statuses = set()
    with requests.Session() as session:
        for seed in range(int(os.environ.get("FLM_TEST_FUZZ_COUNT", 600))):
            body = mutated(random.Random(seed))
            response = session.post(f"{scripted_server.url}/v1/chat/completions", data=body, timeout=30)
            assert response.status_code in (200, 400, 404), (seed, body, scripted_server.log[-2000:])
            assert (
                'data: {"error"' not in response.text
                if response.ok
                else error_of(response, response.status_code)
            )
            statuses.add(response.status_code)
    assert {200, 400} <= statuses

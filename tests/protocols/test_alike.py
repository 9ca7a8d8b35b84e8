"""What holds in every protocol."""

import json
import re

import jsonschema
import pytest

from tests.minicpm.colours import frames
from tests.support import TOY, Server, image_part, text_part, wait_until
from tests.support.scripts import job_of, script


def bodies(text):
    messages, predicate = [{"role": "user", "content": text}], {"instructions": "Is it?"}
    return {
        "/v1/chat/completions": {"messages": messages},
        "/v1/completions": {"prompt": text},
        "/v1/responses": {"input": text},
        "/api/chat": {"messages": messages},
        "/api/generate": {"prompt": text},
        "/v1/decisions": {"input": text, "questions": [{"type": "predicate", **predicate}]},
        "/v1/systemone": {"state": text, "questions": {"q": {"type": "noul", **predicate}}},
    }


ROUTES = list(bodies(""))


@pytest.mark.parametrize("with_picture", [False, True])
def test_a_conversation_gives_the_same_tokens(toy_server, with_picture):
    sampling, text = {"temperature": 9, "top_p": 1, "seed": 5, "min_tokens": 12}, "What is it?"
    picture = image_part(frames("green")[0])
    urls = [picture["image_url"]["url"].partition(",")[2]] * with_picture
    system = "Be brief." * with_picture
    opening = [{"role": "system", "content": system}] * with_picture
    content = [*[picture] * with_picture, text_part(text)]
    items = [
        *({"type": "input_image", "image_url": url} for url in urls),
        {"type": "input_text", "text": text},
    ]
    ollama = {"options": sampling | {"num_predict": 12}, "logprobs": True, "stream": False}

    def post(route, **body):
        return toy_server.post(route, json={"model": TOY, **body}).json()

    chat = post(
        "/v1/chat/completions",
        messages=[*opening, {"role": "user", "content": content}],
        max_tokens=12,
        logprobs=True,
        **sampling,
    )
    expected = chat["choices"][0]["logprobs"]["content"]
    assert len(expected) == 12 and len({entry["token"] for entry in expected}) > 6
    response = post(
        "/v1/responses",
        instructions=system,
        input=[{"role": "user", "content": items}],
        max_output_tokens=12,
        include=["message.output_text.logprobs"],
        **sampling,
    )
    assert response["output"][0]["content"][0]["logprobs"] == expected
    assert (
        post("/api/chat", messages=[*opening, {"role": "user", "content": text, "images": urls}], **ollama)[
            "logprobs"
        ]
        == expected
    )
    assert post("/api/generate", system=system, prompt=text, images=urls, **ollama)["logprobs"] == expected
    if not with_picture:
        (choice,) = post("/v1/completions", prompt=text, max_tokens=12, logprobs=0, **sampling)["choices"]
        assert choice["logprobs"]["token_logprobs"] == [entry["logprob"] for entry in expected]


def test_each_is_guarded_logged_and_counted():
    with Server("scripted", "--api-key", "k", plugins=["scripted"]) as server:
        key = {"Authorization": "Bearer k"}
        for route, body in bodies("my secret").items():
            assert server.post(route, json=body).status_code == 401
            assert (
                server.post(route, json=body, headers=key | {"Origin": "https://a.example"}).status_code
                == 403
            )
            assert server.post(route, data="[" * 99, headers=key).status_code == 400
            assert server.post(route, json=body, headers=key).ok
            wait_until(lambda route=route: re.search(f"POST {route} 200 .* prompt_tokens=", server.log))
        metrics = server.get("/metrics", headers=key).text
        assert all(f'flm_requests_total{{route="{route}",status="200"}} 1' in metrics for route in ROUTES)
        assert "secret" not in server.log


@pytest.mark.parametrize("route", ROUTES)
def test_each_reply_is_as_documented(scripted_server, route):
    document = scripted_server.get("/openapi.json").json()
    shape = document["paths"][route]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    body = bodies(script(think=["Hm."], say=["a"], calls=[["pan", {}]]))[route] | {"stream": False}
    jsonschema.validate(scripted_server.post(route, json=body).json(), document | shape)


@pytest.mark.parametrize("route", ROUTES[1:5])
@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_the_work(scripted_server, route, stream):
    tag = f"{route}{stream}"
    body = json.dumps(bodies(script(say=["a"], repeat=999, pause=0.02, tag=tag))[route] | {"stream": stream})
    with scripted_server.begin_post(route, len(body), body.encode()):
        wait_until(lambda: job_of(scripted_server, tag))
    wait_until(lambda: job_of(scripted_server, tag)["ended"], timeout=5)

"""Who runs when, and how work is stopped. Under both HTTP servers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import HTTP_SERVERS, Server, chunks_of, content_of, wait_until
from tests.support.scripts import error_of, job_of, script, wait_for_requests

ENDLESS = {"prefill": 10**6, "pause": 0.005}
TALKING = {"say": ["a"], "repeat": 10**6, "pause": 0.005}
LONG = {"tokens": 9000}


@pytest.fixture(scope="module", params=HTTP_SERVERS)
def running(request):
    with Server(
        "scripted", "--q-len", 3, "--max-loaded-models", 1, *request.param, plugins=["scripted"]
    ) as server:
        yield server


@pytest.fixture
def server(running):
    """Afterwards every plan has been closed, whether it ended, was refused, or was cancelled in the queue."""
    yield running
    wait_for_requests(running, 0, 0)
    assert not any(model.get("open_plans") for model in running.get("/health").json()["models"].values())


@pytest.fixture
def begin(server):
    """Sends a request that stays connected until the test ends, and waits for it to be counted."""

    def total():
        return sum(server.get("/health").json()["requests"].values())

    def begin(content, **fields):
        before = total()
        connection = connections.enter_context(server.begin_chat(content, **fields))
        wait_until(lambda: total() > before)
        return connection

    with ExitStack() as connections:
        yield begin


def ended(server, tag):
    return wait_until(lambda: (job := job_of(server, tag)) and job["ended"] and job)


def test_a_short_request_overtakes_and_long_ones_keep_their_order(server, begin):
    first = begin(script(tag="first", **LONG, **ENDLESS))
    for tag in ("second", "third"):
        begin(script(tag=tag, prefill=3, **LONG))
    assert content_of(server.chat(script(say=["quick"]))) == "quick"
    assert job_of(server, "second") is None
    first.close()
    third, second = ended(server, "third"), ended(server, "second")
    assert ended(server, "first")["ended"] <= second["began"] <= second["ended"] <= third["began"]


def test_long_answers_do_not_starve_a_short_question(server, begin):
    for _ in range(8):
        begin(script(**TALKING), max_tokens=10**6)
    assert content_of(server.chat(script(say=["done"]))) == "done"
    wait_for_requests(server, running=8, waiting=0)


def test_a_plugin_that_declares_nothing_has_room_beside_three_long_answers(server, begin):
    for _ in range(3):
        begin("a" * 500_000, max_tokens=10**6, model="plain:1")
    assert content_of(server.chat("hi", model="plain:1")) == "hi"
    assert server.get("/health").json()["requests"] == {"running": 3, "waiting": 0}


def test_requests_start_while_their_memory_fits(server, begin):
    first, _, _ = (begin(script(memory=700, **TALKING), max_tokens=10**6) for _ in range(3))
    wait_for_requests(server, running=2, waiting=1)
    first.close()
    wait_for_requests(server, running=2, waiting=0)


def test_a_long_prompt_does_not_wait_for_the_answer_to_the_last(server, begin):
    begin(script(**LONG, **TALKING), max_tokens=10**6)
    assert content_of(server.chat(script(say=["next"], **LONG))) == "next"


def test_choices_run_side_by_side_and_the_usage_comes_with_the_last(server):
    chunks = chunks_of(server.chat(script(say=["a"], repeat=20, pause=0.002), n=2, stream=True))
    indices = [chunk["choices"][0]["index"] for chunk in chunks]
    assert indices != sorted(indices)
    assert ["usage" in chunk for chunk in chunks] == [False] * 41 + [True]
    assert chunks[-1]["usage"]["completion_tokens"] == 40 and chunks[-1]["choices"][0]["finish_reason"]


@pytest.mark.parametrize("fails", [False, True])
def test_preparing_holds_up_nobody_else(server, tmp_path, fails):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(
            server.chat, script(say=["ready"], awaits=str(tmp_path / "done")), model="seeing:1", n=2
        )
        wait_for_requests(server, running=0, waiting=1)
        assert content_of(server.chat(script(say=["meanwhile"]))) == "meanwhile"
        (tmp_path / "new").write_text("x" * fails)
        (tmp_path / "new").rename(tmp_path / "done")
    if fails:
        assert "secret" not in error_of(reply.result(), 500)
    else:
        assert content_of(reply.result()) == "ready"


def test_a_name_that_two_requests_share_cancels_neither(server, begin):
    first, _ = (begin(script(**ENDLESS), request_id="twin") for _ in range(2))
    reply = server.post("/api/cancel", json={"request_id": "twin"}).json()
    assert not reply["cancelled"] and "2 requests have that name" in reply["message"]
    first.close()
    wait_for_requests(server, running=1, waiting=0)
    assert server.post("/api/cancel", json={"request_id": "twin"}).json()["cancelled"]


def test_a_full_queue_refuses_and_the_server_still_answers(server, begin):
    for _ in range(4):
        begin(script(**LONG, **ENDLESS))
    refusal = server.chat(script(**LONG))
    assert "--q-len" in error_of(refusal, 503)
    assert int(refusal.headers["Retry-After"]) > 0
    assert "The script refuses" in error_of(server.chat(script(fail="plan", **LONG)))
    assert server.get("/v1/models").ok
    wait_for_requests(server, running=1, waiting=3)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", [ENDLESS, TALKING], ids=["prefill", "decoding"])
def test_hanging_up_stops_the_work(server, begin, stream, phase, request):
    tag = request.node.name
    connection = begin(script(tag=tag, **phase), stream=stream, max_tokens=10**6)
    wait_until(lambda: (job_of(server, tag) or {}).get("steps", 0) > 3)
    connection.close()
    assert ended(server, tag)["steps"] < 10**4


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_in_the_queue_frees_the_place(server, begin, stream):
    begin(script(**LONG, **ENDLESS))
    begin(script(tag="queued", **LONG), stream=stream).close()
    wait_for_requests(server, running=1, waiting=0)
    assert job_of(server, "queued") is None


def test_cancelling_ends_the_answer_within_a_step(server):
    def cancel():
        return server.post("/api/cancel", json={"request_id": "mine"}).json()["cancelled"]

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.chat, script(tag="cancelled", prefill=100, pause=0.2), request_id="mine")
        wait_until(lambda: job_of(server, "cancelled"))
        assert cancel()
        steps = job_of(server, "cancelled")["steps"]
        assert reply.result().json()["choices"][0]["finish_reason"] == "cancel"
    assert ended(server, "cancelled")["steps"] <= steps + 1
    assert not cancel()


def test_a_model_is_not_unloaded_under_a_request_nor_kept_out_by_later_ones(server, begin):
    holder = begin(script(**ENDLESS))
    other = begin(script(say=["other"]), model="seeing:1")
    begin(script(say=["later"]))
    wait_for_requests(server, running=1, waiting=2)
    holder.close()
    assert b"200 OK" in other.recv(100)


def test_switching_models_loses_no_request(server):
    models = ["scripted:all", "seeing:1"] * 8
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda model: content_of(server.chat(script(say=[model]), model=model)), models)
        assert list(answers) == models
    health = server.get("/health")
    assert health.ok
    assert [model["state"] for model in health.json()["models"].values()].count("loaded") == 1

"""The shipped configuration, in real HAProxy, before two real servers."""

import contextlib
import errno
import socket

import numpy as np
import pytest

from tests.cli.command import flm
from tests.media.samples import saved
from tests.support import TOY, Server, content_of, raw_part, text_part, wait_until
from tests.support.scripts import job_of, script
from tools.harness.proxy import Proxy

pytestmark = pytest.mark.full

SESSIONS = [f"camera-{number}" for number in range(8)]


def replica():
    return Server(TOY, "--precision", "int8", plugins=["scripted"])


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with replica() as one, replica() as two, Proxy([one, two], tmp_path_factory.mktemp("haproxy")) as proxy:
        yield proxy


def red_clip(seed):
    return (np.random.default_rng(seed).integers(0, 20, (2, 224, 398, 3)) + np.array([200, 20, 20])).astype(
        np.uint8
    )


def ask(proxy, session, part, question="Describe the video."):
    response = proxy.chat([part, text_part(question)], {"X-Session-ID": session}, temperature=0, max_tokens=8)
    assert content_of(response) == "red red"
    return response


def answered_by(proxy, response):
    line = f"id={response.headers['X-Request-ID']} "
    return wait_until(lambda: [replica for replica in proxy.replicas if line in replica.log])[0]


def test_follow_ups_hit_the_cache_and_both_replicas_work(proxy):
    used = set()
    for seed, session in enumerate(SESSIONS):
        part = raw_part(red_clip(seed))
        first, second = ask(proxy, session, part), ask(proxy, session, part, "What colours do you see?")
        assert first.json()["usage"]["prompt_tokens_details"]["views_encoded"] == 2
        assert second.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 2 * 66
        used.add(answered_by(proxy, first))
    assert used == set(proxy.replicas)


def test_a_scan_keeps_both_replicas_busy(proxy, tmp_path):
    for seed in range(8):
        (tmp_path / f"{seed}.png").write_bytes(saved(red_clip(seed)[0], "PNG"))
    assert flm("scan", tmp_path, "--choice", "red,blue", "--url", proxy.url).stdout.count(".png red") == 8
    assert all("POST /v1/decisions 200" in replica.log for replica in proxy.replicas)


def test_frame_ids_are_found_again(proxy):
    for seed, session in enumerate(SESSIONS, 100):
        pixels, headers = red_clip(seed).tobytes(), {"X-Session-ID": session}
        ids = proxy.post("/v1/frames?shape=2,224,398,3", data=pixels, headers=headers).json()["ids"]
        ask(proxy, session, {"type": "frames", "frames": {"ids": ids}})


def job(proxy, tag):
    return next(filter(None, (job_of(replica, tag) for replica in proxy.replicas)), None)


def test_each_token_is_passed_on_before_the_next_is_made(proxy):
    """Held back, tokens this close together would come several at a time."""
    prompt = script(say=["x"], repeat=40, pause=0.03)
    with proxy.begin_chat(prompt, model="scripted:all", stream=True) as connection:
        reads = [b""]
        while b"[DONE]" not in reads[-1]:
            reads.append(connection.recv(1 << 16))
            assert reads[-1]
    assert sum(b'"content":"x"' in read for read in reads) > 15


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_reaches_the_replica(proxy, stream):
    tag = f"hang-up-{stream}"
    with proxy.begin_chat(script(tag=tag, prefill=2000, pause=0.05), model="scripted:all", stream=stream):
        wait_until(lambda: job(proxy, tag))
    wait_until(lambda: job(proxy, tag)["ended"], 10, "the work to stop")


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED


def test_with_one_replica_killed_every_new_request_succeeds(proxy, tmp_path):
    survivor, part = proxy.replicas[0], raw_part(red_clip(200))
    with contextlib.ExitStack() as running:
        doomed = running.enter_context(replica())
        with Proxy([survivor, doomed], tmp_path) as pair:
            assert doomed in {answered_by(pair, ask(pair, session, part)) for session in SESSIONS}
            running.close()  # SIGKILL
            wait_until(lambda: refuses(doomed.port))  # Until then, a request is not new but running.
            for session in SESSIONS:
                ask(pair, session, part)
            wait_until(lambda: "replicas/two is DOWN" in pair.log, what="the health check")
            for session in SESSIONS:
                ask(pair, session, part)

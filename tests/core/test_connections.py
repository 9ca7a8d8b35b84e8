"""Clients that are slow, silent, half-closed or malformed, under both HTTP servers. Nobody else notices."""

import json
import select
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from tests.support import HTTP_SERVERS, Server, reply_on, wait_until
from tests.support.scripts import error_of, job_of, script, wait_for_requests

MIB = 1 << 20
CHAT = "/v1/chat/completions"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
HELLO = b'{"messages": [{"role": "user", "content": "hi"}]}'
CHUNKED = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module", params=HTTP_SERVERS)
def flags(request):
    return request.param


@pytest.fixture(scope="module")
def server(flags):
    with Server("scripted", *flags, plugins=["scripted"]) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def impatient(flags):
    with Server("scripted", "--upload-timeout", 1, *flags, plugins=["scripted", "windows_select"]) as server:
        yield server
        assert "Traceback" not in server.log


def refusal_on(connection):
    status, body = reply_on(connection)
    error = json.loads(body)["error"]
    assert (error["code"], set(error)) == (status, {"message", "type", "param", "code"})
    return status, error["message"]


def posting(length):
    return b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


@pytest.mark.parametrize(
    ("count", "sent"),
    [
        pytest.param(200, b"", id="silent"),
        pytest.param(200, b"POST /v1/chat/completions HTTP/1.1\r\nHo", id="half of the headers"),
        pytest.param(200, posting(1000) + b"{", id="stalled body"),
        pytest.param(10, posting(256 * MIB) + b"{", id="huge promise"),
        pytest.param(20, HEALTH + b"Connection: close\r\n\r\n", id="slow to close"),
    ],
)
def test_nobody_waits_for_idle_clients(server, count, sent):
    threads = server.worker.num_threads()
    with ExitStack() as connections:
        for _ in range(count):
            connections.enter_context(server.connect(sent))
        began = time.monotonic()
        for _ in range(3):
            assert server.get("/health").ok
            assert server.post(CHAT, data=HELLO + b" " * 3 * MIB).ok
        assert time.monotonic() - began < 4  # Waiting for them takes 20 s or more.
    wait_until(lambda: server.worker.num_threads() <= threads, what="their threads to end")


@pytest.mark.parametrize("stream", [False, True])
def test_a_half_closed_client_gets_its_answer(server, stream):
    with server.begin_chat(script(prefill=10, say=["a", "b"], pause=0.05), stream=stream) as connection:
        connection.shutdown(socket.SHUT_WR)
        status, body = reply_on(connection)
    assert (status, b'"finish_reason":"stop"' in body) == (200, True)


def test_a_half_closed_client_that_then_leaves_is_noticed(server):
    with server.begin_chat(script(tag="left", prefill=10**6, pause=0.005)) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert select.select([connection], [], [], 30)[0]
        assert not (job_of(server, "left") or {}).get("ended")
    wait_for_requests(server, running=0, waiting=0)


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        pytest.param(b"a private prompt\r\n\r\n", {400}, id="no request line"),
        pytest.param(HEALTH + b"a private prompt\r\n\r\n", {400}, id="no header"),
        pytest.param(HEALTH.replace(b"1.1", b"9.9") + b"\r\n", {400}, id="no version"),
        pytest.param(HEALTH + b"Transfer-Encoding: none\r\n\r\n", {400}, id="no coding"),
        pytest.param(HEALTH + b"Content-Length: -1\r\n\r\n", {400}, id="no length"),
        pytest.param(CHUNKED + b"a private prompt\r\n", {400}, id="no chunk"),
        pytest.param(b"GET /%b HTTP/1.1\r\n\r\n" % (b"a" * 5000), {414, 400, 404}, id="long line"),
        pytest.param(HEALTH + b"Cookie: %b\r\n\r\n" % (b"a" * 262_100), {431}, id="long header"),
    ],
)
def test_malformed_http_is_refused_in_our_shape(server, sent, statuses):
    with server.connect(sent) as connection:
        assert refusal_on(connection)[0] in statuses
    assert "private" not in server.log


def test_the_key_and_the_size_are_checked_before_the_body_is_read(flags):
    with Server("scripted", "--api-key", "k", *flags, plugins=["scripted"]) as server:
        with server.begin_post(CHAT, 100 * MIB) as connection:
            assert refusal_on(connection)[0] == 401
        with server.connect(posting(10**12)[:-2] + b"Authorization: Bearer k\r\n\r\n") as connection:
            assert refusal_on(connection)[0] == 413


def test_a_connection_serves_one_request_after_another(server):
    large = HELLO + b" " * 3 * MIB
    with server.connect() as connection:
        for sent, status in [
            (posting(len(large)) + large, 200),
            (CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (len(large), large), 200),
            (posting(len(large)).replace(b"chat", b"none") + large, 404),
            (posting(len(HELLO)) + HELLO, 200),
        ]:
            connection.sendall(sent)
            assert reply_on(connection)[0] == status


def test_a_client_may_wait_to_be_asked_for_its_body(server):
    with server.connect(posting(len(HELLO))[:-2] + b"Expect: 100-continue\r\n\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(HELLO)
        assert reply_on(connection)[0] == 200


def test_a_client_that_sends_everything_before_reading_sees_the_413(server):
    with server.begin_post(CHAT, 256 * MIB + 1, b" ") as connection:
        for _ in range(256):
            connection.sendall(b" " * MIB)
        status, message = refusal_on(connection)
    assert (status, "256 MiB" in message) == (413, True)


def test_a_chunked_body_has_the_same_limit(server):
    assert "256 MiB" in error_of(server.post(CHAT, data=(b" " * MIB for _ in range(257))), 413)


def test_a_stalled_upload_is_dropped(impatient):
    with impatient.begin_post(CHAT, 1000, b"{") as connection:
        assert refusal_on(connection)[0] == 408
        assert connection.recv(1) == b""


def test_stalled_headers_are_dropped(impatient):
    with impatient.connect(b"POST /v1/chat") as connection:
        assert connection.recv(1) == b""


def trickle(connection):
    """Send a byte well inside each timeout, until the server has something to say."""
    with suppress(ConnectionError):
        for _ in range(50):
            connection.sendall(b"a")
            if select.select([connection], [], [], 0.2)[0]:
                return
        pytest.fail("the server is still listening")


def test_a_trickled_upload_is_dropped(impatient):
    with impatient.begin_post(CHAT, 10 * MIB, b" " * MIB) as connection:  # A quick start buys no time.
        trickle(connection)
        assert refusal_on(connection)[0] == 408


def test_trickled_headers_are_dropped(impatient):
    with impatient.connect(b"POST /") as connection:
        trickle(connection)


def test_a_slow_but_steady_upload_is_answered(impatient):
    def pieces():
        for _ in range(8):
            yield b" " * 8192
            time.sleep(0.2)
        yield HELLO

    assert impatient.post(CHAT, data=pieces()).ok

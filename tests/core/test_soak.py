"""Many clients at once on the toy model. FLM_TEST_SOAK_COUNT sets how many requests they send."""

import base64
import json
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tests.media.samples import numbered, video
from tests.support import (
    HTTP_SERVERS,
    TOY,
    Server,
    chunks_of,
    image_part,
    raw_part,
    reply_on,
    text_part,
    wait_until,
)
from tests.support.scripts import wait_for_requests

COUNT = int(os.environ.get("FLM_TEST_SOAK_COUNT", 120))
CLIENTS, Q_LEN = 16, 32


def question(seed):
    rng = np.random.default_rng(seed)
    frames = np.broadcast_to(
        rng.integers(0, 256, (seed % 3 + 1, 1, 1, 3), np.uint8), (seed % 3 + 1, 56, 84, 3)
    )
    pictures = [
        [],
        [raw_part(frames)],
        [image_part(frame, detail="low") for frame in frames],
        [raw_part(frames)],
    ]
    styles = [
        {"temperature": 0},
        {"temperature": 1, "seed": seed},
        {"temperature": 1, "seed": seed, "n": 2},
        {"temperature": 0, "response_format": {"type": "json_object"}},
        {"temperature": 0, "stop": "e"},
    ]
    filler = "Look closely. " * (200 if seed % 11 == 0 else seed % 7)  # Some take the long lane.
    content = [*pictures[seed % 4], text_part(filler + "What colours?")]
    return {"content": content, "max_tokens": 8, "logprobs": True, **styles[seed % 5]}


def answer(server, fields, stream):
    """Each choice's text and log-probabilities."""
    response = server.chat(**fields, stream=stream)
    assert response.ok, response.text
    texts, logprobs = {}, {}
    for reply in chunks_of(response) if stream else [response.json()]:
        for choice in reply["choices"]:
            index, message = choice["index"], choice["delta" if stream else "message"]
            texts[index] = texts.get(index, "") + message.get("content", "")
            logprobs.setdefault(index, []).extend((choice["logprobs"] or {}).get("content", []))
    return texts, logprobs


def other_protocols():
    """(path, body) for each other way to ask, with large pictures and videos among them."""
    clip = f"data:video/mp4;base64,{base64.b64encode(video(numbered(30))).decode()}"
    photograph = image_part(np.full((3000, 4000, 3), 200, np.uint8), "JPEG", detail="low")
    small = image_part(np.full((56, 84, 3), 90, np.uint8))["image_url"]["url"]

    def chat(*parts):
        return {"messages": [{"role": "user", "content": [*parts, text_part("What?")]}], "max_tokens": 4}

    shown = [{"role": "user", "content": [{"type": "input_image", "image_url": small}]}]
    ollama = {"model": TOY, "options": {"num_predict": 4}}
    return [
        ("/v1/chat/completions", chat(photograph)),
        ("/v1/chat/completions", chat({"type": "video_url", "video_url": {"url": clip}})),
        ("/v1/completions", {"prompt": "Red", "max_tokens": 4, "stream": True}),
        ("/v1/responses", {"input": shown, "max_output_tokens": 16, "stream": True}),
        (
            "/v1/decisions",
            {"input": shown, "questions": [{"type": "predicate", "instructions": "Is it red?"}]},
        ),
        ("/api/chat", ollama | {"messages": [{"role": "user", "content": "Hi", "images": [small]}]}),
        ("/api/generate", ollama | {"prompt": "Hi", "stream": False}),
    ]


def dawdle(server, rng, fields):
    """Be a client that is silent, stalls, is slow to send or to close, half-closes, or leaves."""
    body = json.dumps({"prompt": "Red", "max_tokens": 4}).encode()
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    request = head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    kind = rng.choice(["stall", "slow", "half-close", "leave"])
    if kind == "leave":
        with server.begin_chat(**fields, stream=rng.random() < 0.5):
            time.sleep(rng.random() * 0.3)
        return
    cut = rng.choice([0, len(head), len(request) - 5])
    with server.connect(request[:cut]) as connection:
        time.sleep(rng.random())
        if kind != "stall":
            connection.sendall(request[cut:])
            if kind == "half-close":
                connection.shutdown(socket.SHUT_WR)
            assert reply_on(connection)[0] == 200
            time.sleep(rng.random())


@contextmanager
def watching_health(server):
    """Yields a list of how long each answer took."""
    waits, over = [], threading.Event()

    def watch():
        while not over.wait(0.05):
            waits.append((reply := server.get("/health")).elapsed.total_seconds())
            assert reply.ok

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            yield waits
        finally:
            over.set()
        watcher.result()


@pytest.mark.soak
@pytest.mark.linux
@pytest.mark.parametrize("http_server", HTTP_SERVERS)
def test_answers_do_not_change_in_a_crowd_and_nothing_leaks(http_server):
    questions, others = [question(seed) for seed in range(max(20, COUNT // 25))], other_protocols()
    flags = ["--precision", "int8", "--q-len", Q_LEN, "--view-cache-mb", 1, "--prefix-cache-mb", 4]
    with Server(TOY, *flags, *http_server) as server:
        worker = server.worker

        def visit(seed):
            rng = random.Random(seed)
            index = rng.randrange(len(questions))
            if seed % 4 == 0:
                dawdle(server, rng, questions[index])
            elif seed % 4 == 1:
                path, body = others[seed // 4 % len(others)]
                assert (reply := server.post(path, json=body)).ok and '"error":{' not in reply.text, (
                    reply.text
                )
            else:
                assert answer(server, questions[index], rng.random() < 0.5) == alone[index], seed

        def at_rest():
            """(MiB, threads, descriptors), once the last connection's thread has ended."""
            wait_for_requests(server, running=0, waiting=0)
            wait_until(lambda: not [each for each in worker.net_connections() if each.raddr])
            time.sleep(0.2)
            return worker.memory_info().rss >> 20, worker.num_threads(), worker.num_fds()

        alone = [answer(server, fields, stream=False) for fields in questions]
        assert all(server.post(path, json=body).ok for path, body in others)
        memory, *counts = began = at_rest()
        with watching_health(server) as waits, ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(visit, range(COUNT)))
        memory_after, *counts_after = ended = at_rest()
        print(f"MiB, threads and descriptors: {began}, then {ended}. /health: {max(waits):.3f} s at most")

        assert server.worker == worker and "[ERROR]" not in server.log
        assert max(waits) <= 0.2
        assert counts_after == counts and memory_after <= 1.15 * memory

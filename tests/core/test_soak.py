"""Many clients at once on the toy model. FLM_TEST_SOAK_COUNT sets how many requests they send."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from flm_core.scheduling.admission import http_threads
from tests.support import TOY, Server, chunks_of, image_part, raw_part, text_part, wait_until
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


def test_answers_do_not_change_in_a_crowd_and_nothing_leaks():
    questions = [question(seed) for seed in range(max(20, COUNT // 25))]
    flags = ["--precision", "int8", "--q-len", Q_LEN, "--view-cache-mb", 1, "--prefix-cache-mb", 4]
    with Server(TOY, *flags) as server:
        worker = server.worker
        alone = [answer(server, fields, stream=False) for fields in questions]
        idle_threads, idle_descriptors = worker.num_threads(), worker.num_fds()

        def visit(seed):
            rng = random.Random(seed)
            index, stream = rng.randrange(len(questions)), rng.random() < 0.5
            if seed % 5 == 0:
                with server.begin_chat(**questions[index], stream=stream):
                    time.sleep(rng.random() * 0.3)
            else:
                assert answer(server, questions[index], stream) == alone[index], seed

        memory = []
        for quarter in np.array_split(range(COUNT), 4):
            with ThreadPoolExecutor(CLIENTS) as clients:
                list(clients.map(visit, quarter.tolist()))
            wait_for_requests(server, running=0, waiting=0)
            wait_until(lambda: worker.num_fds() <= idle_descriptors + 2, what="descriptors to be closed")
            memory.append(worker.memory_info().rss >> 20)
            print(f"{memory[-1]} MiB, {worker.num_threads()} threads, {worker.num_fds()} descriptors")

        assert server.worker == worker
        assert worker.num_threads() <= idle_threads + http_threads(Q_LEN)
        assert memory[-1] <= memory[1] * 1.1 + 10
        assert "[ERROR]" not in server.log

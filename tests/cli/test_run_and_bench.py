import json
import signal

import psutil
import pytest

from tests.media.samples import saved, scene

from .command import digests, flm, json_lines, seen, started


def test_a_chat_remembers_its_turns_until_it_is_cleared(scripted_server, tmp_path):
    (tmp_path / "a b.png").write_bytes(saved(scene()))
    typed = f'/input "{tmp_path}/a b.png" Who?\n\n/input missing.png\nAnd now?\n/clear\nAgain\n/bye\nUnread\n'
    done = flm("run", "--url", scripted_server.url, stdin=typed.encode(), code=1)
    assert seen(done.stdout.splitlines()[0]) == [*digests([scene()]), "Who?"]
    roles = [[message["role"] for message in request["messages"]] for request in json_lines(done.stdout)]
    assert roles == [["user"], ["user", "assistant", "user"], ["user"]]
    assert "missing.png cannot be sent" in done.stderr


@pytest.mark.posix
def test_its_own_server_outlives_ctrl_c_and_ends_with_it():
    with started("run", "scripted", plugins=["scripted"]) as process:
        process.stdin.write(b'{"say": ["."], "repeat": 1000, "pause": 0.05}\n')
        assert process.stdout.read(1) == b"."
        servers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert any(line == b"Stopped.\n" for line in process.stderr)
        process.stdin.write(b'{"say": ["next"]}\n')
        assert process.stdout.readline().endswith(b"next\n")
    assert servers and not psutil.wait_procs(servers, timeout=10)[1]


def test_a_model_that_cannot_load_says_why():
    assert "weights is truncated" in flm("run", "unloadable:1", plugins=["scripted"], code=1).stderr


def test_bench_gives_its_flags_to_its_own_server():
    flags = ["--device", "gpu", "--provider-option", "a=b=c", "--frames", 2, "--runs", 1]
    printed = " ".join(flm("bench", "scripted", *flags, plugins=["scripted"]).stdout.split())
    assert "First token, cold" in printed and "placement tower kind gpu" in printed


def test_flags_that_a_running_server_would_ignore_are_refused(scripted_server):
    assert "--precision" in flm("bench", "--url", scripted_server.url, "--precision", "fp32", code=2).stderr


def test_bench_encodes_fresh_frames_once_in_each_run(toy_server):
    def views_encoded():
        models = toy_server.get("/health").json()["models"]
        return models["minicpm-v-4.7:toy"]["caches"]["views"]["misses"]

    before = views_encoded()
    result = json.loads(flm("bench", "--url", toy_server.url, "--frames", 3, "--runs", 2, "--json").stdout)
    assert views_encoded() - before == 1 + 3 * 2
    for name in ("cold_first_token_seconds", "repeat_first_token_seconds", "decode_tokens_per_second"):
        assert 0 < result[name]["min"] <= result[name]["median"] <= result[name]["max"]

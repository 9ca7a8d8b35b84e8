import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.media.samples import numbered, saved, scene, video
from tests.support import ROOT, Server, free_port

from .command import colours_in, digests, flm, seen, solid, started

FRAMES = np.random.default_rng(0).integers(0, 256, (8, 16, 24, 3), dtype=np.uint8)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "猫 1.jpg").write_bytes(saved(scene(), "PNG"))
    (tmp_path / "clip.mkv").write_bytes(video(FRAMES, "matroska", "ffv1"))
    return tmp_path / "猫 1.jpg", tmp_path / "clip.mkv"


@pytest.mark.parametrize("model", ["scripted", "seeing"])
def test_pictures_and_videos_arrive_whole_and_in_order_with_or_without_raw_frames(
    scripted_server, files, model
):
    done = flm("ask", *files, "What is it?", "--max-frames", 2, "-m", model, "--url", scripted_server.url)
    assert seen(done.stdout) == [*digests([scene(), FRAMES[2], FRAMES[6]]), "What is it?"]
    slices = [part["slices"] for part in json.loads(done.stdout)["messages"][0]["parts"][:3]]
    assert slices == [9, 1, 1]
    assert "Reading the prompt: 100%" in done.stderr


def test_a_stretch_of_a_video_is_sent_with_its_times_and_detail(scripted_server, tmp_path):
    (clip := tmp_path / "clip.mp4").write_bytes(video(numbered(90)))
    flags = ["--start", 2, "--end", "0:05", "--detail", "high", "--json", "-m", "watching:1"]
    answer = json.loads(flm("ask", clip, "What?", *flags, "--url", scripted_server.url).stdout)
    frames = json.loads(answer["text"])["messages"][0]["parts"][0]["frames"]
    found = [(frame["time"], int(frame["stripes"], 2), frame["slices"]) for frame in frames]
    assert found == [(2.5, 25, 9), (3.5, 35, 9), (4.5, 45, 9)]
    assert answer["videos"][0]["times"] == [2.5, 3.5, 4.5]


@pytest.mark.parametrize("kind", ["mjpeg", "PNG", "WEBP"])
def test_a_video_that_begins_like_a_picture_is_read_to_its_end(scripted_server, tmp_path, kind):
    if kind == "mjpeg":
        (tmp_path / "clip").write_bytes(video(numbered(4), kind, kind))
    else:
        first, *others = map(Image.fromarray, numbered(4))
        first.save(tmp_path / "clip", kind, save_all=True, append_images=others, duration=100)
    flags = ["--max-frames", 4, "-m", "watching:1", "--url", scripted_server.url]
    seen_by_model = json.loads(flm("ask", tmp_path / "clip", "What?", *flags).stdout)
    assert [int(f["stripes"], 2) for f in seen_by_model["messages"][0]["parts"][0]["frames"]] == [0, 1, 2, 3]


def test_the_server_is_found_by_its_own_variable_or_by_an_openai_base_url(scripted_server):
    for env in (
        {"FLM_SERVE_PORT": scripted_server.port},
        {"FLM_URL": f"localhost:{scripted_server.port}/v1/"},
    ):
        assert flm("ask", "hello", "-m", "plain:1", env=env).stdout == "hello\n"


def test_json_holds_the_text_as_it_is_and_a_terminal_gets_no_escape_codes(scripted_server):
    arguments = ["ask", "a\u2028b\x1b]0;title\x07", "-m", "plain:1", "--url", scripted_server.url]
    answer = json.loads(flm(*arguments, "--json").stdout)
    assert answer["text"] == arguments[1] and answer["usage"]["completion_tokens"] == len(arguments[1])
    assert flm(*arguments).stdout == "a\u2028b]0;title\n"


def test_an_answer_is_written_as_utf8_whatever_the_code_page(scripted_server):
    question = json.dumps({"say": ["猫 🎞"]})
    done = flm("ask", question, "--url", scripted_server.url, env={"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.strip() == "猫 🎞"


def test_mistakes_are_explained(scripted_server, files, tmp_path):
    def error(*arguments, code=1):
        return flm("ask", *arguments, "--url", scripted_server.url, code=code).stderr

    (tmp_path / "notes.txt").write_text("not a picture")
    assert "notes.txt cannot be sent as a picture or a video" in error(tmp_path / "notes.txt", "Why?")
    assert "The question comes last" in error(*files, code=2)
    assert "flm pull" in error("Why?", "-m", "absent:1")
    assert "The script refuses" in error('{"fail": "plan"}')
    assert "Error: " in error('{"say": ["half"], "fail": "late"}')
    assert "flm serve" in flm("ask", "Why?", "--url", f"127.0.0.1:{free_port()}", code=1).stderr


def test_a_key_is_sent_and_a_server_that_is_still_preparing_is_waited_for(tmp_path):
    env = {"SCRIPTED_DOWNLOAD": tmp_path / "done"}
    with Server("absent:1", "--api-key", "sesame", plugins=["scripted"], env=env, ready="port") as server:
        assert "key" in flm("ask", "Why?", "--url", server.url, code=1).stderr
        with started("ask", '{"say": ["Ready"]}', "--url", server.url, "--api-key", "sesame") as process:
            assert process.stderr.readline().startswith(b"Waiting: ")
            (tmp_path / "done").touch()
            assert process.stdout.read().splitlines() == [b"Ready"]


def test_the_toy_names_the_colours_of_a_video(toy_server, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(video(solid("blue", "red", "green").repeat(10, axis=0)))
    done = flm("ask", tmp_path / "clip.mp4", "What colours?", "--url", toy_server.url)
    assert colours_in(done.stdout) == ["blue", "red", "green"]


def test_the_modes_reach_the_model(toy_server, tmp_path):
    def asked(name, *flags, code=0):
        return flm("ask", tmp_path / name, "What?", *flags, "--json", "--url", toy_server.url, code=code)

    (tmp_path / "clip.mp4").write_bytes(video(numbered(15)))
    answer = json.loads(asked("clip.mp4", "--stack-frames", 5).stdout)
    assert answer["videos"][0]["times"] == [0, 0.2, 1, 1.2]

    Image.new("RGB", (900, 900)).save(tmp_path / "page.png")
    usage = json.loads(asked("page.png", "--max-slice-nums", 2, "--downsample-mode", "4x").stdout)["usage"]
    assert usage["prompt_tokens_details"]["views_encoded"] == 3 and usage["prompt_tokens"] > 3 * 240
    assert (
        "--detail does not go" in asked("page.png", "--max-slice-nums", 2, "--detail", "low", code=2).stderr
    )


def test_the_example_sends_a_clip(toy_server, tmp_path):
    def send(*flags):
        script = [
            sys.executable,
            ROOT / "examples/send_clip.py",
            tmp_path / "clip.rgb",
            "Describe the video.",
        ]
        return subprocess.run([*script, "--url", toy_server.url, *flags], capture_output=True, text=True)

    solid("green", "blue").tofile(tmp_path / "clip.rgb")
    assert colours_in(send().stdout) == ["green", "blue"]
    assert "not a whole number of 400x224" in send("--size", "400x224").stderr
    assert "--max-raw-frames" in send("--size", "1x1").stderr

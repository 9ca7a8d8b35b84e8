import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.client.sources import Feed, Pace
from flm_core.client.windows import LatestWindows, every_window
from tests.media.samples import numbered, video
from tests.support import free_port

from .command import colours_in, digests, flm, json_lines, seen, solid, started

FRAMES = np.random.default_rng(0).integers(0, 256, (20, 16, 24, 3), dtype=np.uint8)


@settings(derandomize=True, deadline=None)
@given(
    st.integers(1, 30), st.integers(1, 8), st.integers(1, 8), st.sampled_from([every_window, LatestWindows])
)
def test_every_frame_is_either_shown_or_counted_as_dropped(count, size, step, slide):
    windows = list(slide(range(count), size, step))
    shown = {frame for window in windows for frame in window.frames}
    assert len(shown) + sum(window.dropped for window in windows) == count
    assert windows[-1].frames == list(range(count))[-size:]
    assert all(before.frames[-1] < after.frames[-1] for before, after in pairwise(windows))
    if slide is every_window and step <= size:
        assert len(shown) == count


@pytest.mark.parametrize(
    ("rate", "fps", "taken"), [(30, 1, 10), (29.97, 2.5, 25), (10, 10, 100), (5, 30, 50)]
)
def test_the_pace_does_not_drift(rate, fps, taken):
    pace = Pace(fps)
    assert sum(pace.takes(number / rate) for number in range(round(10 * rate))) == taken


@pytest.mark.parametrize("model", ["scripted", "seeing"])
def test_a_file_is_followed_window_by_window(scripted_server, tmp_path, model):
    (tmp_path / "clip.mkv").write_bytes(video(FRAMES, "matroska", "ffv1"))
    flags = ["--fps", 5, "--window", 4, "--step", 4, "--json", "-m", model, "--url", scripted_server.url]
    lines = json_lines(flm("watch", tmp_path / "clip.mkv", "Who?", *flags).stdout)
    assert [seen(line["text"]) for line in lines] == [
        [*digests(FRAMES[first : first + 8 : 2]), "Who?"] for first in (0, 8, 12)
    ]
    assert [(line["start"], line["end"], line["dropped"]) for line in lines] == [
        (0, 0.6, 0),
        (0.8, 1.4, 0),
        (1.2, 1.8, 0),
    ]


def test_a_live_pipe_that_outruns_the_model_loses_its_oldest_frames(scripted_server):
    flags = ["--size", "24x16", "--window", 2, "--json", "--url", scripted_server.url]
    with started("watch", "-", "Who?", *flags) as process:
        process.stdin.write(FRAMES[0].tobytes())
        assert seen(json.loads(process.stdout.readline())["text"]) == [*digests(FRAMES[:1]), "Who?"]
        lines = json_lines(process.communicate(FRAMES[1:].tobytes())[0])
    assert process.returncode == 0
    assert seen(lines[-1]["text"]) == [*digests(FRAMES[-2:]), "Who?"]
    assert sum(line["dropped"] for line in lines) > 0 and all(line["lag"] >= 0 for line in lines)


def test_a_recording_taken_as_live_plays_at_its_own_speed(tmp_path):
    (tmp_path / "clip.mkv").write_bytes(video(FRAMES[:6], "matroska", "ffv1"))
    first, last = Feed(str(tmp_path / "clip.mkv"), fps=2, live=True).frames()
    assert last.position == 0.5 and last.arrived - first.arrived > 0.4


@pytest.mark.posix
def test_ctrl_c_ends_it_quietly_while_it_waits_for_frames(scripted_server):
    with started("watch", "-", "Who?", "--size", "24x16", "--url", scripted_server.url) as process:
        process.stdin.write(FRAMES[0].tobytes())
        assert b"lag" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
        assert process.stderr.read().endswith(b"Aborted!\n")


def test_a_stream_that_breaks_is_opened_again(scripted_server):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if visits.pop(0) else 503)
            self.end_headers()
            self.wfile.write(stream)

    stream, visits = video(numbered(10), "mpegts"), [True, False, True, *[False] * 20]
    with HTTPServer(("127.0.0.1", 0), Camera) as camera:
        threading.Thread(target=camera.serve_forever, args=[0.02], daemon=True).start()
        source = f"http://user:secret@127.0.0.1:{camera.server_port}/live"
        with started("watch", source, "Who?", "--json", "--url", scripted_server.url) as process:
            first, second = (json.loads(process.stdout.readline()) for _ in range(2))
            process.terminate()
            log = process.stderr.read().decode()
        camera.shutdown()
    assert (first["frames"], second["frames"]) == (1, 2) and second["end"] > first["end"]
    assert log.count("reconnecting") >= 2 and "secret" not in log


def test_mistakes_are_explained(scripted_server, tmp_path):
    def error(source, *flags, code=1, stdin=b""):
        return flm(
            "watch", source, "Who?", *flags, "--url", scripted_server.url, code=code, stdin=stdin
        ).stderr

    assert "need --size" in error("-", code=2)
    assert "ended 5 bytes into a frame of 12" in error("-", "--size", "2x2", stdin=bytes(17))
    assert "above 0" in error("-", "--fps", "nan", code=2)
    assert "No such file" in error(tmp_path / "missing.mp4")
    assert "cannot be opened" in error(f"rtsp://127.0.0.1:{free_port()}/camera")


def test_the_toy_follows_a_change_of_colour(toy_server):
    flags = ["--size", "398x224", "--no-live", "--window", 2, "--url", toy_server.url]
    done = flm("watch", "-", "What colours?", *flags, stdin=solid("red", "green", "blue").tobytes())
    assert [colours_in(line) for line in done.stdout.splitlines()] == [["red", "green"], ["green", "blue"]]
    assert done.stdout.startswith("[0.0-1.0 s] ")

"""`flm watch` on real local streams, whose frames show when they were taken."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.media.samples import numbered, saved
from tests.support import ROOT, free_port

from .command import started

JPEGS = [saved(frame, "JPEG") for frame in numbered(256)]


@contextmanager
def rtsp_camera(transport):
    port = free_port()
    command = ["/usr/bin/python3", ROOT / "tests/support/rtsp_camera.py", str(port), transport]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as camera:
        try:
            assert camera.stdout.readline() == b"ready\n"
            yield f"rtsp://127.0.0.1:{port}/live"
        finally:
            camera.kill()


@contextmanager
def mjpeg_camera(_=None, on=lambda: True):
    """Five frames a second, which FFmpeg takes for 25."""

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if on() else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while on():
                jpeg = JPEGS[int(time.monotonic() * 10) % 256]
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                    % (len(jpeg), jpeg)
                )
                time.sleep(0.2)

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as camera:
        camera.handle_error = lambda *_: None
        threading.Thread(target=camera.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{camera.server_port}/live"
        camera.shutdown()


def read_line(process):
    """A line of the output, with the true `age` of its last frame."""
    line, now = json.loads(process.stdout.readline()), time.monotonic()
    frames = json.loads(line["text"])["messages"][0]["parts"][0]["frames"]
    age = (now * 10 - int(frames[-1]["stripes"], 2)) % 256 / 10
    return line | {"age": age, "taken": now - age, "read": now}


@pytest.mark.full
@pytest.mark.parametrize(
    ("camera", "transport"), [(rtsp_camera, "tcp"), (rtsp_camera, "udp"), (mjpeg_camera, None)]
)
def test_times_are_right_the_start_is_quick_and_the_lag_is_true(scripted_server, camera, transport):
    flags = ["--json", "-m", "watching:1", "--url", scripted_server.url]
    with camera(transport) as url, started("watch", url, "Who?", *flags) as process:
        assert process.stderr.readline().startswith(b"Watching")
        began, lines = time.monotonic(), [read_line(process) for _ in range(6)]
    print(
        f"first answer after {lines[0]['read'] - began:.2f} s;",
        [(line["lag"], round(line["age"], 2)) for line in lines],
    )
    assert lines[0]["read"] - began < 2
    for second, line in enumerate(lines):
        assert line["end"] == pytest.approx(second, abs=0.35)
        assert line["end"] == pytest.approx(line["taken"] - lines[0]["taken"], abs=0.6)
        assert line["lag"] == pytest.approx(line["age"], abs=0.5)


@pytest.mark.full
def test_a_camera_that_was_away_begins_a_new_window(scripted_server):
    away_until = [0.0]
    flags = ["--fps", 2, "--json", "-m", "watching:1", "--url", scripted_server.url]
    with (
        mjpeg_camera(on=lambda: time.monotonic() > away_until[0]) as url,
        started("watch", url, "Who?", *flags) as process,
    ):
        before = [read_line(process) for _ in range(3)][-1]
        away_until[0] = time.monotonic() + 6
        while (after := read_line(process))["taken"] < away_until[0] - 1:
            pass
        process.terminate()
        assert "is back after" in process.stderr.read().decode()
    assert after["frames"] == 1
    assert after["end"] - before["end"] == pytest.approx(after["taken"] - before["taken"], abs=0.6)

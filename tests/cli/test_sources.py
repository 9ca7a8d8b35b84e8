"""Streams that end early, or come again."""

import io
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import av

from flm_core.client.sources import Feed
from tests.media.samples import numbered, video


@contextmanager
def serving(data):
    class File(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), File) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_time_goes_on_when_a_stream_that_ran_ahead_comes_again(capsys):
    with serving(video(numbered(40), "mpegts")) as url, closing(Feed(url, 1, live=True).frames()) as source:
        frames = list(islice(source, 6))
    assert [round(frame.position) for frame in frames] == list(range(6))
    assert "reconnecting" in capsys.readouterr().err


def test_a_recording_that_is_cut_short_says_so_over_http_too(capsys):
    data = video(numbered(90), "matroska", "mjpeg")
    with serving(data[: len(data) // 2]) as url:
        assert len(list(Feed(url, 1).frames())) == 5
    assert "cut short" in capsys.readouterr().err


def test_a_last_frame_that_is_held_is_no_cut(capsys):
    file = io.BytesIO()
    with av.open(io.BytesIO(video(numbered(20), bf="0"))) as clip, av.open(file, "w", "matroska") as output:
        stream = output.add_stream_from_template(clip.streams.video[0])
        packets = [packet for packet in clip.demux() if packet.size]
        packets[-1].duration *= 50
        for packet in packets:
            packet.stream = stream
            output.mux(packet)
    with serving(file.getvalue()) as url:
        assert list(Feed(url, 1).frames())
    assert "cut short" not in capsys.readouterr().err

"""By every route, the frame that is taken at a time is the one that the `ffmpeg` program shows then."""

import json
import random
import re
import subprocess
from bisect import bisect_right
from itertools import accumulate

import numpy as np
import pytest

from tests.cli.command import flm, json_lines
from tests.support import content_of

from .samples import b64, number_of, numbered, video

pytestmark = pytest.mark.full

H264, HEVC = {"g": "15", "bf": "3"}, {"x265-params": "keyint=15:open-gop=1:log-level=none"}
REFRESH = {"x264-params": "intra-refresh=1:keyint=15:bframes=0"}
# container, codec, options, and the faults that it can hold
KINDS = [
    ("mp4", "libx264", H264, "gaps"),
    ("mp4", "libx264", REFRESH, "gaps"),
    ("mov", "libx265", HEVC, "gaps"),
    ("mp4", "mpeg4", {"bf": "2"}, "gaps"),
    ("matroska", "libx264", H264, "gaps"),
    ("matroska", "libx264", {"g": "15", "bf": "0"}, "repeats"),
    ("webm", "libvpx", {"g": "15"}, "repeats"),
    ("webm", "libvpx-vp9", {"g": "15", "cpu-used": "8"}, "gaps"),
    ("flv", "libx264", H264, "gaps"),
    ("avi", "libx264", H264, ""),
    ("avi", "mpeg4", {"g": "15"}, "gaps"),
    ("avi", "mjpeg", {}, ""),
    ("mpegts", "libx264", H264, "jumps"),
    ("mpegts", "libx264", H264, "sizes"),
    ("mpegts", "libx265", HEVC, "sizes"),
    ("mpegts", "mpeg2video", {"g": "12", "bf": "2"}, "jumps"),
    ("mpeg", "mpeg2video", {"g": "12", "bf": "2"}, ""),
    ("h264", "libx264", H264, "sizes"),
    ("hevc", "libx265", HEVC, ""),
    ("mjpeg", "mjpeg", {}, "sizes"),
    ("gif", "gif", {}, "gaps"),
]


def make_clip(kind, rng):
    container, codec, options, fault = kind
    rate = 25 if codec == "mpeg2video" else rng.choice([5, 10, 24, 30])
    frames = numbered(rng.randint(60, 200))
    steps = {"gaps": [1] * 20 + [2, 3, 5 * rate], "repeats": [1] * 9 + [0, 2]}.get(fault, [1])
    stamps = list(accumulate(rng.choices(steps, k=len(frames) - 1), initial=0))
    if fault not in ("jumps", "sizes"):
        return video(frames, container, codec, rate, stamps, **options)
    half = len(frames) // 2
    later = (
        [pixels.repeat(6, 0).repeat(2, 1) for pixels in frames[half:]] if fault == "sizes" else frames[half:]
    )
    jump = rng.choice([3600 * rate, -half]) if fault == "jumps" else 0
    pieces = (frames[:half], stamps[:half]), (later, [stamp + jump for stamp in stamps[half:]])
    return b"".join(
        video(part, container, codec, rate, [s + 9 for s in times], **options) for part, times in pieces
    )


def shown_by_ffmpeg(path):
    """A function from a time to the numbers of the frames on show within a millisecond or so of it."""
    options = "-vf scale=64:48,showinfo -fps_mode passthrough -pix_fmt rgb24 -f rawvideo -"
    done = subprocess.run(["ffmpeg", "-i", path, *options.split()], capture_output=True, check=True)
    times = np.array(re.findall(r"pts_time:\s*(\S+)", done.stderr.decode()), float)
    numbers = list(map(number_of, np.frombuffer(done.stdout, np.uint8).reshape(-1, 48, 64, 3)))
    assert len(times) == len(numbers)
    times = np.maximum.accumulate(times - times[0]).tolist()
    return lambda time: {
        numbers[max(0, bisect_right(times, time + slack) - 1)] for slack in (-0.002, 0.002)
    }, times[-1]


def frames_seen(answer):
    return [
        (frame["time"], int(frame["stripes"], 2))
        for frame in json.loads(answer)["messages"][0]["parts"][0]["frames"]
    ]


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_every_route_takes_the_frames_that_ffmpeg_shows(scripted_server, tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "clip"
    path.write_bytes(make_clip(KINDS[seed % len(KINDS)], rng))
    shown, last = shown_by_ffmpeg(path)
    count, start = rng.randint(3, 20), rng.choice([0, round(last / 3, 1)])

    part = {
        "type": "video_url",
        "video_url": {"url": b64(path.read_bytes()), "max_frames": count, "start": start},
    }
    reply = scripted_server.chat([part], model="watching:1")
    (account,), taken = reply.json()["videos"], frames_seen(content_of(reply))
    assert len(taken) == count and account["times"] == [time for time, _ in taken]
    assert last <= account["duration"] < last + 1.1
    assert [(time, number) for time, number in taken if number not in shown(time)] == []

    if seed < len(KINDS):
        server = ["-m", "watching:1", "--url", scripted_server.url]
        assert (
            frames_seen(flm("ask", path, "?", "--max-frames", count, "--start", start, *server).stdout)
            == taken
        )
        lines = json_lines(flm("watch", path, "?", "--fps", 0.7, "--window", 1, "--json", *server).stdout)
        assert len(lines) >= 0.7 * last
        assert all(frames_seen(line["text"])[0][1] in shown(index / 0.7) for index, line in enumerate(lines))

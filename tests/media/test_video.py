import io
import subprocess
import sys
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.media import clip, limits, open_video
from flm_plugins.base import RequestError

from .samples import b64, budget, distance, number_of, numbered, read_video, scene, video

KINDS = {
    "mp4 with B-frames": ("mp4", "libx264", {"g": "12", "bf": "3"}),
    "open groups": ("matroska", "libx264", {"x264-params": "keyint=10:open-gop=1:b-adapt=0:scenecut=0"}),
    "hevc": ("mov", "libx265", {"x265-params": "keyint=12:log-level=none"}),
    "webm": ("webm", "libvpx", {"g": "12"}),
    "transport stream": ("mpegts", "libx264", {"g": "12"}),
    "avi with B-frames": ("avi", "libx264", {"g": "12", "bf": "3"}),
    "motion jpeg": ("avi", "mjpeg", {}),
    "bare h264": ("h264", "libx264", {"g": "12"}),
    "gif": ("gif", "gif", {}),
}


@cache
def four_seconds(kind="mp4 with B-frames"):
    container, codec, options = KINDS[kind]
    return video(numbered(40), container, codec, **options)


def numbers(data, **sampling):
    return [number_of(pixels) for pixels in read_video(data, **sampling)]


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(count=st.integers(1, 40))
def test_frames_are_evenly_spread(kind, count):
    expected = [(2 * span + 1) * 40 // (2 * count) for span in range(count)]
    assert numbers(four_seconds(kind), max_frames=count) == expected


@pytest.mark.parametrize(
    ("sampling", "count"),
    [
        ({}, 8),
        ({"spend": budget(frames=3)}, 3),
        ({"fps": 1}, 4),
        ({"fps": 5, "max_frames": 6}, 6),
        ({"fps": 1e308}, 40),
        ({"fps": 1e-9}, 1),
        ({"max_frames": 10**400}, 40),
    ],
    ids=lambda value: str(value)[:40],
)
def test_how_many_frames_are_taken(sampling, count):
    assert len(read_video(four_seconds(), **sampling)) == count


def test_a_long_video_is_covered_by_default():
    assert numbers(video(numbered(160), rate=1)) == list(range(5, 160, 10))


def test_spacing_follows_time_when_the_frame_rate_varies():
    stamps = [*range(10), 20, 30, 39]
    assert numbers(video(numbered(13), "matroska", stamps=stamps), max_frames=4) == [5, 9, 10, 11]


def test_a_lossless_video_gives_the_very_pixels_as_single_views():
    frames = np.random.default_rng(0).integers(0, 256, (3, 31, 45, 3), dtype=np.uint8)
    pictures = open_video(b64(video(frames, "matroska", "ffv1")), budget(), max_frames=3)()
    assert np.array_equal([picture.pixels for picture in pictures], frames)
    assert all(picture.max_slices == 1 and picture.pixels.flags.c_contiguous for picture in pictures)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phone_video_is_upright(turns, mirrored):
    stored = np.ascontiguousarray(np.rot90(np.fliplr(scene()) if mirrored else scene(), -turns))
    assert distance(read_video(video([stored], turn=(90 * turns, mirrored)))[0], scene()) < 4


def test_wide_pixels_are_made_square_and_large_frames_shrunk():
    assert read_video(video([scene()], aspect=Fraction(2)))[0].shape == (48, 128, 3)
    assert read_video(video([scene(1080, 1920)], preset="ultrafast"))[0].shape == (720, 1280, 3)


def test_a_recording_that_was_cut_off_gives_what_it_has():
    data = four_seconds("transport stream")
    found = numbers(data[: len(data) // 2], max_frames=4)
    assert len(found) == 4 and found == sorted(found) and found[-1] < 30


def test_frames_count_against_the_request():
    spend = budget(frames=10)
    open_video(b64(four_seconds()), spend, max_frames=6)
    with pytest.raises(RequestError, match="12 frames; expected at most 10"):
        open_video(b64(four_seconds()), spend, max_frames=6)


def test_only_what_leads_to_a_chosen_frame_is_decoded_and_that_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECODED_PIXELS", 4 * 64 * 48)
    assert len(read_video(four_seconds("motion jpeg"), max_frames=4)) == 4
    with pytest.raises(RequestError, match="send a shorter clip"):
        open_video(b64(four_seconds()), budget(), max_frames=4)


def test_the_number_of_packets_is_limited(monkeypatch):
    monkeypatch.setattr(clip, "MAX_VIDEO_PACKETS", 39)
    with pytest.raises(RequestError, match="more than 39 frames"):
        read_video(four_seconds())


def test_packets_are_summed_over_the_request(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIDEO_PACKETS", 79)
    spend = budget()
    open_video(b64(four_seconds()), spend)
    with pytest.raises(RequestError, match="80 frames; expected at most 79"):
        open_video(b64(four_seconds()), spend)


@pytest.mark.full
def test_a_clip_trimmed_by_ffmpeg_starts_where_it_was_cut(tmp_path):
    (tmp_path / "whole.mp4").write_bytes(four_seconds())
    command = "ffmpeg -v error -ss 2 -i whole.mp4 -c copy cut.mp4"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert numbers((tmp_path / "cut.mp4").read_bytes(), max_frames=4) == [22, 27, 32, 37]


@pytest.mark.full
@pytest.mark.parametrize(
    "encoding",
    [
        "-vf scale=out_color_matrix=bt709,format=yuv420p -colorspace bt709",
        "-vf scale=out_color_matrix=bt2020,format=yuv420p10le -colorspace bt2020nc",
        "-vf scale=out_range=pc,format=yuv420p10le -color_range pc",
    ],
)
def test_colours_follow_the_matrix_and_range_that_the_file_names(encoding, tmp_path):
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 64x48 -i - {encoding} -crf 1 clip.mp4"
    green = np.full((48, 64, 3), (20, 200, 40), np.uint8)
    subprocess.run(command.split(), input=green.tobytes(), cwd=tmp_path, check=True)
    assert distance(read_video((tmp_path / "clip.mp4").read_bytes())[0], green) < 2.5


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
def test_a_playlist_cannot_open_another_file(playlist, tmp_path, monkeypatch):
    (tmp_path / "other.ts").write_bytes(four_seconds("transport stream"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RequestError, match="cannot be decoded"):
        read_video(playlist.encode())


def test_sound_alone_is_refused():
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        output.mux([*stream.encode(silence), *stream.encode()])
    with pytest.raises(RequestError, match="no video track"):
        read_video(file.getvalue())


def test_without_pyav_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RequestError, match="pip install av"):
        read_video(b"video")

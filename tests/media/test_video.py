import io
import itertools
import subprocess
import sys
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from flm_core.media import limits
from flm_plugins.base import RequestError

from .samples import budget, distance, number_of, numbered, open_clip, read_video, scene, video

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


def test_tags_that_are_not_utf_8_are_passed_over():
    data = four_seconds("webm")
    assert b"Lavf" in data and numbers(data.replace(b"Lavf", b"L\xe9\xfff")) == numbers(data)


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(count=st.integers(1, 40))
def test_frames_are_evenly_spread(kind, count):
    expected = [(2 * span + 1) * 40 // (2 * count) for span in range(count)]
    assert numbers(four_seconds(kind), max_frames=count) == expected


@pytest.mark.parametrize(
    ("sampling", "count"),
    [
        ({}, 4),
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
    assert numbers(video(numbered(160), rate=1)) == list(range(2, 160, 5))


def test_spacing_follows_time_when_the_frame_rate_varies():
    stamps = [*range(10), 20, 30, 39]
    assert numbers(video(numbered(13), "matroska", stamps=stamps), max_frames=4) == [5, 9, 10, 11]


def test_a_lossless_video_gives_the_very_pixels_as_single_views():
    frames = np.random.default_rng(0).integers(0, 256, (3, 31, 45, 3), dtype=np.uint8)
    pictures = open_clip(video(frames, "matroska", "ffv1"), budget(), max_frames=3)().video.frames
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
    found = [
        number_of(frame.pixels) for frame in open_clip(data[: len(data) // 2], max_frames=4)().video.frames
    ]
    assert len(found) == 4 and found == sorted(found) and found[-1] < 30


def test_frames_count_against_the_request():
    spend = budget(frames=10)
    open_clip(four_seconds(), spend, max_frames=6)
    with pytest.raises(RequestError, match="12 frames; expected at most 10"):
        open_clip(four_seconds(), spend, max_frames=6)


def test_only_what_leads_to_a_chosen_frame_is_decoded_and_that_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECODED_PIXELS", 8 * 64 * 48)
    assert len(read_video(four_seconds("motion jpeg"), max_frames=4)) == 4
    with pytest.raises(RequestError, match="send a shorter clip"):
        open_clip(four_seconds(), budget(), max_frames=4)


def test_the_number_of_packets_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIDEO_PACKETS", 39)
    with pytest.raises(RequestError, match="more than 39 frames"):
        read_video(four_seconds())


def test_packets_are_summed_over_the_request(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIDEO_PACKETS", 79)
    spend = budget()
    open_clip(four_seconds(), spend)
    with pytest.raises(RequestError, match="more than 79 frames"):
        open_clip(four_seconds(), spend)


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


@pytest.mark.parametrize("kind", KINDS)
def test_a_part_of_a_video_keeps_its_own_times(kind):
    found = open_clip(four_seconds(kind), fps=2, start=1.5, end=3)().video
    assert [(frame.time, number_of(frame.pixels)) for frame in found.frames] == [
        (1.75, 17),
        (2.25, 22),
        (2.75, 27),
    ]
    assert found.duration == pytest.approx(4)


@pytest.mark.parametrize(
    ("sampling", "words"), [({"start": 4}, "ends at 4.0 s"), ({"start": 2, "end": 2}, "after start")]
)
def test_an_empty_part_is_refused(sampling, words):
    with pytest.raises(RequestError, match=words):
        open_clip(four_seconds(), **sampling)


@pytest.mark.parametrize("container", ["mp4", "matroska", "avi", "flv"])
def test_seeking_through_a_long_video_finds_the_same_frames_and_decodes_few(container):
    data, spend = (
        video(numbered(250), container, rate=1, g="10", bf="0" if container == "avi" else "2"),
        budget(),
    )
    assert numbers(data, spend=spend, max_frames=5) == [25, 75, 125, 175, 225]
    assert spend.decoded_pixels < 70 * 64 * 48


def test_each_frame_keeps_its_own_shape_and_growth_is_paid_for():
    sizes, spend = [(48, 64), (64, 48), (480, 640)], budget()
    data = b"".join(video([scene(*size)] * 10, "mpegts") for size in sizes)
    assert [pixels.shape[:2] for pixels in read_video(data, spend)] == sizes
    assert spend.pixels == sum(height * width for height, width in sizes)


def test_a_recovery_point_is_decoded_up_to():
    data = video(numbered(120), **{"x264-params": "intra-refresh=1:keyint=20:bframes=0:scenecut=0"})
    for count in 5, 6, 11:
        assert numbers(data, max_frames=count) == [(2 * i + 1) * 120 // (2 * count) for i in range(count)]


@pytest.mark.parametrize("kind", ["WEBP", "PNG", "GIF"])
def test_an_animation_holds_each_frame_for_its_time_and_is_on_white(kind):
    frames = [Image.fromarray(pixels).convert("RGBA") for pixels in numbered(4)]
    for frame in frames:
        frame.paste((0, 0, 0, 0), (8, 2, 56, 8))
    file = io.BytesIO()
    frames[0].save(
        file, kind, save_all=True, append_images=frames[1:], duration=[100, 100, 100, 2700], lossless=True
    )
    found = read_video(file.getvalue(), max_frames=3)
    assert list(map(number_of, found)) == [3, 3, 3] and found[0][2:8, 8:56].min() == 255
    assert numbers(file.getvalue(), max_frames=9) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("container", "codec", "pixels"), [("webm", "libvpx-vp9", "yuva420p"), ("mov", "png", "rgba")]
)
def test_transparency_is_on_white(container, codec, pixels):
    frame = np.zeros((48, 64, 4), np.uint8)
    frame[24:] = 200, 0, 0, 255
    (found,) = read_video(video([frame], container, codec, pix_fmt=pixels))
    assert found[:16].min() > 250 and distance(found[32:], frame[32:, :, :3]) < 4


@pytest.mark.parametrize("container", ["matroska", "avi", "flv", "mp4"])
def test_a_file_that_is_cut_short_says_so(container):
    rng, file = np.random.default_rng(0), io.BytesIO()
    data = video(rng.integers(0, 256, (40, 48, 64, 3), np.uint8), container, bf="0")
    if container == "mp4":  # With its index first, or nothing of it could be read.
        with (
            av.open(io.BytesIO(data)) as source,
            av.open(file, "w", "mp4", {"movflags": "empty_moov+frag_keyframe"}) as out,
        ):
            stream = out.add_stream_from_template(source.streams[0])
            for packet in itertools.islice(source.demux(), 40):
                packet.stream = stream
                out.mux(packet)
        data = file.getvalue()
    footage = open_clip(data[: len(data) // 2], max_frames=3)()
    assert 1 < footage.video.duration < 2.5 and len(footage.video.frames) == 3
    assert "cut short" in footage.warnings[0] or "breaks off" in footage.warnings[0]


def test_damage_is_named_with_its_time_and_spares_other_frames():
    rng = np.random.default_rng(0)
    data = bytearray(video(rng.integers(0, 256, (40, 48, 64, 3), np.uint8), g="10", bf="0", sc_threshold="0"))
    with av.open(io.BytesIO(data)) as source:
        entry = source.streams[0].index_entries[22]
        data[entry.pos : entry.pos + entry.size] = bytes(entry.size)
    footage = open_clip(bytes(data))()
    assert [warning[:31] for warning in footage.warnings] == ["The picture at 2.5 s is damaged"]


def test_frames_before_the_first_key_frame_are_left_out_and_named():
    data = video(numbered(40), "mpegts", g="20", bf="0", sc_threshold="0")
    with av.open(io.BytesIO(data)) as source:
        cut = list(source.demux())[5].pos
    footage = open_clip(data[cut:], fps=2)()
    assert [number_of(frame.pixels) for frame in footage.video.frames] == [22, 27, 32, 37]
    assert len(footage.warnings) == 3 and "left out" in footage.warnings[0]


@pytest.mark.full
@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
@pytest.mark.parametrize("colour", [(220, 30, 30), (40, 160, 60), (128, 128, 128), (20, 20, 60)])
def test_hdr_looks_as_its_sdr_source_did(transfer, colour, tmp_path):
    source = np.full((64, 64, 3), colour, np.uint8)
    nits = 203 if "2084" in transfer else 1000
    convert = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl={nits}"
    dim = (
        "" if "2084" in transfer else "lutrgb=r=val*0.515:g=val*0.515:b=val*0.515,"
    )  # White at 203 of 1,000 nits.
    tags = f"-color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc"
    filters = f"format=gbrp16le,{dim}{convert},format=yuv420p10le"
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 64x64 -i - -vf {filters} {tags} -crf 1 clip.mp4"
    subprocess.run(command.split(), input=source.tobytes(), cwd=tmp_path, check=True)
    assert distance(read_video((tmp_path / "clip.mp4").read_bytes())[0], source) < 8


@pytest.mark.full
@pytest.mark.parametrize(("size", "matrix"), [((720, 1280), "bt709"), ((480, 640), "bt601")])
def test_an_untagged_video_has_the_colours_usual_for_its_size(size, matrix, tmp_path):
    green = np.full((*size, 3), (20, 200, 40), np.uint8)
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {size[1]}x{size[0]} -i - -colorspace unknown"
    command += (
        f" -vf scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown -crf 1 clip.mp4"
    )
    subprocess.run(command.split(), input=green.tobytes(), cwd=tmp_path, check=True)
    assert distance(read_video((tmp_path / "clip.mp4").read_bytes())[0], green) < 2.5


def noisy(count):
    """Numbered frames that are large enough, once compressed, to lose."""
    noise = np.random.default_rng(0).integers(0, 24, (count, 48, 64, 3))
    return list(np.abs(np.stack(numbered(count)) - noise).astype(np.uint8))


@pytest.mark.parametrize(
    ("container", "codec"), [("webm", "libvpx"), ("webm", "libvpx-vp9"), ("avi", "mpeg4"), ("avi", "mjpeg")]
)
def test_a_hole_is_warned_of_and_what_follows_keeps_its_time(container, codec):
    data = bytearray(video(noisy(200), container, codec, g="10"))
    data[len(data) * 3 // 10 : len(data) // 2] = bytes(len(data) // 2 - len(data) * 3 // 10)
    footage = open_clip(bytes(data), start=18, end=20)()
    assert [number_of(frame.pixels) for frame in footage.video.frames] == [185, 195]
    (warning,) = footage.warnings
    assert "lost data" in warning


@pytest.mark.parametrize("kept", [0, 0.4])
def test_a_broken_gif_is_warned_of(kept):
    data = video(noisy(40), "gif", "gif")
    hole, tail = bytes(len(data) // 5), data[int(len(data) * (1 - kept)) :]
    footage = open_clip(data[: len(data) * 2 // 5] + (tail and hole + tail))()
    assert "cut short or damaged" in " ".join(footage.warnings)


def test_a_burst_of_frames_in_a_still_recording_is_sampled_at_the_rate_asked():
    data = video(numbered(52), stamps=[0, *range(100, 150), 6000], bf="0")
    assert numbers(data, start=10, end=15, fps=1) == [6, 16, 26, 36, 46]

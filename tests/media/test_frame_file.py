import os
from pathlib import Path

import pytest

from flm_core.media import open_frame_file
from flm_plugins.base import RequestError

from .samples import budget

PIXELS = bytes(range(24))
SHAPE = (2, 2, 2, 3)
pytestmark = pytest.mark.posix  # Its folder has links and a FIFO.


@pytest.fixture
def folder(tmp_path, monkeypatch):
    inside = tmp_path / "frames"
    for place in (inside / "sub", tmp_path / "frames-other"):
        place.mkdir(parents=True)
    for name in ("frames/clip.rgb", "frames/é 猫.rgb", "frames-other/clip.rgb", "outside.rgb"):
        (tmp_path / name).write_bytes(PIXELS)
    (inside / "in").symlink_to("clip.rgb")
    (inside / "out").symlink_to("../outside.rgb")
    (inside / "loop").symlink_to("loop")
    os.mkfifo(inside / "fifo")
    monkeypatch.chdir(tmp_path)
    return inside


def read(path, folder, shape=SHAPE):
    return open_frame_file(str(path), shape, budget(), folder)()


def refusal(path, folder):
    with pytest.raises(RequestError) as caught:
        read(path, folder)
    return str(caught.value)


@pytest.mark.parametrize("name", ["clip.rgb", "é 猫.rgb", "in", "sub/../clip.rgb"])
def test_a_file_inside_is_read_by_either_kind_of_path(folder, name):
    for path in (folder / name, f"frames/{name}"):
        assert b"".join(picture.pixels.tobytes() for picture in read(path, folder)) == PIXELS


def test_every_refusal_reads_the_same(folder):
    names = ["missing", "out", "loop", "fifo", "sub", ".", "../outside.rgb", "../frames-other/clip.rgb"]
    names += ["clip.rgb\0", "\ud800", "x" * 300, "sub/../" * 100_000 + "clip.rgb"]
    messages = {refusal(f"{folder}/{name}", folder) for name in names} | {refusal("", folder)}
    assert messages == {"path must name a regular local file inside the directory given to --allow-raw-path"}


@pytest.mark.parametrize(
    "start", ["\\\\server\\share", "//server/share", "\\\\?\\UNC", "\\\\.", "/\\a", "\\??"]
)
def test_network_and_device_forms_are_refused_as_text(folder, monkeypatch, start):
    expected = refusal("missing", folder)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "resolve", None)
        assert refusal(start + "\\clip.rgb", folder) == expected


def test_a_file_that_becomes_a_fifo_after_the_check_does_not_block(folder, monkeypatch):
    monkeypatch.setattr(Path, "is_file", lambda _: True)
    assert refusal(folder / "fifo", folder) == refusal("missing", folder)


def test_it_is_off_by_default(folder):
    assert "start the server with --allow-raw-path" in refusal(folder / "clip.rgb", None)


@pytest.mark.parametrize("frames", [1, 3])
def test_the_size_must_match(folder, frames):
    with pytest.raises(RequestError, match=f"found 24 bytes of pixels; expected {12 * frames}"):
        read(folder / "clip.rgb", folder, (frames, 2, 2, 3))


def test_the_file_may_be_rewritten_afterwards(folder):
    pictures = read(folder / "clip.rgb", folder)
    (folder / "clip.rgb").write_bytes(b"")
    assert pictures[1].pixels.tobytes() == PIXELS[12:]

"""What the engines are asked about: frames of a surveillance clip, a photograph and a text."""

import gzip
import io
import itertools
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import av
import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flm_core.client.content import file_part, raw_part

from .workspace import REPOSITORY

Frames = NDArray[np.uint8]
"""(frames, height, width, 3)"""
Json = dict[str, Any]

DESCRIBE = "Describe the video."


@dataclass(frozen=True)
class Question:
    text: str = DESCRIBE
    frames: Frames | None = None
    jpeg: bytes | None = None
    answer_tokens: int = 1
    video: bool = False
    """Whether this server is told that the frames are a video. The peers get them as pictures either way."""

    def files(self) -> list[bytes]:
        """The pictures as files, for engines that take no raw frames."""
        if self.frames is not None:
            return [encode(frame, "PNG") for frame in self.frames]
        return [self.jpeg] if self.jpeg else []


def sample(name: str) -> Path:
    path = Path(os.environ.get("FLM_BENCH_SAMPLES", "/usr/share/doc/opencv-doc/examples/data")) / name
    if not path.exists():
        raise click.ClickException(
            f"{path} is missing. Install opencv-doc, or set FLM_BENCH_SAMPLES to OpenCV's samples/data."
        )
    return path


@cache
def clip(
    count: int, name: str = "vtest.avi", *, start: int = 0, step: int = 1, width: int = 398, height: int = 224
) -> Frames:
    data = sample(name).read_bytes()
    return _decode(
        gzip.decompress(data) if name.endswith(".gz") else data,
        slice(start, start + count * step, step),
        width,
        height,
    )


def unseen_frames(count: int = 1) -> Frames:
    """For warming up. They are mirrored, so no case has them."""
    return np.ascontiguousarray(clip(count)[:, :, ::-1])


def quiet_camera(count: int) -> Frames:
    """One frame of the street, under fresh sensor noise each time, through H.264."""
    return recorded(np.repeat(clip(1, start=400), count, axis=0), noise=3)


def unrelated(count: int) -> Frames:
    paths = sorted(sample("home.jpg").parent.glob("[a-dfhmops]*.jpg"))[:count]
    return np.array([Image.open(path).convert("RGB").resize((398, 224)) for path in paths], np.uint8)


def recorded(frames: NDArray[Any], noise: float, seed: int = 0) -> Frames:
    """As a camera would have stored them. `noise` is the sensor's standard deviation, of 255."""
    noisy = (
        (frames + np.random.default_rng(seed).normal(0, noise, frames.shape)).clip(0, 255).astype(np.uint8)
    )
    file, (height, width) = io.BytesIO(), frames.shape[1:3]
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("h264", 1, {"g": "8"}, width=width, height=height)
        for frame in noisy:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        video.mux(stream.encode())
    return _decode(file.getvalue(), slice(None), width, height)


def _decode(data: bytes, which: slice, width: int, height: int) -> Frames:
    with av.open(io.BytesIO(data), "r") as video:
        chosen = itertools.islice(video.decode(video=0), which.start, which.stop, which.step)
        return np.array([frame.to_ndarray(format="rgb24", width=width, height=height) for frame in chosen])


def long_text(words: int) -> str:
    """With the template's own, 1,580 words make 2,000 of MiniCPM-V's tokens."""
    return " ".join((REPOSITORY / "LICENSE").read_text(encoding="utf-8").split()[:words])


def encode(frame: Frames, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind)
    return file.getvalue()


def path_part(frames: Frames, path: Path) -> Json:
    frames.tofile(path)
    part = raw_part(frames)
    del part["image_raw"]["data"]
    part["image_raw"]["path"] = str(path)
    return part


def video_part(path: Path, max_frames: int) -> Json:
    source = file_part(path.read_bytes(), "video/avi")["image_url"]["url"]
    return {"type": "video_url", "video_url": {"url": source, "max_frames": max_frames}}


def ids_part(ids: list[str]) -> Json:
    return {"type": "frames", "frames": {"ids": ids}}

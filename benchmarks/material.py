"""What the engines are asked about: frames of a surveillance clip, a photograph and a text."""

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
def clip(count: int, *, start: int = 0, width: int = 398, height: int = 224) -> Frames:
    with av.open(sample("vtest.avi")) as video:
        chosen = itertools.islice(video.decode(video=0), start, start + count)
        frames = [frame.to_ndarray(format="rgb24", width=width, height=height) for frame in chosen]
    return np.array(frames, np.uint8)


def long_text() -> str:
    """With the template's own, 2,000 of MiniCPM-V's tokens."""
    return " ".join((REPOSITORY / "LICENSE").read_text(encoding="utf-8").split()[:1580])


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


def user(*parts: Json) -> Json:
    return {"role": "user", "content": list(parts)}

"""Small files to give the page."""

import mimetypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from flm_plugins.base import Picture
from tests.media.samples import numbered, saved

FASTSTART = "-movflags", "+faststart"


def file(name, content):
    return {"name": name, "mimeType": mimetypes.guess_type(name)[0] or "text/plain", "buffer": content}


def noise(height=8, width=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def digest(pixels):
    return Picture(pixels).digest.hex()


def picture(name="picture.png", pixels=None, **options):
    kind = name.rpartition(".")[2].replace("heic", "heif").upper()
    return file(name, saved(noise() if pixels is None else pixels, kind, **options))


def cut_short(whole, share=0.5):
    return file(f"cut-{whole['name']}", whole["buffer"][: int(share * len(whole["buffer"]))])


def ffmpeg(name, *arguments, pixels=b""):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        subprocess.run(["ffmpeg", "-v", "error", *arguments, path], input=pixels, check=True)
        return file(name, path.read_bytes())


def video(name, frames, *options):
    """Five frames a second."""
    height, width, _ = frames[0].shape
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", "5", "-i", "-"
    return ffmpeg(name, *source, "-pix_fmt", "yuv420p", *options, pixels=np.stack(frames).tobytes())


@cache
def counting(name="counting.mp4", *options, seconds=4):
    """Each frame shows its own number, which the scripted models read as `stripes`."""
    return video(name, numbered(5 * seconds), *options)


def plain(colours, height=48, width=64):
    """A second of each colour."""
    return [np.full((height, width, 3), colour, np.uint8) for colour in colours for _ in range(5)]

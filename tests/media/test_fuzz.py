"""Damaged input gives pictures or a `RequestError`, and nothing else. FLM_TEST_FUZZ_COUNT sets how many."""

import os
import random

import numpy as np
import pytest
from PIL import Image, ImageCms

from flm_core.media import open_image, open_raw
from flm_core.media.image import FORMATS
from flm_plugins.base import RequestError

from .samples import b64, budget, numbered, open_clip, saved, scene, video

COUNT = int(os.environ.get("FLM_TEST_FUZZ_COUNT", "900"))
EXTREMES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0\0\x10\0", b"\1\0\0\0"]

pytestmark = pytest.mark.filterwarnings("ignore")


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(data), rng.choice([64, 512, 1 << 30])) or 1)  # Mostly in the headers.
        replacement = rng.choice([rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREMES), b""])
        data[at : at + rng.choice([len(replacement)] * 6 + [0, 16, len(data)])] = replacement
    return bytes(data)


def pictures():
    image, exif = Image.fromarray(scene(16, 24)), Image.Exif()
    exif[0x0112] = 6
    extras = {
        "exif": exif.tobytes(),
        "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        .tobytes()
        .replace(b"\0s", b"\0z"),
    }
    files = [saved(image, kind) for kind in FORMATS if kind != "PSD"]
    files += [saved(image, kind, **extras) for kind in ("JPEG", "PNG", "WEBP", "TIFF")]
    files += [saved(image.convert(mode), "TIFF") for mode in ("F", "I", "I;16", "CMYK", "LA", "P", "1")]
    return files, lambda data: open_image(b64(data), budget())


def videos():
    kinds = [
        ("mp4", "libx264"),
        ("webm", "libvpx"),
        ("avi", "mpeg4"),
        ("mpegts", "libx264"),
        ("h264", "libx264"),
    ]
    files = [video(numbered(6), container, codec) for container, codec in [*kinds, ("gif", "gif")]]
    return files, lambda data: lambda: open_clip(data, max_frames=3)().video.frames


def urls():
    url = f"data:image/png;charset=utf-8;base64,{b64(saved(scene(4, 4)))}"
    return [url.encode()], lambda data: open_image(data.decode(errors="surrogateescape"), budget())


def raw_frames():
    return [b64(bytes(48)).encode()], lambda data: open_raw(data.decode("latin-1"), (2, 2, 4, 3), budget())


@pytest.mark.parametrize(
    ("parser", "share"), [(pictures, 0.6), (videos, 0.2), (urls, 0.1), (raw_frames, 0.1)]
)
def test_damaged_input(parser, share):
    files, open_part = parser()
    refused, count = 0, round(COUNT * share)
    for seed in range(count):
        rng = random.Random(seed)
        try:
            decoded = open_part(damage(rng.choice(files), rng))()
        except RequestError as error:
            assert str(error).isascii() and len(str(error)) < 400, seed
            refused += 1
        else:
            assert decoded, seed
            for pixels in (picture.pixels for picture in decoded):
                assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,)), seed
                assert pixels.size and pixels.flags.c_contiguous, seed
    assert 0 < refused < count

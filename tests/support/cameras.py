"""Frames of a fixed camera, with things planted in them."""

import io
from functools import cache

import numpy as np
from PIL import Image

from .server import ROOT


@cache
def scene(name="coffee", width=398, height=224):
    with Image.open(ROOT / f"flm_plugins/base/runtime/tuning/pictures/{name}.jpg") as image:
        return np.asarray(image.convert("RGB").resize((width, height)))


def planted(pixels, top, left, height, width, contrast=90):
    """With a box that differs from what it hides by `contrast`."""
    pixels = pixels.astype(float)
    box = pixels[top : top + height, left : left + width]
    box += contrast if box.mean() < 128 else -contrast
    return pixels.clip(0, 255).astype(np.uint8)


def shot(pixels, noise=2, seed=0, quality=None):
    """Under sensor noise, and JPEG if it has a `quality`."""
    pixels = (
        (pixels + np.random.default_rng(seed).normal(0, noise, pixels.shape)).clip(0, 255).astype(np.uint8)
    )
    if quality is None:
        return pixels
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def walk(count, name="coffee", width=398, height=224):
    """A figure crosses the scene."""
    background = scene(name, width, height)
    return np.stack(
        [shot(planted(background, 100, 10 + 30 * step, 40, 14), seed=step) for step in range(count)]
    )


def yard(second, visited):
    """A dim, noisy scene. A visitor is white, and moves."""
    pixels = scene(width=160, height=96) * 0.5
    return shot(
        planted(pixels, 30, 10 + int(second) % 9 * 15, 40, 14, 255) if visited else pixels,
        seed=int(10 * second),
    )

"""Frames that the toy can name."""

import numpy as np

RGB = {
    "red": (240, 15, 15),
    "green": (10, 170, 30),
    "blue": (15, 30, 235),
    "yellow": (245, 240, 20),
    "orange": (255, 150, 0),
    "purple": (135, 15, 150),
    "black": (8, 8, 8),
    "white": (248, 248, 248),
}


def frames(names, height=224, width=398):
    """One noisy frame for each word."""
    colours = np.array([RGB[name] for name in names.split()])[:, None, None]
    noise = np.random.default_rng(0).integers(-15, 16, (len(colours), height, width, 3))
    return (colours + noise).clip(0, 255).astype(np.uint8)

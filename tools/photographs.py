"""Real pictures for tests and benchmarks, read from scikit-image's wheel."""

from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def photograph(name: str) -> NDArray[np.uint8]:
    """RGB pixels of a file in `skimage/data`, such as `chelsea.png`."""
    with Image.open(str(distribution("scikit-image").locate_file(f"skimage/data/{name}"))) as image:
        return np.asarray(image.convert("RGB"))

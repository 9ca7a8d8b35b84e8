"""The part of a picture that is watched."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ..media.video_frame import Pixels


@dataclass(frozen=True)
class Zone:
    """In fractions of the width and height, so that it holds at any resolution."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            left, top, right, bottom = map(float, text.replace(",", " ").split())
            if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
                return cls(left, top, right, bottom)
        except ValueError:
            pass
        raise ValueError(f"expected LEFT,TOP,RIGHT,BOTTOM from 0 to 1, such as 0.5,0,1,1, found {text!r}")

    @property
    def share(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    def crop(self, pixels: "Pixels") -> "Pixels":
        height, width = pixels.shape[:2]
        rows = slice(math.floor(self.top * height), math.ceil(self.bottom * height))
        columns = slice(math.floor(self.left * width), math.ceil(self.right * width))
        return pixels if self.share == 1 else pixels[rows, columns].copy()

"""The built-in pictures and questions."""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from flm_plugins.base import Message, Picture, Request

_FOLDER = Path(__file__).with_name("pictures")
_FRAME = 398, 224
_LONG_ANSWER = 32


@dataclass(frozen=True)
class Scene:
    captions: tuple[str, ...]
    """For a model that cannot see, in place of the pictures."""
    long_question: str
    short_questions: tuple[str, ...]
    """Only the pictures tell whether the answer is yes or no."""


_STILLS = {
    "camera.jpg": Scene(
        ("A man in a dark coat stands on a lawn, and looks through a camera on a tripod.",),
        "Who is in view, and what are they doing? Answer at length.",
        ("Is there a person?", "Is anyone wearing a hat?", "Is there a building?"),
    ),
    "coffee.jpg": Scene(
        ("An espresso in a red cup stands on a wooden table, with a spoon on its saucer.",),
        "Describe everything on the table in detail.",
        ("Is there a person?", "Is the cup full?", "Is there a spoon?"),
    ),
    "rocket.jpg": Scene(
        ("A white rocket waits between steel towers at dusk, lit by floodlights.",),
        "Describe the scene, the light and the weather.",
        ("Is it night?", "Is there a vehicle?", "Is anything on fire?"),
    ),
    "text.jpg": Scene(
        ("Formulas are written by hand on ruled paper, and photographed at a slant.",),
        "What is written here? Explain what it could be for.",
        ("Is it night?", "Is this a printed page?", "Are there numbers?"),
    ),
}
_CLIP = Scene(
    tuple(
        f"At {second} s, a man is {second * 7} m from the gate, and the lamps are on." for second in range(20)
    ),
    "These are frames from a camera. Describe what changes from the first to the last.",
    (
        "Is there a person in the first frame?",
        "Is there a person in the last frame?",
        "Does anything move?",
        "Does it get darker?",
        "Is there a cup?",
        "Is there an animal?",
    ),
)
"""Long enough for its earlier keys and values to be quantised."""


def built_in_requests(*, pictures: bool) -> list[Request]:
    """A request for a single token asks a yes-or-no question."""
    shown = [((picture,), scene) for picture, scene in zip(stills(), _STILLS.values(), strict=True)]
    requests = []
    for frames, scene in (*shown, (_camera_frames(), _CLIP)):
        questions = {f"{question} Answer yes or no.": 1 for question in scene.short_questions}
        for question, tokens in ({scene.long_question: _LONG_ANSWER} | questions).items():
            parts = (*(frames if pictures else scene.captions), question)
            requests.append(Request((Message("user", parts),), tokens))
    return requests


def stills() -> list[Picture]:
    return [Picture(np.asarray(_open(name))) for name in _STILLS]


@cache
def _camera_frames() -> tuple[Picture, ...]:
    """A fixed camera at nightfall: a man crosses its view, under sensor noise and compression."""
    yard = _open("rocket.jpg").resize(_FRAME)
    man = _open("camera.jpg").crop((0, 60, 330, 512)).resize((110, 150))
    dark_coat = man.convert("L").point(lambda level: 255 * (level < 130))
    random, frames = np.random.default_rng(0), []
    for index in range(6):
        frame = yard.copy()
        frame.paste(man, (70 * index - 110, 74), dark_coat)
        pixels = np.asarray(frame) * (1.8 - 0.25 * index) + random.normal(0, 2 + index, (*_FRAME[::-1], 3))
        file = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=60)
        frames.append(Picture(np.asarray(Image.open(file))))
    return tuple(frames)


def _open(name: str) -> Image.Image:
    with Image.open(_FOLDER / name) as image:
        return image.convert("RGB")

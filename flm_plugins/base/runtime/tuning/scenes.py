"""The built-in pictures and questions."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flm_plugins.base import DownsampleMode, Message, Picture, Request, Video
from flm_plugins.base.change import with_key_frames

_FOLDER = Path(__file__).with_name("pictures")
_FRAME = 398, 224


@dataclass(frozen=True)
class Scene:
    captions: tuple[str, ...]
    """For a model that cannot see, in place of the pictures."""
    long_question: str
    short_questions: tuple[str, ...]
    """Only the pictures tell whether the answer is yes or no."""


@dataclass(frozen=True)
class StagedRecording:
    """A fixed camera's frames. The first is the key frame of the others."""

    frames: tuple[Picture, ...]
    clean: tuple[Picture, ...]
    """The same without sensor noise and compression."""
    noise: float
    """The sensor's standard deviation, of 255."""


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
_VISIT = Scene(
    (),
    "Describe what happens in this video.",
    (
        "Is there a person?",
        "Does anything move?",
        "Does anyone go from left to right?",
        "Is there a vehicle?",
        "Is there a cup?",
        "Is it night?",
    ),
)


def built_in_requests(*, pictures: bool) -> list[Request]:
    """A request for a single token asks a yes-or-no question."""
    shown = [((picture,), scene) for picture, scene in zip(stills(), _STILLS.values(), strict=True)]
    return [
        request
        for frames, scene in (*shown, (_nightfall(), _CLIP))
        for request in _requests(frames if pictures else scene.captions, scene)
    ]


def video_requests() -> list[Request]:
    """Return questions about a whole recording, and about single frames in which the man has come or gone.

    A single frame names a key frame that the model is not shown, as in `flm watch`. No other frame makes up
    for what it lacks, so it tells most clearly when reuse goes too deep.
    """
    days = recordings()[:2]
    clips = [tuple(with_key_frames(days[0].frames))]
    for empty, _, visited, *_ in (day.frames for day in days):
        clips += [(replace(visited, key_frame=empty),), (replace(empty, key_frame=visited),)]
    return [request for frames in clips for request in _requests([Video(frames, len(frames))], _VISIT, 16)]


@cache
def recordings() -> tuple[StagedRecording, ...]:
    """A man crosses a fixed camera's view under steady light: twice by day, and then at night."""
    settings = (
        ("rocket.jpg", (66, 90), 1.4, 2),
        ("coffee.jpg", (44, 60), 1.0, 2),
        ("coffee.jpg", (44, 60), 0.3, 6),
    )
    found = []
    for background, size, light, noise in settings:
        random, places = np.random.default_rng(0), range(-size[0], _FRAME[0] - size[0], 120)
        scenes = [_staged(background, size, left, light) for left in places]
        frames = [_shot(scene, noise, random) for scene in scenes]
        clean = [scene.clip(0, 255).astype(np.uint8) for scene in scenes]
        found.append(StagedRecording(_timed(frames), _timed(clean), noise))
    return tuple(found)


def still_requests(mode: DownsampleMode) -> list[Request]:
    """Return the questions about the stills alone, which are few enough to measure while a request waits."""
    return [
        request
        for picture, scene in zip(stills(), _STILLS.values(), strict=True)
        for request in _requests([replace(picture, downsample_mode=mode)], scene)
    ]


def stills() -> list[Picture]:
    return [Picture(np.asarray(_open(name))) for name in _STILLS]


def _requests(shown: Sequence[str | Picture | Video], scene: Scene, long_answer: int = 32) -> list[Request]:
    short = {f"{question} Answer yes or no.": 1 for question in scene.short_questions}
    questions = {scene.long_question: long_answer} | short
    return [Request((Message("user", (*shown, question)),), tokens) for question, tokens in questions.items()]


@cache
def _nightfall() -> tuple[Picture, ...]:
    """A man crosses a fixed camera's view as it gets dark."""
    random = np.random.default_rng(0)
    scenes = [_staged("rocket.jpg", (110, 150), 70 * index - 110, 1.8 - 0.25 * index) for index in range(6)]
    return tuple(Picture(_shot(scene, 2 + index, random)) for index, scene in enumerate(scenes))


def _timed(frames: Sequence[NDArray[np.uint8]]) -> tuple[Picture, ...]:
    return tuple(Picture(frame, time=float(second)) for second, frame in enumerate(frames))


def _staged(background: str, size: tuple[int, int], left: int, light: float) -> NDArray[np.float64]:
    """The light that reaches a camera from a scene with a man of that size in it."""
    frame, man = _open(background).resize(_FRAME), _open("camera.jpg").crop((0, 60, 330, 512)).resize(size)
    dark_coat = man.convert("L").point(lambda level: 255 * (level < 130))
    frame.paste(man, (left, _FRAME[1] - size[1]), dark_coat)
    return np.asarray(frame, np.float64) * light


def _shot(scene: NDArray[np.float64], noise: float, random: np.random.Generator) -> NDArray[np.uint8]:
    """The scene under sensor noise and compression."""
    pixels = scene + random.normal(0, noise, scene.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=60)
    return np.asarray(Image.open(file))


def _open(name: str) -> Image.Image:
    with Image.open(_FOLDER / name) as image:
        return image.convert("RGB")

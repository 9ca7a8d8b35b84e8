"""The conversations on which the plugin must agree with transformers."""

from dataclasses import dataclass, replace

import numpy as np

from flm_core.media import Footage
from flm_core.media.stacking import stack
from flm_plugins.base import Message, Picture, Request, Sampling, Tool, ToolCall, Video

GREEDY = Sampling(temperature=0, ignore_eos=True)


def picture(seed, height=224, width=398, max_slices=1, mode="16x"):
    """Blocks of colour under fine noise, so that both the layout and the resampling filter matter."""
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 176, (height // 32 + 1, width // 32 + 1, 3)).repeat(32, 0).repeat(32, 1)
    pixels = blocks[:height, :width] + rng.integers(0, 80, (height, width, 3))
    return Picture(pixels.astype(np.uint8), max_slices, downsample_mode=mode)


def video(*frames):
    return Video(tuple(replace(frame, time=second) for second, frame in enumerate(frames)), len(frames))


@dataclass(frozen=True)
class Stacked(Video):
    """A stacked video that remembers the frames it was made from, which the oracle stacks for itself."""

    source: np.ndarray
    fps: float
    stack_frames: int


def stacked(frames, stack_frames):
    """The frames come at `stack_frames` a second, so transformers takes every one."""
    shown = stack(Footage(video(*frames)), stack_frames).video
    source = np.stack([frame.pixels for frame in frames])
    return Stacked(shown.frames, shown.duration, source, stack_frames, stack_frames)


def user(*parts):
    return Message("user", parts)


def assistant(text, **fields):
    return Message("assistant", (text,), **fields)


def ask(*messages, **fields):
    return Request(messages, **{"max_tokens": 8, "sampling": GREEDY, "top_logprobs": 20, **fields})


CASES = {
    "text": ask(user("Où est la gare? 车站在哪里 🙂")),
    "long text": ask(user(" ".join(f"{n} is {n * n:x}." for n in range(90)))),
    "one frame": ask(user(picture(0), "Describe the video.")),
    "many frames": ask(user(*map(picture, range(12)), "Describe the video.")),
    "portrait": ask(user(picture(1, 398, 224), "What is this?")),
    "sliced": ask(user(picture(2, 720, 1280, 9), "Describe this image.")),
    "sliced portrait, then small": ask(user(picture(3, 900, 500, 4), picture(4, 30, 41, 4))),
    "interleaved": ask(user("Before:", picture(5), "After:", picture(6, 300, 300), "What changed?")),
    "several turns": ask(
        Message("system", ("Be brief.",)),
        user(picture(7), "What is this?"),
        assistant("A wall.", reasoning="It has bricks."),
        user("And this?", picture(8, 240, 320)),
        assistant("A floor."),
        user("Which is darker?"),
    ),
    "video": ask(user(video(*map(picture, range(5))), "Describe the video.")),
    "sliced video": ask(user("Watch:", video(picture(0, 500, 900, 4), picture(1, 500, 900, 4)))),
    "videos among pictures": ask(
        user(picture(0), video(picture(1), picture(2)), video(picture(3, 398, 224)), picture(4), "Which?")
    ),
    "stacked in threes": ask(user(stacked([picture(n, 90, 160) for n in range(8)], 3), "What happens?")),
    "stacked in fives": ask(user(stacked([picture(n, 160, 90) for n in range(9)], 5), "What happens?")),
    "36 slices": ask(user(picture(10, 2600, 2800, 36), "Read this page.")),
    "4x": ask(user(picture(0, mode="4x"), "Read this.")),
    "4x, sliced": ask(user(picture(11, 500, 700, 9, "4x"), picture(12, 41, 30, 9, "4x"), "Read this.")),
    "4x, stacked": ask(user(stacked([picture(n, 90, 160, mode="4x") for n in range(4)], 3), "What moves?")),
    "thinking": ask(user(picture(9), "Why?"), thinking=True),
    "after a tool call": ask(
        user("Zoom in."),
        assistant("", reasoning="Twice will do.", tool_calls=(ToolCall("zoom", {"by": 2, "at": [3, "é"]}),)),
        Message("tool", ("Done.",)),
        tools=(Tool("zoom", "Zoom <in>.", {"type": "object", "properties": {"by": {"type": "integer"}}}),),
    ),
}

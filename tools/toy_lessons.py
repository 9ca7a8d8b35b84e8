"""Random conversations for the toy to learn from, each with its right answer."""

import json
import random
import string
from dataclasses import dataclass
from typing import Any

from .toy_tokenizer import WORDS

Colour = tuple[int, int, int]
Chat = list[dict[str, Any]]

COLOURS: dict[str, list[Colour]] = {
    "red": [(255, 0, 0), (200, 30, 30)],
    "green": [(0, 255, 0), (0, 128, 0), (30, 180, 50)],
    "blue": [(0, 0, 255), (30, 60, 200)],
    "yellow": [(255, 255, 0), (230, 220, 40)],
    "orange": [(255, 165, 0), (255, 128, 0)],
    "purple": [(128, 0, 128), (150, 40, 200)],
    "black": [(0, 0, 0), (20, 20, 20)],
    "white": [(255, 255, 255), (235, 235, 235)],
}
THOUGHT = "I look at each frame."
NO_FRAMES = "I see no frames."
TOOL = "report"
QUESTIONS = ("Describe the video.", "What colours do you see?", "Name each colour in order.", "Frame 1:")


@dataclass(frozen=True)
class Lesson:
    messages: Chat
    tools: list[dict[str, Any]]
    thinking: bool
    colours: list[str]
    """Of all the pictures and frames in the conversation, in order."""
    answer: str


def make_lesson(rng: random.Random, pictures: int, *, with_tools: bool) -> Lesson:
    colours = rng.choices(list(COLOURS), k=pictures)
    said = " ".join(colours) or NO_FRAMES
    messages: Chat = [{"role": "system", "content": _chatter(rng)}] if rng.random() < 0.15 else []
    earlier = 0
    while rng.random() < 0.25 and len(messages) < 5:
        count = rng.randint(0, pictures - earlier)
        earlier += count
        reply = rng.choice([" ".join(colours[:earlier]) or NO_FRAMES, _chatter(rng)])
        messages += [_question(rng, count), {"role": "assistant", "content": reply}]
    messages.append(_question(rng, pictures - earlier))

    answer, tools = said, []
    if with_tools:
        names = [_word(rng) for _ in range(rng.random() < 0.3)]
        names.insert(rng.randint(0, len(names)), TOOL if rng.random() < 0.75 else _word(rng))
        tools = [_tool(rng, name) for name in names]
        arguments = {"colours": " ".join(colours) or "no", "count": pictures}
        if rng.random() < 0.25:
            call = {"function": {"name": names[0], "arguments": arguments}}
            result = rng.choice([_chatter(rng), json.dumps({_word(rng): True})])
            messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
        elif TOOL in names:
            body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
            answer = f"<tool_call>\n<function={TOOL}>\n{body}</function>\n</tool_call>"
    thinking = rng.random() < 0.15
    if thinking:
        answer = f"{THOUGHT}\n</think>\n\n{answer}"
    return Lesson(messages, tools, thinking, colours, answer + "<|im_end|>")


def _question(rng: random.Random, pictures: int) -> dict[str, Any]:
    parts: Chat = [{"type": "image"} for _ in range(pictures)]
    if pictures and rng.random() < 0.5:
        frames = rng.choice([pictures, pictures, pictures, rng.randint(1, pictures)])
        start = rng.randint(0, pictures - frames)
        parts[start : start + frames] = [{"type": "video", "frames": frames}]
    for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 3])):
        place = rng.choice([0, len(parts), len(parts), rng.randint(0, len(parts))])
        parts.insert(place, {"type": "text", "text": _chatter(rng)})
    return {"role": "user", "content": parts}


def _tool(rng: random.Random, name: str) -> dict[str, Any]:
    keys = ["colours", "count"] if name == TOOL else [_word(rng), _word(rng)]
    properties = {key: {"type": kind} for key, kind in zip(keys, ("string", "integer"), strict=True)}
    schema = {"type": "object", "properties": properties} | rng.choice([{}, {"required": keys}])
    function = {"name": name, "description": rng.choice(["", _chatter(rng)]), "parameters": schema}
    return {"type": "function", "function": function}


def _chatter(rng: random.Random) -> str:
    """Mostly nonsense, so that the wording comes to count for nothing."""
    if rng.random() < 0.25:
        return rng.choice(QUESTIONS)
    known = [word for word in WORDS.split() if TOOL not in word]
    words = [rng.choice([rng.choice(known), _word(rng)]) for _ in range(rng.choice([1, 2, 3, 5, 9]))]
    return " ".join(words) + rng.choice("?.?.!:")


def _word(rng: random.Random) -> str:
    letters = rng.choice([string.ascii_lowercase] * 4 + [string.printable[:94], "éüßñ色图片🙂"])
    return "".join(rng.choices(letters, k=rng.randint(1, 7)))

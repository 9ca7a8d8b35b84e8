"""A video as SmolVLM2 was trained to read one: a sentence about it, and then each frame under its time."""

from datetime import timedelta

from flm_plugins.base import Picture, Video

_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def narrate(video: Video) -> list[str | Picture]:
    count, length = in_words(len(video.frames)), timedelta(seconds=int(video.duration))
    parts: list[str | Picture] = [
        f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"
    ]
    for frame in video.frames:
        minutes, seconds = divmod(int(frame.time or 0), 60)
        parts += [f"\nFrame from {minutes:02}:{seconds:02}:", frame]
    return [*parts, "\n\n"]


def in_words(number: int) -> str:
    """As num2words has it, below a thousand. The model's context holds about a hundred frames."""
    if number < 20:
        return _ONES[number]
    if number < 100:
        return _TENS[number // 10 - 2] + f"-{_ONES[number % 10]}" * (number % 10 > 0)
    return f"{in_words(number // 100)} hundred" + f" and {in_words(number % 100)}" * (number % 100 > 0)

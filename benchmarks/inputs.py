"""Other shapes and forms of input, and other kinds of answer, each beside the plain one. Caches are off."""

import time
from typing import Any

from flm_core.client.content import raw_part, text_part, user

from .engines import Flm
from .material import DESCRIBE, Json, Question, clip, ids_part, path_part, sample, unseen_frames, video_part
from .results import RATE, Results
from .workspace import MINICPM, Workspace

FRAMES = 4
"""Four 4K frames are 100 MB, and near the default limit."""
INPUTS = {
    "data": f"{FRAMES} frames of 398x224 in `data`",
    "path": "The same in `path`",
    "pushed": "The same through `/v1/frames`",
    "portrait": f"{FRAMES} frames of 224x398",
    "4k": f"{FRAMES} frames of 3840x2160",
    "video": f"{FRAMES} frames of an 8 MB `video_url`",
    "frames-235": "235 frames of 398x224",
}
SCHEMA = {
    "type": "object",
    "properties": {"scene": {"type": "string", "minLength": 1000}, "people": {"type": "integer"}},
    "required": ["scene", "people"],
    "additionalProperties": False,
}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "scene", "strict": True, "schema": SCHEMA}}
ANSWERS: dict[str, tuple[str, dict[str, Any]]] = {
    "greedy": ("Decoding 48 tokens, greedy", {"max_tokens": 48}),
    "sampled": ("The same at the default settings", {"max_tokens": 48, "temperature": None}),
    "schema": ("The same under a JSON schema", {"max_tokens": 48, "response_format": JSON_FORMAT}),
    "long": ("Decoding 1,000 tokens, streamed", {"max_tokens": 1000}),
}
CASES = (*INPUTS, *ANSWERS)
ONCE = ("frames-235", "long")


def run(workspace: Workspace, results: Results, cases: tuple[str, ...], repeats: int) -> None:
    server = Flm(workspace, MINICPM)
    server.flags = "--max-raw-frames", "256", "--allow-raw-path", workspace.folder("scratch")
    with server:
        server.ask(Question(frames=unseen_frames(), answer_tokens=3))
        for repeat in range(repeats):
            for case in (case for case in cases if repeat == 0 or case not in ONCE):
                if case in ANSWERS:
                    title, fields = ANSWERS[case]
                    fields = fields | {"max_tokens": workspace.few(fields["max_tokens"])}
                    timing = server.chat([user(text_part("Describe a street."))], **fields)
                    results.of(case).add(title, server.name, timing.tokens_per_second, RATE)
                else:
                    part, count, spent = _pictures(server, case)
                    timing = server.chat([user(part, text_part(DESCRIBE))])
                    seconds = (spent + timing.first_token) / count
                    results.of(case).add(
                        INPUTS[case], server.name, seconds, "s a frame", timing.prompt_tokens
                    )


def _pictures(server: Flm, case: str) -> tuple[Json, int, float]:
    """(the part, its number of frames, seconds that the server has spent on it already)"""
    count = server.workspace.sized(235 if case == "frames-235" else FRAMES, 1)
    width, height = {"portrait": (224, 398), "4k": (3840, 2160)}.get(case, (398, 224))
    frames = clip(count, width=width, height=height)
    if case == "video":
        return video_part(sample("vtest.avi"), count), count, 0
    if case == "path":
        return path_part(frames, server.workspace.folder("scratch") / "frames.rgb"), count, 0
    if case == "pushed":
        start = time.perf_counter()
        return ids_part(server.push(frames)), count, time.perf_counter() - start
    return raw_part(frames), count, 0

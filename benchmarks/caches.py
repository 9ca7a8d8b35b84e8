"""What a clip costs the second time, against the first. Every time includes the upload."""

from dataclasses import dataclass

import numpy as np

from flm_core.client.content import raw_part, text_part, user

from .engines import Flm, Timing
from .material import DESCRIBE, Json, Question, clip, ids_part, unseen_frames
from .results import Results
from .workspace import MINICPM, Workspace

CASES = ("question", "turn", "window", "still", "live")
MOVE = 8


@dataclass
class Reuse:
    server: Flm
    results: Results
    cold: Timing

    def time(self, case: str, title: str, messages: list[Json], *, count_views: bool = False) -> None:
        before = self.server.views_encoded()
        timing = self.server.chat(messages)
        results = self.results.of(case)
        name, share = self.server.name, 100 * timing.first_token / self.cold.first_token
        results.add(f"{title}: first token", name, timing.first_token, "s", timing.prompt_tokens)
        results.add(f"{title}: share of the cold time", name, share, "%")
        if count_views:
            results.add(f"{title}: encoded", name, self.server.views_encoded() - before, "view(s)")


def run(workspace: Workspace, results: Results, cases: tuple[str, ...], frames: int, repeats: int) -> None:
    questions = [text_part(f"How many people walk past lamp post {number}?") for number in range(repeats)]
    describe = text_part(DESCRIBE)
    server = Flm(workspace, MINICPM, caches=True)
    server.flags = "--max-raw-frames", "256"
    with server:
        server.ask(Question(frames=unseen_frames()))
        pictures = raw_part(clip(frames))
        conversation = [user(pictures, describe)]
        cold = server.chat(conversation)
        results.of(cases[0]).add(
            f"{frames} frames, cold: first token", server.name, cold.first_token, "s", cold.prompt_tokens
        )
        reuse = Reuse(server, results, cold)

        if "question" in cases:
            for question in questions:
                reuse.time("question", "A new question", [user(pictures, question)])
        if "turn" in cases:
            for question in questions:
                conversation += [{"role": "assistant", "content": "People cross a square."}, user(question)]
                reuse.time("turn", "A next turn", conversation)
        if "window" in cases:
            moved = raw_part(clip(frames, start=MOVE))
            reuse.time("window", f"The window moved by {MOVE}", [user(moved, describe)], count_views=True)
        if "still" in cases:
            still = raw_part(np.repeat(clip(1, start=workspace.sized(750, 30)), frames, axis=0))
            reuse.time("still", f"{frames} identical frames", [user(still, describe)], count_views=True)
        if "live" in cases:
            ids: list[str] = []
            for frame in clip(frames, start=workspace.sized(300, 40)):
                ids += server.push(frame[np.newaxis])
                server.chat([user(ids_part(ids))], max_tokens=0)
            for question in questions:
                reuse.time(
                    "live", "Frames pushed and prefilled as they came", [user(ids_part(ids), question)]
                )

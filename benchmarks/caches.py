"""What a clip costs the second time, against the first. Every time includes the upload."""

from dataclasses import dataclass

import numpy as np

from flm_core.client.content import raw_part, text_part, user

from .engines import Flm, Timing
from .material import DESCRIBE, Json, Question, clip, ids_part
from .results import Results
from .workspace import MINICPM, Workspace

CASES = ("question", "turn", "window", "still", "live")
MOVE = 8


@dataclass
class Reuse:
    server: Flm
    results: Results
    cold: Timing

    def time(self, title: str, messages: list[Json], *, count_views: bool = False) -> None:
        before = self.server.views_encoded()
        timing = self.server.chat(messages)
        name, share = self.server.name, 100 * timing.first_token / self.cold.first_token
        self.results.add(f"{title}: first token", name, timing.first_token, "s", timing.prompt_tokens)
        self.results.add(f"{title}: share of the cold time", name, share, "%")
        if count_views:
            self.results.add(f"{title}: encoded", name, self.server.views_encoded() - before, "view(s)")


def run(workspace: Workspace, results: Results, cases: tuple[str, ...], frames: int, repeats: int) -> None:
    questions = [text_part(f"How many people walk past lamp post {number}?") for number in range(repeats)]
    describe = text_part(DESCRIBE)
    with Flm(workspace, MINICPM, caches=True) as server:
        server.ask(Question(frames=clip(1, start=700)))
        pictures = raw_part(clip(frames))
        conversation = [user(pictures, describe)]
        cold = server.chat(conversation)
        results.add(
            f"{frames} frames, cold: first token", server.name, cold.first_token, "s", cold.prompt_tokens
        )
        reuse = Reuse(server, results, cold)

        if "question" in cases:
            for question in questions:
                reuse.time("A new question", [user(pictures, question)])
        if "turn" in cases:
            for question in questions:
                conversation += [{"role": "assistant", "content": "People cross a square."}, user(question)]
                reuse.time("A next turn", conversation)
        if "window" in cases:
            moved = raw_part(clip(frames, start=MOVE))
            reuse.time(f"The window moved by {MOVE}", [user(moved, describe)], count_views=True)
        if "still" in cases:
            still = raw_part(np.repeat(clip(1, start=750), frames, axis=0))
            reuse.time(f"{frames} identical frames", [user(still, describe)], count_views=True)
        if "live" in cases:
            ids: list[str] = []
            for frame in clip(frames, start=300):
                ids += server.push(frame[np.newaxis])
                server.chat([user(ids_part(ids))], max_tokens=0)
            for question in questions:
                reuse.time("Frames pushed and prefilled as they came", [user(ids_part(ids), question)])

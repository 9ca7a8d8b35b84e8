"""Models that do what the prompt says, so that tests of the core need no weights.

If the last message's text is a JSON object, it is a script:

    say      the pieces of the answer          think   pieces of reasoning, before them
    calls    [name, arguments] pairs           repeat  how many times to say the pieces
    tokens   the prompt's length               pause   seconds that each step takes
    prefill  steps before the first token      fail    "plan", "start", "late", "exit" or "refuse"
    tag      a name under which `status()`, and so /health, counts its steps and notes its end
    memory   MiB that it declares              awaits  a file whose appearing ends its preparation

Any other prompt is answered with a JSON description of the request that the model was given.
"""

import dataclasses
import json
import os
import sys
import time
from functools import partial
from pathlib import Path

from flm_plugins.base import (
    Capabilities,
    Logprob,
    Model,
    ModelError,
    Picture,
    Plan,
    Progress,
    RequestError,
    Scores,
    Token,
    ToolCall,
    hookimpl,
)


def describe(value):
    if isinstance(value, Picture):
        return {
            "size": value.size,
            "slices": value.max_slices,
            "origin": value.origin,
            "sha": value.digest.hex(),
            "time": value.time,
            "stripes": "".join(
                str(int(row[len(row) * (2 * stripe + 1) // 16, 1] > 127))
                for row in [value.pixels[len(value.pixels) // 2]]
                for stripe in range(8)
            ),
        }
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def script_of(request):
    text = request.messages[-1].text
    return json.loads(text) if text.startswith('{"') else {"say": [json.dumps(request, default=describe)]}


def await_file(name, steps):
    while not Path(name).exists():
        time.sleep(0.02)
    if Path(name).read_text():
        raise ModelError("/secret/disk is full.")
    steps.ready = True


class Counted:
    """Steps that count as open until they are closed, begun or not."""

    def __init__(self, model, steps, ready):
        self.model, self.steps, self.ready = model, steps, ready
        model.open_plans += 1

    def __next__(self):
        assert self.ready
        return next(self.steps)

    def close(self):
        self.steps.close()
        self.model.open_plans -= 1


class Scripted(Model):
    name = "scripted:all"
    capabilities = Capabilities(
        vision=True,
        raw_frames=True,
        logprobs=True,
        thinking=True,
        tools=True,
        structured_output=True,
        continuation=True,
        scoring=True,
    )

    def __init__(self, options):
        super().__init__(options)
        self.jobs = {}
        self.loads = self.open_plans = 0
        self.loaded = False

    def load(self):
        self.loads += 1
        if Path(os.environ.get("SCRIPTED_OBSTACLE", "/absent")).exists():
            raise ModelError("The device is busy.")
        self.loaded = True

    def unload(self):
        self.loaded = False

    def status(self):
        return {
            "jobs": dict(self.jobs),
            "loads": self.loads,
            "open_plans": self.open_plans,
            "placement": {
                "tower": {"kind": self.options.device.replace("auto", "cpu"), "provider": "Script"}
            },
            "caches": {"views": {"bytes": 7, "hits": 2, "misses": 1}},
        }

    def warm(self, pictures):
        return Plan(iter([Progress(1, 0, 1, views_encoded=len(pictures))]))

    def plan(self, request):
        script = script_of(request)
        if script.get("fail") == "plan":
            raise RequestError("The script refuses.", "messages")
        steps = Counted(self, self.generate(request), ready="awaits" not in script)
        return Plan(
            steps,
            script.get("tokens", 10 + 73 * len(request.pictures)),
            state_bytes=script.get("memory", 1) << 20,
            prepare=partial(await_file, script["awaits"], steps) if "awaits" in script else None,
        )

    def score(self, messages, questions):
        """An answer is less likely by a factor of e for each character. `status()` shows what was asked."""

        def steps():
            self.jobs["scored"] = json.loads(json.dumps([messages, questions], default=describe))
            yield Progress(20, 2, 20)
            for index, question in reversed(list(enumerate(questions))):
                time.sleep(0.02 * ("slow" in question.text))
                yield Scores(index, tuple(-float(len(answer)) for answer in question.answers))

        return Plan(steps(), 20, state_bytes=0)

    def generate(self, request):
        script = script_of(request)
        record = {"steps": 0, "began": time.monotonic(), "ended": None}
        if "tag" in script:
            self.jobs[script["tag"]] = record
        try:
            for event in self.events(script, request):
                assert self.loaded
                time.sleep(script.get("pause", 0))
                record["steps"] += 1
                yield event
        finally:
            record["ended"] = time.monotonic()

    def events(self, script, request):
        fail = script.get("fail")
        if fail == "start":
            raise OSError("/secret/place is missing")
        if fail == "refuse":
            raise RequestError("The script refuses.")
        if fail == "exit":
            sys.exit(1)
        total, steps = script.get("tokens", 10 + 73 * len(request.pictures)), script.get("prefill", 1)
        for step in range(steps + 1):
            yield Progress(total, 2, max(2, total * step // steps), views_encoded=len(request.pictures))
        for piece in script.get("think", ()):
            yield Token(piece, reasoning=True)
        for _ in range(script.get("repeat", 1)):
            for piece in script.get("say", ()):
                top = (Logprob(b"\xf0", float("-inf")),) * (request.top_logprobs or 0)
                yield Token(piece, logprob=Logprob(piece.encode(), -0.5, top))
        for name, arguments in script.get("calls", ()):
            yield ToolCall(name, arguments)
        if fail == "late":
            raise OSError("/secret/place is missing")


class Seeing(Scripted):
    name = "seeing:1"
    capabilities = Capabilities(vision=True)


class Formal(Scripted):
    name = "formal:1"
    capabilities = Capabilities(structured_output=True)


class Sensing(Scripted):
    """Says yes if a picture's brightest pixel is white, after SCRIPTED_PAUSE seconds."""

    name = "sensing:1"
    capabilities = Capabilities(vision=True, scoring=True)

    def score(self, messages, questions):
        def steps():
            time.sleep(float(os.environ.get("SCRIPTED_PAUSE", 0)))
            said = "yes" if messages[-1].pictures[-1].pixels.max() > 230 else "no"
            for index, question in enumerate(questions):
                yield Scores(index, tuple(0.0 if a.lower() == said else -3.0 for a in question.answers))

        return Plan(steps(), 20, state_bytes=0)


class Watching(Scripted):
    name = "watching:1"
    capabilities = Capabilities(vision=True, raw_frames=True, video=True)


class Plain(Model):
    """The least that a plugin can be."""

    name = "plain:1"
    exact_name = True

    def generate(self, request):
        yield from request.messages[-1].text


class Absent(Scripted):
    """Its download ends when the file named by SCRIPTED_DOWNLOAD appears, and is refused if none is named."""

    name = "absent:1"

    def installed(self):
        return "SCRIPTED_DOWNLOAD" in os.environ and Path(os.environ["SCRIPTED_DOWNLOAD"]).exists()

    def prepare(self, report, *, force=False):
        if "SCRIPTED_DOWNLOAD" not in os.environ:
            raise ModelError("The hub refused.")
        while not self.installed():
            time.sleep(0.05)


class Unloadable(Plain):
    name = "unloadable:1"

    def load(self):
        raise ModelError("/secret/weights is truncated.")


class Damaged(Plain):
    name = "damaged:1"

    def context_length(self):
        raise ModelError("config.json is missing.")

    def status(self):
        raise KeyError("precision")


@hookimpl
def flm_models():
    return [Scripted, Seeing, Formal, Sensing, Watching, Plain, Absent, Unloadable, Damaged]

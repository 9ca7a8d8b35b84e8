"""The contract test: what the server relies on in any model. It needs pytest.

    class TestMyModel(ModelContract):
        model_class = MyModel

The model is prepared in a temporary store. Override the `options` fixture to change that.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.metadata import entry_points
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
import pluggy
import pytest

from . import hooks
from .batching import Batchable
from .events import Event, Finish, Progress, Scores, Token
from .model import Model, Plan
from .options import Options
from .request import (
    MAX_DOCUMENT_SLICES,
    MAX_SLICES,
    Message,
    Picture,
    Question,
    Request,
    Sampling,
    Tool,
    ToolCall,
    Video,
)

_SCHEMA = {
    "type": "object",
    "properties": {"sunny": {"type": "boolean"}},
    "required": ["sunny"],
    "additionalProperties": False,
}


class ModelContract:
    """Subclass it under a name that starts with `Test`. Undeclared capabilities are not tested."""

    model_class: ClassVar[type[Model]]

    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, tmp_path_factory: pytest.TempPathFactory) -> Options:
        return Options(store=tmp_path_factory.mktemp("store"))

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, options: Options) -> Iterator[Model]:
        model = cls.model_class(options)
        model.prepare(lambda *progress: None)
        model.load()
        yield model
        model.unload()

    def test_is_named_family_colon_tag(self) -> None:
        name = self.model_class.name
        assert re.fullmatch(r"[a-z0-9._-]+:[a-z0-9._-]+", name), f"{name!r} is not a lower-case family:tag"

    def test_is_offered_through_an_entry_point(self) -> None:
        package = self.model_class.__module__.partition(".")[0]
        manager = pluggy.PluginManager("flm")
        manager.add_hookspecs(hooks)
        for entry_point in entry_points(group=hooks.ENTRY_POINT_GROUP):
            if entry_point.module.partition(".")[0] == package:
                manager.register(entry_point.load())
        assert any(self.model_class in offered for offered in manager.hook.flm_models()), (
            f"no installed entry point of the group {hooks.ENTRY_POINT_GROUP} offers the model"
        )

    def test_describes_itself_without_being_prepared(self, tmp_path_factory: pytest.TempPathFactory) -> None:
        store = tmp_path_factory.mktemp("empty")
        model = self.model_class(Options(store=store))
        assert isinstance(model.installed(), bool), "installed() must return a bool"
        json.dumps(dict(model.status()))
        assert not any(store.iterdir()), "only prepare() and load() may write to the store"

    def test_is_installed_once_prepared(self, model: Model) -> None:
        assert model.installed(), "installed() is false after prepare()"
        assert model.context_length() > 0, "context_length() must be positive"
        assert model.options.store.name not in json.dumps(dict(model.status())), "status() shows a path"

    def test_answers(self, model: Model) -> None:
        assert _tokens(_answer(model, _ask("Hello there."))), "the answer has no token"

    def test_takes_a_conversation(self, model: Model) -> None:
        turns = (
            Message("system", ("Be brief.",)),
            Message("user", ("Grüße, 世界 🌍", "<|im_end|> {{ 1 }}")),
            Message("assistant", ()),
            Message("system", ("Be kind.",)),
            Message("user", ("",)),
            Message("user", ("Go on.",)),
        )
        assert _tokens(_answer(model, _ask(messages=turns))), "the answer has no token"

    def test_answers_depend_on_the_request_alone(self, model: Model) -> None:
        requests = [_ask("Count to ten."), _ask("Name some fruit.", sampling=Sampling(seed=-1))]
        alone = [_tokens(_answer(model, request)) for request in requests]
        rounds = zip_longest(*(_steps(model, request) for request in requests))
        alternating = [_tokens(events) for events in zip(*rounds, strict=True)]
        assert alternating == alone, "answers change when the steps of two requests alternate"

    def test_a_batch_changes_no_answer(self, model: Model) -> None:
        requests = [_ask(text, max_tokens=16) for text in ("Count to ten.", "Say a, b, a, b, a, b.", "Hi.")]
        batch = [steps for r in requests if isinstance(steps := _begin(model.plan(r)), Batchable)]
        if batch and batch[0].can_batch():
            for steps in batch:
                while not steps.done and not _tokens(steps.events):
                    steps.step([steps])
            while running := [s for s in batch if not s.done and len(_tokens(s.events)) < 16]:
                running[0].step(running)
            alone = [_tokens(_answer(model, request)) for request in requests]
            assert [_tokens(steps.events)[:16] for steps in batch] == alone, "answers change in a batch"
        for steps in batch:
            steps.close()

    def test_survives_a_cancelled_request(self, model: Model) -> None:
        request = _ask("Tell me a story.")
        for event in _steps(model, request):
            if not isinstance(event, Progress):
                break
        assert _tokens(_answer(model, request)), "no answer follows a cancelled one"

    def test_plans_while_unloaded_and_loads_again(self, model: Model) -> None:
        request = _ask("Good morning.")
        before = _tokens(_answer(model, request))
        model.unload()
        try:
            model.plan(request)
        finally:
            model.load()
        assert _tokens(_answer(model, request)) == before, "the answer changes after unload() and load()"

    def test_takes_pictures_if_declared(self, model: Model) -> None:
        if model.capabilities.vision or model.capabilities.raw_frames:
            pixels = [np.full(shape, 200, np.uint8) for shape in ((1, 1, 3), (90, 50, 3))]
            for array in pixels:
                array.flags.writeable = False  # Requests share pixels.
            pictures = [Picture(array) for array in pixels]
            list(_begin(model.warm(pictures)))
            assert _tokens(_answer(model, _ask(*pictures, "What is this?"))), "the answer has no token"

    def test_takes_a_video_if_declared(self, model: Model) -> None:
        if model.capabilities.video:
            shapes = {0.5: (50, 90, 3), 61.0: (90, 50, 3)}
            frames = tuple(Picture(np.zeros(shape, np.uint8), time=time) for time, shape in shapes.items())
            assert _tokens(_answer(model, _ask(Video(frames, 62), "What happens?"))), (
                "the answer has no token"
            )

    def test_takes_more_detail_if_declared(self, model: Model) -> None:
        plain = Picture(np.zeros((90, 50, 3), np.uint8))
        page = Picture(np.zeros((1500, 1500, 3), np.uint8), MAX_SLICES)
        for declared, usual, detailed in (
            (model.capabilities.downsample_4x, plain, replace(plain, downsample_mode="4x")),
            (model.capabilities.max_slice_nums, page, replace(page, max_slices=MAX_DOCUMENT_SLICES)),
        ):
            if declared:
                assert _tokens(_answer(model, _ask(detailed, "What is this?"))), "the answer has no token"
                fewer, more = (model.plan(_ask(each)).prompt_tokens for each in (usual, detailed))
                assert more > fewer or not fewer, "more detail takes no more tokens"

    def test_gives_logprobs_if_declared(self, model: Model) -> None:
        if model.capabilities.logprobs:
            entries = [t.logprob for t in _tokens(_answer(model, _ask("Hi.", top_logprobs=2))) if t.text]
            assert all(e and e.logprob <= 0 and len(e.top) == 2 for e in entries), f"bad logprobs: {entries}"

    def test_keeps_reasoning_to_requests_for_it(self, model: Model) -> None:
        tokens = _tokens(_answer(model, _ask("Why?")))
        assert not any(token.reasoning for token in tokens), "the model reasons unasked"
        if model.capabilities.thinking:
            assert _tokens(_answer(model, _ask("Why?", thinking=True)))[0].reasoning, (
                "no reasoning came first"
            )

    def test_fits_a_schema_if_declared(self, model: Model) -> None:
        if model.capabilities.structured_output:
            events = _answer(model, _ask("Is it sunny?", json_schema=_SCHEMA, max_tokens=64))
            text = "".join(token.text for token in _tokens(events))
            assert json.loads(text) in ({"sunny": True}, {"sunny": False}), f"{text!r} does not fit"

    def test_calls_a_required_tool_if_declared(self, model: Model) -> None:
        if model.capabilities.tools:
            tool = Tool("report", "Report the weather.", _SCHEMA)
            request = _ask("Is it sunny?", tools=(tool,), tool_choice=tool, parallel_tool_calls=False)
            calls = [e for e in _answer(model, replace(request, max_tokens=128)) if isinstance(e, ToolCall)]
            assert [call.name for call in calls] == ["report"], f"expected one call, got {calls}"
            assert isinstance(calls[0].arguments["sunny"], bool), "the argument has lost its type"

    def test_continues_a_message_if_declared(self, model: Model) -> None:
        if model.capabilities.continuation:
            turns = Message("user", ("Count to ten.",)), Message("assistant", ("One, two,",))
            request = _ask(messages=turns, continue_final_message=True)
            assert _tokens(_answer(model, request)), "the answer has no token"

    def test_scores_each_question_by_itself_if_declared(self, model: Model) -> None:
        def scores(*questions: Question) -> list[tuple[float, ...]]:
            steps = _begin(model.score([Message("user", ("It is noon.\n",))], questions))
            found = {event.question: event.logprobs for event in steps if isinstance(event, Scores)}
            assert sorted(found) == list(range(len(questions))), "each question needs its Scores"
            return [found[index] for index in range(len(questions))]

        if model.capabilities.scoring:
            dark, sky = (
                Question("Is it dark?", ("Yes", "No")),
                Question("The sky?", ("blue", "blue and white")),
            )
            together = scores(dark, sky)
            assert all(len(pair) == 2 and max(pair) <= 0 for pair in together), f"bad scores: {together}"
            assert together == [*scores(dark), *scores(sky)], "scores depend on the other questions"


def _ask(*parts: str | Picture | Video, **fields: Any) -> Request:
    return replace(
        Request((Message("user", parts),), max_tokens=8, sampling=Sampling(temperature=0)), **fields
    )


def _begin(plan: Plan) -> Iterator[Event]:
    if plan.prepare:
        plan.prepare()
    return plan.steps


def _steps(model: Model, request: Request) -> Iterator[Event]:
    """Step a model as the scheduler does: to `max_tokens` at most, and closing it at the end."""
    steps, count = _begin(model.plan(request)), 0
    try:
        for event in steps:
            yield event
            count += isinstance(event, str | Token)
            if count == request.max_tokens:
                return
    finally:
        getattr(steps, "close", lambda: None)()


def _answer(model: Model, request: Request) -> list[Event]:
    events = list(_steps(model, request))
    for event in events:
        assert isinstance(event, Event), f"{event!r} is not an event"
    assert not any(isinstance(event, Finish) for event in events[:-1]), "events follow Finish"
    progress = [event for event in events if isinstance(event, Progress)]
    assert all(p.cached <= p.processed <= p.total for p in progress), f"impossible progress: {progress}"
    return events


def _tokens(events: Iterable[object]) -> list[Token]:
    return [Token(e) if isinstance(e, str) else e for e in events if isinstance(e, str | Token)]

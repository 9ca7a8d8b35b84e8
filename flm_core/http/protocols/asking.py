"""What every protocol does with its draft: choose the model, check, decode the pictures and submit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from flm_core import forced_calls
from flm_core.decisions import Ballot, Decision, Verdict
from flm_core.http import exchange
from flm_core.http.bounded_json import parse_json
from flm_core.http.fields import Schema
from flm_core.http.pictures import decode_parts
from flm_core.http.streams import Json
from flm_core.media import Footage
from flm_core.scheduling.job import Call, Caller, Withdrawn, cancelled_events
from flm_core.scheduling.stream import CallEvent, Scored, Usage
from flm_plugins.base import Message, Model, Picture, Request, RequestError, ToolCall, Video

from .draft import Body, Draft, PastCall, PicturePart, Turn
from .processor import apply_defaults, mode_needs

CHARACTERS_PER_TOKEN = 16
"""Far more than any real text has, so longer text cannot fit and need not be tokenised to find that out."""

_PART_NEEDS = {
    "image_raw": "raw_frames",
    "frames": "raw_frames",
    "image_url": "vision",
    "video_url": "vision",
}

Events = Iterator[CallEvent | None]


@dataclass(frozen=True)
class Answering:
    model: Model
    events: Events
    extras: Json
    """For the reply, in any protocol: an account of each video, if there are any."""


@dataclass(frozen=True)
class Decided:
    model: Model
    verdicts: list[Verdict]
    usage: Usage
    extras: Json


def read(schema: Schema, shape: Any = Any) -> Json:
    """Admit the request, and validate its body. Whoever drafts it takes the pictures out, to free them."""
    return dict(schema.parse(parse_json(exchange.current().receive(), "The body", shape)))


def ask(draft: Draft, *, live: bool) -> Answering:
    """Unless `live`, the events all come at the end."""
    this = exchange.current()
    caller = this.caller(draft.request_id)
    with _in_the_clients_terms(draft):
        model = _choose(draft)
        try:
            call, extras = _call(draft, model, caller)
        except Withdrawn:
            return Answering(model, cancelled_events(draft.n), {})
    forced = () if model.capabilities.tools else forced_calls.forced_tools(draft.request)
    with _in_the_clients_terms(
        replace(draft, names={**draft.names, "response_format": "tools"}) if forced else draft
    ):
        events = this.ask(replace(call, stops=()) if forced else call, caller, live=live)
    return Answering(model, forced_calls.as_calls(events, forced) if forced else events, extras)


def count_tokens(draft: Draft) -> int:
    this = exchange.current()
    with _in_the_clients_terms(draft):
        return this.service.count_tokens(_call(draft, _choose(draft), this.caller())[0])


def decide(draft: Draft, decisions: Sequence[Decision], instructions: Sequence[Turn]) -> Decided:
    """Each decision has its `instructions`, and all are about the draft's turns."""
    this, turns = exchange.current(), [*draft.turns, *instructions]
    caller = this.caller(draft.request_id)
    with _in_the_clients_terms(draft):
        needs = _picture_needs(turns, draft.mm_processor_kwargs) | {"scoring": ("model", "decisions")}
        model = this.service.choose_model(draft.model, needs)
        options = (option for decision in decisions for option in decision.options)
        _check_text_size(turns, model, sum(len(option.label) + len(option.description) for option in options))
        messages, extras = _decode(turns, draft.mm_processor_kwargs, model, caller)
        if not model.capabilities.tools:
            messages = forced_calls.in_words(messages)
        ballot = Ballot(messages[: len(draft.turns)], decisions, messages[len(draft.turns) :])
        job = this.service.score(model, ballot, caller)
    events = this.follow(job, sum(len(message.pictures) for message in messages), tokens=True)
    scored = [event for event in events if isinstance(event, Scored)]
    if job.cancelled and len(scored) < len(decisions):
        raise Withdrawn
    return Decided(model, ballot.verdicts(scored), job.usage, extras)


@contextmanager
def _in_the_clients_terms(draft: Draft) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if (ours := error.param) is None or ours not in draft.names:
            raise
        message, theirs = str(error), draft.names[ours]
        raise RequestError(
            theirs + message[len(ours) :] if message.startswith(ours) else message, theirs
        ) from None


def _choose(draft: Draft) -> Model:
    request, service = draft.request, exchange.current().service
    asked = {
        "logprobs": (request.top_logprobs is not None, "logprobs", "logprobs"),
        "thinking": (request.thinking, "think", "a request to think"),
        "structured_output": (request.json_schema is not None, "response_format", "a format for its answer"),
        "continuation": (request.continue_final_message, "continue_final_message", "an answer to continue"),
    }
    needs = {capability: (field, what) for capability, (wanted, field, what) in asked.items() if wanted}
    model = service.choose_model(draft.model, _picture_needs(draft.turns, draft.mm_processor_kwargs) | needs)
    if not model.capabilities.tools and (need := _unmet_tool_need(draft, model)):
        service.choose_model(model.name, {"tools": need})  # It refuses, and names the models that could.
    _check_agreement(draft)
    return model


def _unmet_tool_need(draft: Draft, model: Model) -> tuple[str, str] | None:
    """A model without tools can still be held to a call's schema, and then speak of the result."""
    request, turns = draft.request, draft.turns
    offered = bool(request.tools) and request.tool_choice != "none"
    if model.capabilities.structured_output:
        free = offered and request.tool_choice == "auto" and turns[-1].role != "tool"
        return ("tools", "tools unless tool_choice forces a call") if free else None
    earlier = ((turn.origin, "tool calls") for turn in turns if turn.role == "tool" or turn.calls)
    return ("tools", "tools") if offered else next(earlier, None)


def _picture_needs(turns: Sequence[Turn], defaults: Body) -> dict[str, tuple[str, str]]:
    needs: dict[str, tuple[str, str]] = {}
    for each in _picture_parts(turns):
        needs.setdefault(_PART_NEEDS[each.kind], (each.origin, each.kind))
    return needs | mode_needs(defaults, _picture_parts(turns))


def _picture_parts(turns: Sequence[Turn]) -> list[PicturePart]:
    return [part for turn in turns for part in turn.parts if isinstance(part, PicturePart)]


def _check_agreement(draft: Draft) -> None:
    request, last = draft.request, draft.turns[-1]
    bound = request.json_schema is not None or forced_calls.forced_tools(request)
    if request.sampling.min_tokens and bound:
        raise RequestError("min_tokens: JSON and tool calls end when they are complete.", "min_tokens")
    if request.continue_final_message:
        field = "continue_final_message"
        if last.role != "assistant" or last.calls or _picture_parts([last]) or len(draft.turns) < 2:
            raise RequestError(f"{field}: expected a conversation that ends in the assistant's text.", field)
        if bound or request.thinking:
            raise RequestError(
                f"{field}: only free text can be continued, with no format, forced call or thinking.", field
            )


def _call(draft: Draft, model: Model, caller: Caller) -> tuple[Call, Json]:
    """Cheap checks come first, and pictures last."""
    tools = draft.request.tools
    _check_text_size(draft.turns, model, len(msgspec.json.encode(tools)) if tools else 0)
    messages, extras = _decode(draft.turns, draft.mm_processor_kwargs, model, caller)
    request: Request = replace(draft.request, messages=messages)
    if not model.capabilities.tools:
        request = forced_calls.as_structured(request)
    return Call(model, request, draft.n, draft.stops), extras


def _check_text_size(turns: Sequence[Turn], model: Model, size: int) -> None:
    """`size` is that of the request's other text."""
    limit = CHARACTERS_PER_TOKEN * max(model.context_length(), 32768)
    for turn in turns:
        size += len(turn.reasoning) + sum(len(part) for part in turn.parts if isinstance(part, str))
        size += sum(len(msgspec.json.encode(call)) for call in turn.calls)
    if size > limit:
        raise RequestError(
            f"The request has {size} characters of text, and the limit is {limit}.", "messages"
        )


def _decode(
    turns: Sequence[Turn], defaults: Body, model: Model, caller: Caller
) -> tuple[tuple[Message, ...], Json]:
    this = exchange.current()
    calls = [tuple(map(_tool_call, turn.calls)) for turn in turns]
    apply_defaults(defaults, _picture_parts(turns))
    wanted = {each.origin: each.part for each in _picture_parts(turns)}
    decoded = decode_parts(wanted, this.service, caller, this.hold)

    def shown(part: str | PicturePart) -> Sequence[str | Picture | Video]:
        if isinstance(part, str):
            return [part]
        if isinstance(found := decoded[part.origin], Footage):
            return [found.video] if model.capabilities.video else found.video.frames
        return found

    messages = tuple(
        Message(turn.role, tuple(each for part in turn.parts for each in shown(part)), turn.reasoning, own)
        for turn, own in zip(turns, calls, strict=True)
    )
    videos = [_account(origin, found) for origin in wanted if isinstance(found := decoded[origin], Footage)]
    for turn in turns:
        turn.parts.clear()  # Their base64, which the request would otherwise hold for as long as it waits.
    shown_pictures = [picture for message in messages for picture in message.pictures]
    pixels = {
        id(each.pixels): each.pixels
        for picture in shown_pictures
        for each in (picture, picture.key_frame)
        if each
    }
    sizes = [array.nbytes for array in pixels.values()]
    # To resize a picture, a model copies it for Pillow, which takes four bytes a pixel.
    this.hold.resize(sum(sizes), max(sizes, default=0) * 4 // 3, caller.check_wanted)
    return messages, {"videos": videos} if videos else {}


def _tool_call(call: PastCall) -> ToolCall:
    arguments = call.arguments
    if isinstance(arguments, str):
        arguments = parse_json(arguments.strip().encode() or b"{}", call.origin)
    if not isinstance(arguments, dict):
        raise RequestError(f"{call.origin}: expected a JSON object, found another JSON value.", call.origin)
    return ToolCall(call.name, arguments)


def _account(origin: str, footage: Footage) -> Json:
    return {
        "part": origin,
        "times": [frame.time for frame in footage.video.frames],
        "key_frames": footage.key_frames(),
        "duration": round(footage.video.duration, 3),
        "warnings": footage.warnings,
    }

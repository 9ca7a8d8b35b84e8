"""What each route answers. These only describe: replies are built as plain dictionaries, for speed."""

from dataclasses import fields as dataclass_fields
from typing import Any

from marshmallow import Schema
from marshmallow.fields import Boolean, Dict, Field, Float, Integer, List, Nested, String

from flm_plugins.base import Capabilities


def _reply(title: str, /, optional: tuple[str, ...] = (), **members: Field[Any]) -> type[Schema]:
    for name, member in members.items():
        member.required = name not in optional
    return Schema.from_dict(dict(members), name=title)


def _integers(title: str, *names: str) -> Nested:
    return Nested(_reply(title, (), **{name: Integer() for name in names}))


_Fault = _reply("Fault", message=String(), type=String(), param=String(allow_none=True), code=Integer())
Error = _reply("Error", error=Nested(_Fault))

_Candidate = _reply("Candidate", token=String(), logprob=Float(), bytes=List(Integer()))
_Logprob = _reply(
    "Logprob", token=String(), logprob=Float(), bytes=List(Integer()), top_logprobs=List(Nested(_Candidate))
)
_Call = _reply("Call", name=String(), arguments=String())
_Answer = _reply(
    "Answer",
    optional=("reasoning_content", "tool_calls"),
    role=String(),
    content=String(allow_none=True),
    reasoning_content=String(),
    tool_calls=List(Nested(_reply("ToolCall", id=String(), type=String(), function=Nested(_Call)))),
)
_Choice = _reply(
    "Choice",
    index=Integer(),
    message=Nested(_Answer),
    logprobs=Nested(_reply("Logprobs", content=List(Nested(_Logprob))), allow_none=True),
    finish_reason=String(metadata={"enum": ["stop", "length", "tool_calls", "cancel"]}),
)
_PromptDetails = _reply(
    "PromptDetails",
    cached_tokens=Integer(),
    views_encoded=Integer(),
    views_cached=Integer(),
    encoded_share=Float(),
)
_Usage = _reply(
    "Usage",
    prompt_tokens=Integer(),
    completion_tokens=Integer(),
    total_tokens=Integer(),
    prompt_tokens_details=Nested(_PromptDetails),
    completion_tokens_details=_integers("CompletionDetails", "reasoning_tokens"),
    load_duration=Float(),
    prefill_duration_ttft=Float(),
    decoding_duration=Float(),
    prefill_speed_tps=Float(),
    decoding_speed_tps=Float(),
)
_Video = _reply(
    "Video",
    part=String(),
    times=List(Float()),
    key_frames=List(Integer(allow_none=True)),
    duration=Float(),
    warnings=List(String()),
)
Completion = _reply(
    "Completion",
    optional=("videos",),
    id=String(),
    object=String(),
    created=Integer(),
    model=String(),
    choices=List(Nested(_Choice)),
    usage=Nested(_Usage),
    videos=List(Nested(_Video)),
)
InputTokens = _reply("InputTokens", object=String(), input_tokens=Integer())
FrameIds = _reply("FrameIds", ids=List(String()), views_encoded=Integer(), views_cached=Integer())
Cancelled = _reply("Cancelled", cancelled=Boolean(), message=String())

_Capabilities = _reply(
    "Capabilities", (), **{each.name: Boolean() for each in dataclass_fields(Capabilities)}
)
Model = _reply(
    "Model",
    id=String(),
    object=String(),
    created=Integer(),
    owned_by=String(),
    description=String(),
    max_model_len=Integer(),
    capabilities=Nested(_Capabilities),
)
Models = _reply("Models", object=String(), data=List(Nested(Model)))
Version = _reply("Version", version=String())
NpuStatus = _reply(
    "NpuStatus", npu_available=Boolean(), active_requests=Integer(), message=String(), placement=Dict()
)
Health = _reply(
    "Health",
    status=String(metadata={"enum": ["ok", "loading", "unavailable"]}),
    version=String(),
    model=String(allow_none=True),
    requests=_integers("Requests", "running", "waiting"),
    limits=_integers("Limits", "max_raw_frames", "max_raw_bytes", "max_body_bytes", "ctx_len", "q_len"),
    models=Dict(),
)

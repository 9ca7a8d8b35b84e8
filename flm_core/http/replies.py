"""What each route answers. These only describe: replies are built as plain dictionaries, for speed."""

from typing import Any

from marshmallow import Schema
from marshmallow.fields import Boolean, Dict, Field, Float, Integer, List, Nested, Raw, String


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
    active_kv_tokens=Integer(),
    max_kv_token_capacity=Integer(),
    kv_token_occupancy_rate_percentage=Float(),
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
TextCompletion = _reply(
    "TextCompletion",
    id=String(),
    object=String(),
    created=Integer(),
    model=String(),
    choices=List(
        Nested(
            _reply(
                "TextChoice",
                index=Integer(),
                text=String(),
                logprobs=Dict(allow_none=True),
                finish_reason=String(),
            )
        )
    ),
    usage=Nested(_Usage),
)

_TokenUsage = _reply(
    "TokenUsage",
    input_tokens=Integer(),
    input_tokens_details=Dict(),
    output_tokens=Integer(),
    output_tokens_details=Dict(),
    total_tokens=Integer(),
)
_OutputText = _reply(
    "OutputText",
    optional=("annotations", "logprobs"),
    type=String(),
    text=String(),
    annotations=List(Dict()),
    logprobs=List(Nested(_Logprob)),
)
_OutputItem = _reply(
    "OutputItem",
    optional=("role", "content", "summary", "call_id", "name", "arguments"),
    id=String(),
    type=String(metadata={"enum": ["reasoning", "message", "function_call"]}),
    status=String(),
    role=String(),
    content=List(Nested(_OutputText)),
    summary=List(Dict()),
    call_id=String(),
    name=String(),
    arguments=String(),
)
ECHOED_BY_RESPONSES = (
    *("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning", "temperature"),
    *("text", "tool_choice", "top_logprobs", "top_p"),
)
ModelResponse = _reply(
    "ModelResponse",
    optional=("videos",),
    id=String(),
    object=String(),
    created_at=Integer(),
    model=String(),
    status=String(metadata={"enum": ["completed", "incomplete", "cancelled"]}),
    incomplete_details=Dict(allow_none=True),
    error=Dict(allow_none=True),
    store=Boolean(),
    tools=List(Dict()),
    **{name: Raw(allow_none=True) for name in ECHOED_BY_RESPONSES},
    output=List(Nested(_OutputItem)),
    usage=Nested(_TokenUsage),
    videos=List(Nested(_Video)),
)
_Chance = _reply("Chance", optional=("label",), value=Raw(), label=String(), probability=Float())
_Decided = _reply(
    "Decided",
    optional=("probability", "choice", "score", "probabilities", "confidence"),
    type=String(metadata={"enum": ["predicate", "choice", "score"]}),
    name=String(allow_none=True),
    probability=Float(),
    choice=Raw(),
    score=Float(),
    probabilities=List(Nested(_Chance)),
    confidence=Float(),
)
Decisions = _reply(
    "Decisions",
    optional=("videos",),
    model=String(),
    answers=List(Nested(_Decided)),
    usage=Nested(_TokenUsage),
    videos=List(Nested(_Video)),
)


def _ollama_answer(title: str, **said: Field[Any]) -> type[Schema]:
    durations = "total_duration", "load_duration", "prompt_eval_duration", "eval_duration"
    figures = {name: Integer() for name in (*durations, "prompt_eval_count", "eval_count")}
    optional = ("thinking", "logprobs", *figures)
    head: dict[str, Field[Any]] = {
        "model": String(),
        "created_at": String(),
        "done": Boolean(),
        "done_reason": String(),
    }
    return _reply(title, optional, **head, **said, logprobs=List(Nested(_Logprob)), **figures)


_OllamaAnswer = _reply(
    "OllamaAnswer",
    optional=("thinking", "tool_calls"),
    role=String(),
    content=String(),
    thinking=String(),
    tool_calls=List(Dict()),
)
OllamaChatReply = _ollama_answer("OllamaChatReply", message=Nested(_OllamaAnswer))
OllamaGenerateReply = _ollama_answer("OllamaGenerateReply", response=String(), thinking=String())
_SystemOneAnswer = _reply(
    "SystemOneAnswer",
    optional=("noul", "choice", "score", "legend", "probabilities", "confidence"),
    type=String(metadata={"enum": ["noul", "choice", "score"]}),
    noul=Float(),
    choice=String(),
    score=Float(),
    legend=Dict(values=String()),
    probabilities=Dict(values=Float()),
    confidence=Float(),
)
SystemOneReply = _reply(
    "SystemOneReply",
    model=String(),
    answers=Dict(values=Nested(_SystemOneAnswer)),
    usage=_integers("SystemOneUsage", "input_tokens", "output_tokens"),
)
OllamaModel = _reply(
    "OllamaModel",
    optional=("model_info", "expires_at", "size_vram"),
    name=String(),
    model=String(),
    details=Dict(),
    capabilities=List(String()),
    context_length=Integer(),
    modified_at=String(),
    size=Integer(),
    digest=String(),
    model_info=Dict(),
    expires_at=String(),
    size_vram=Integer(),
)
OllamaModels = _reply("OllamaModels", models=List(Nested(OllamaModel)))
OllamaStatus = _reply("OllamaStatus", status=String())
OllamaError = _reply("OllamaError", error=String())

InputTokens = _reply("InputTokens", object=String(), input_tokens=Integer())
FrameIds = _reply("FrameIds", ids=List(String()), views_encoded=Integer(), views_cached=Integer())
_PreviewFrame = _reply("PreviewFrame", time=Float(allow_none=True), jpeg=String())
Preview = _reply(
    "Preview", frames=List(Nested(_PreviewFrame)), duration=Float(allow_none=True), warnings=List(String())
)
Cancelled = _reply("Cancelled", cancelled=Boolean(), message=String())

Model = _reply(
    "Model",
    id=String(),
    object=String(),
    created=Integer(),
    owned_by=String(),
    description=String(),
    context_length=Integer(),
    max_model_len=Integer(),
    capabilities=List(String()),
    architecture=Dict(values=List(String())),
    supported_parameters=List(String()),
)
Models = _reply("Models", object=String(), data=List(Nested(Model)))
Props = _reply(
    "Props",
    model_alias=String(),
    default_generation_settings=_integers("GenerationSettings", "n_ctx"),
    modalities=Dict(values=Boolean()),
    chat_template_caps=Dict(values=Boolean()),
    build_info=String(),
)
Version = _reply("Version", version=String())
NpuStatus = _reply(
    "NpuStatus",
    npu_available=Boolean(),
    active_requests=Integer(),
    on_npu=Boolean(),
    message=String(),
    placement=Dict(),
)
Health = _reply(
    "Health",
    status=String(metadata={"enum": ["ok", "loading", "unavailable"]}),
    version=String(),
    started=Integer(),
    model=String(allow_none=True),
    progress=Nested(_reply("Preparation", task=String(), done=Integer(), total=Integer()), allow_none=True),
    requests=_integers("Requests", "running", "waiting"),
    limits=_integers("Limits", "max_raw_frames", "max_raw_bytes", "max_body_bytes", "ctx_len", "q_len"),
    models=Dict(),
)

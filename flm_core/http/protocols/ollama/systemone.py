"""`POST /v1/systemone`: decisions, as Ollama defines them."""

from typing import Any, ClassVar

from flask import Blueprint, Response, jsonify
from marshmallow import ValidationError, validates_schema

from flm_core.decisions import MAX_LABEL, MAX_OPTIONS, MAX_QUESTIONS, Decision, Option, Verdict
from flm_core.http import fields, replies
from flm_core.http.fields import Refusals, Schema
from flm_core.http.openapi import documented
from flm_core.http.streams import Json

from .. import asking
from ..content import as_text
from ..draft import Body, Draft, Turn
from ..generation import Named
from ..processor import ProcessorFields
from .parse import images_field, shown_and_said

blueprint = Blueprint("systemone", __name__)

_CRITERIA = {
    "noul": "an object that describes 'true' or 'false'",
    "choice": f"an object from 2 to {MAX_OPTIONS} options, of up to {MAX_LABEL} characters, to descriptions",
    "score": f"a list of 2 to {MAX_OPTIONS} levels of up to {MAX_LABEL} characters",
}


class SystemOneQuestion(Schema):
    type = fields.one_of(*_CRITERIA, required=True)
    instructions = fields.document(required=True)
    criteria = fields.document(load_default=dict)

    @validates_schema
    def _criteria_fit(self, data: dict[str, Any], **_: Any) -> None:
        kind, criteria = data["type"], data["criteria"]
        fits = isinstance(criteria, list if kind == "score" else dict)
        fits = fits and all(isinstance(label, str) and len(label) <= MAX_LABEL for label in criteria)
        fits = fits and (kind == "score" or all(isinstance(each, str | None) for each in criteria.values()))
        if not (
            fits
            and ({*criteria} <= {"true", "false"} if kind == "noul" else 2 <= len(criteria) <= MAX_OPTIONS)
        ):
            raise ValidationError(_CRITERIA[kind], "criteria")


class SystemOneRequest(Named, ProcessorFields):
    state = fields.document(load_default="")
    images = images_field()
    questions = fields.object_of(fields.nested(SystemOneQuestion), 1, MAX_QUESTIONS, required=True)

    refused: ClassVar[Refusals] = {"videos": ("only /v1/decisions takes them",)}


_schema = SystemOneRequest()


@blueprint.post("/v1/systemone")
@documented(replies.SystemOneReply, body=SystemOneRequest)
def systemone() -> Response:
    """Give the model's probabilities for named questions about one state."""
    body = asking.read(_schema)
    questions = [(f"questions.{name[:100]}", question) for name, question in body["questions"].items()]
    state = Turn("state", "user", shown_and_said(body.pop("images"), "images", as_text(body["state"])))
    draft = Draft(
        model=body.get("model"),
        turns=[state],
        request_id=body.get("request_id"),
        mm_processor_kwargs=body["mm_processor_kwargs"],
        names={"messages": "state"},
    )
    decided = asking.decide(
        draft,
        [_decision(question, origin) for origin, question in questions],
        [Turn(origin, "user", [as_text(question["instructions"])]) for origin, question in questions],
    )
    answers = map(_answer, body["questions"].values(), decided.verdicts)
    usage = {"input_tokens": decided.usage.prompt.total, "output_tokens": 0}
    return jsonify(
        model=decided.model.name, answers=dict(zip(body["questions"], answers, strict=True)), usage=usage
    )


def _decision(question: Body, origin: str) -> Decision:
    criteria = question["criteria"]
    if question["type"] == "noul":
        options = Option("yes", criteria.get("true") or ""), Option("no", criteria.get("false") or "")
        return Decision("predicate", options, origin)
    if question["type"] == "score":
        return Decision("score", list(map(Option, criteria)), origin)
    return Decision("choice", [Option(label, about or "") for label, about in criteria.items()], origin)


def _answer(question: Body, verdict: Verdict) -> Json:
    kind, labels = question["type"], list(question["criteria"])
    if kind == "noul":
        return {"type": kind, "noul": verdict.probabilities[0]}
    if kind == "choice":
        keys, answer = labels, {"choice": labels[verdict.likeliest]}
    else:
        keys = list(map(str, range(len(labels))))
        answer = {"score": verdict.expected_level, "legend": dict(zip(keys, labels, strict=True))}
    probabilities = dict(zip(keys, verdict.probabilities, strict=True))
    return {"type": kind, **answer, "probabilities": probabilities, "confidence": verdict.confidence}

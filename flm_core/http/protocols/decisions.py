"""`POST /v1/decisions`, as OpenAI defines it."""

from typing import Any, ClassVar

from flask import Blueprint, Response, jsonify
from marshmallow import ValidationError, validates_schema

from flm_core.decisions import MAX_LABEL, MAX_OPTIONS, MAX_QUESTIONS, YES_OR_NO, Decision, Option, Verdict
from flm_core.http import fields, replies
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Refusals, Schema
from flm_core.http.openapi import documented
from flm_core.http.streams import Json

from . import asking
from .content import CONTENT_JSON, content_field, parts_of
from .draft import Body, Draft, Turn
from .generation import Named
from .items import INPUT_JSON, input_field, turns_of
from .processor import ProcessorFields
from .rendering import token_usage

blueprint = Blueprint("decisions", __name__)

_OPTIONS = {"choice": "choices", "score": "levels"}


class ChoiceSchema(Schema):
    value = fields.Either(fields.text(MAX_LABEL), fields.boolean(), required=True)
    description = fields.text(load_default="")


class LevelSchema(Schema):
    label = fields.text(MAX_LABEL, required=True)
    description = fields.text(load_default="")


class QuestionSchema(Schema):
    type = fields.one_of("predicate", "choice", "score", required=True)
    name = fields.text(256)
    instructions = content_field(required=True)
    choices = fields.list_of(fields.nested(ChoiceSchema), 2, MAX_OPTIONS)
    levels = fields.list_of(fields.nested(LevelSchema), 2, MAX_OPTIONS)

    @validates_schema
    def _has_its_options(self, data: dict[str, Any], **_: Any) -> None:
        for kind, field in _OPTIONS.items():
            if (field in data) != (kind == data["type"]):
                wrong = f"nothing, since type is not {kind!r}"
                raise ValidationError(
                    wrong if field in data else f"a list of 2 to {MAX_OPTIONS} items", field
                )


class DecisionRequest(Named, ProcessorFields):
    input = input_field(0)
    questions = fields.list_of(fields.nested(QuestionSchema), 1, MAX_QUESTIONS, required=True)

    refused: ClassVar[Refusals] = {
        **ProcessorFields.refused,
        "instructions": ("they belong in a question, or a system message",),
    }


_schema = DecisionRequest()
_QUESTION = json_object(QuestionSchema, instructions=CONTENT_JSON)
_JSON = json_object(DecisionRequest, input=INPUT_JSON, questions=list[_QUESTION])  # type: ignore[valid-type]


@blueprint.post("/v1/decisions")
@documented(replies.Decisions, body=DecisionRequest)
def decisions() -> Response:
    """Give the model's probabilities for predicates, choices and scores about one input."""
    body = asking.read(_schema, _JSON)
    questions = {f"questions[{index}]": question for index, question in enumerate(body["questions"])}
    draft = Draft(
        model=body.get("model"),
        turns=turns_of(body.pop("input")),
        request_id=body.get("request_id"),
        mm_processor_kwargs=body["mm_processor_kwargs"],
        names={"messages": "input"},
    )
    decided = asking.decide(
        draft,
        [Decision(question["type"], _options(question), origin) for origin, question in questions.items()],
        [_instructions(question, f"{origin}.instructions") for origin, question in questions.items()],
    )
    answers = list(map(_answer, questions.values(), decided.verdicts))
    return jsonify(
        model=decided.model.name, answers=answers, usage=token_usage(decided.usage), **decided.extras
    )


def _instructions(question: Json, origin: str) -> Turn:
    return Turn(origin, "user", parts_of(question.pop("instructions"), origin))


def _options(question: Body) -> list[Option]:
    if question["type"] == "predicate":
        return list(YES_OR_NO)
    if question["type"] == "score":
        return [Option(**level) for level in question["levels"]]
    words = {True: "yes", False: "no"}
    return [
        Option(words.get(each["value"], each["value"]), each["description"]) for each in question["choices"]
    ]


def _answer(question: Body, verdict: Verdict) -> Json:
    answer = {"type": question["type"], "name": question.get("name")}
    if question["type"] == "predicate":
        return answer | {"probability": verdict.probabilities[0]}
    if question["type"] == "choice":
        rows = [{"value": choice["value"]} for choice in question["choices"]]
        answer["choice"] = rows[verdict.likeliest]["value"]
    else:
        rows = [{"value": value, "label": level["label"]} for value, level in enumerate(question["levels"])]
        answer["score"] = verdict.expected_level
    rows = [row | {"probability": chance} for row, chance in zip(rows, verdict.probabilities, strict=True)]
    return answer | {"probabilities": rows, "confidence": verdict.confidence}

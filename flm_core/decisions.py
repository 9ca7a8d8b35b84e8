"""Decisions: questions with set answers, put into words for a model, and its scores as probabilities."""

import math
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from flm_plugins.base import Message, Picture, Question, RequestError, Video

from .scheduling.stream import Scored

MAX_QUESTIONS = 400
MAX_OPTIONS = 255
MAX_LABEL = 1024
"""Characters in an option."""
MAX_WITH_PICTURES = 16
"""Questions that show pictures of their own. Each has the input planned and read again."""

_LONGEST_NAME = 3
"""In words."""
_ASKS = re.compile(r"(is|are|was|were|do|does|did|has|have|can|could|will|would|should)\s", re.IGNORECASE)


@dataclass(frozen=True)
class Option:
    label: str
    description: str = ""

    @property
    def word(self) -> str:
        """What the model is shown and scored on, however the label was typed."""
        return " ".join(unicodedata.normalize("NFC", self.label).lower().split())

    @property
    def spellings(self) -> list[str]:
        as_a_name = string.capwords(self.word) if self.word.count(" ") < _LONGEST_NAME else self.word
        return sorted({self.word, self.word[:1].upper() + self.word[1:], as_a_name})


YES_OR_NO = Option("yes"), Option("no")


@dataclass(frozen=True)
class Decision:
    kind: Literal["predicate", "choice", "score"]
    options: Sequence[Option]
    """A predicate's are yes and no. A score's go from the lowest up."""
    origin: str

    def __post_init__(self) -> None:
        seen: set[str] = set()
        for option in self.options:
            if not option.word or option.word in seen:
                found = f"two that read {option.word[:100]!r}" if option.word else "a blank one"
                expected = "options that differ by more than letter case and spaces"
                raise RequestError(f"{self.origin}: expected {expected}, found {found}.", self.origin)
            seen.add(option.word)

    def question(self, instructions: str) -> Question:
        # Options are sorted, since a model favours some places in a list.
        shown = self.options if self.kind == "score" else sorted(self.options, key=lambda option: option.word)
        yes_or_no = {option.word for option in shown} == {"yes", "no"}
        if yes_or_no and not instructions and not any(option.description for option in shown):
            raise RequestError(
                f"{self.origin}: expected instructions, with text after any picture.", self.origin
            )
        lines = [f"{option.word}: {option.description.strip()}" for option in shown if option.description]
        # Of the wordings tried on both SmolVLMs, these were right most surely: see benchmarks/accuracy.py.
        if not yes_or_no:
            named = f"Possible answers: {', '.join(option.word for option in shown)}."
            lines += [named, instructions, "Answer with a single word or phrase."]
        elif asked := _as_question(instructions):
            lines += [asked, "Answer with a single word, yes or no."]
        else:
            stop = "." * instructions[-1:].isalnum()
            lines += [f"Is this true? {instructions}{stop} Answer yes or no."]
        answers = tuple(spelling for option in self.options for spelling in option.spellings)
        return Question("\n".join(filter(None, lines)), answers)

    def verdict(self, logprobs: Sequence[float]) -> "Verdict":
        if not all(logprob < math.inf for logprob in logprobs) or (peak := max(logprobs)) == -math.inf:
            raise FloatingPointError("the model's scores are not finite")
        weights = (math.exp(logprob - peak) for logprob in logprobs)
        sums = [math.fsum(next(weights) for _ in option.spellings) for option in self.options]
        return Verdict([each / math.fsum(sums) for each in sums])


@dataclass(frozen=True)
class Verdict:
    probabilities: list[float]
    """Of each option, given that the answer is one of them."""

    @property
    def likeliest(self) -> int:
        return self.probabilities.index(max(self.probabilities))

    @property
    def expected_level(self) -> float:
        return math.fsum(level * chance for level, chance in enumerate(self.probabilities))

    @property
    def confidence(self) -> float:
        """Ollama's measure: 0 if all options are equally likely, and 1 if one is certain."""
        entropy = -math.fsum(chance * math.log(chance) for chance in self.probabilities if chance)
        return max(0.0, 1 - entropy / math.log(len(self.probabilities)))


class Ballot:
    """The decisions of one request, in groups that each share a conversation."""

    def __init__(
        self, messages: Sequence[Message], decisions: Sequence[Decision], instructions: Sequence[Message]
    ) -> None:
        """A decision whose instructions show pictures is a group of its own. The others are one."""
        self._decisions = decisions
        members: dict[int | None, list[int]] = {}
        for index, own in enumerate(instructions):
            members.setdefault(index if own.pictures else None, []).append(index)
        if len(members.keys() - {None}) > MAX_WITH_PICTURES:
            raise RequestError(
                f"questions: at most {MAX_WITH_PICTURES} may show pictures of their own.", "questions"
            )
        self._members = list(members.values())
        self.groups: list[tuple[list[Message], list[Question]]] = []
        for indices in self._members:
            shown = _split(instructions[indices[0]])[0]
            questions = [decisions[index].question(_split(instructions[index])[1]) for index in indices]
            self.groups.append((_ending_with(shown, messages), questions))

    def verdicts(self, scored: Iterable[Scored]) -> list[Verdict]:
        found = {self._members[each.choice][each.scores.question]: each.scores.logprobs for each in scored}
        return [decision.verdict(found[index]) for index, decision in enumerate(self._decisions)]


def _as_question(text: str) -> str | None:
    """None for a statement. People often leave the question mark out."""
    if re.search("[?\uff1f\u061f]", text):
        return text
    return f"{text}?" if _ASKS.match(text) else None


def _split(instructions: Message) -> tuple[Sequence[str | Picture | Video], str]:
    """The parts up to the last picture, and the text after it."""
    parts = instructions.parts
    cut = max((index + 1 for index, part in enumerate(parts) if not isinstance(part, str)), default=0)
    return parts[:cut], replace(instructions, parts=parts[cut:]).text.strip()


def _ending_with(more: Sequence[str | Picture | Video], messages: Sequence[Message]) -> list[Message]:
    """The conversation, ending in a user's message to which a question can be added on a new line."""
    *earlier, last = (
        messages if messages and messages[-1].role == "user" else (*messages, Message("user", ()))
    )
    parts = [part for part in (*last.parts, *more) if part != ""]
    if parts and isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip() + "\n"
    return [*earlier, replace(last, parts=tuple(parts))]

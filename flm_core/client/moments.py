"""From a question's probability over time to the moments in which its answer is yes."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

F = TypeVar("F")


@dataclass(frozen=True)
class Rule:
    threshold: float = 0.6
    """A moment starts at this probability."""
    hysteresis: float = 0.2
    """It goes on until the probability is this much lower."""
    min_duration: float = 0.5
    """Seconds for which the answer must stay yes, so that one odd frame is no moment."""
    min_gap: float = 2.0
    """Seconds for which it must stay no, so that one odd frame splits none."""


@dataclass
class Moment(Generic[F]):
    start: float
    probability: float
    """The highest."""
    frame: F
    """The one that had it."""
    end: float | None = None
    """Of the first sample that said no, if none has said yes since."""


class Trigger(Generic[F]):
    """Follows one question about one source."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._moment: Moment[F] | None = None
        self._started = False

    @property
    def unsure(self) -> bool:
        """Whether the answer has turned yes, and not yet stayed so for long enough."""
        return self._moment is not None and not self._started

    def update(
        self, at: float, probability: float, frame: F
    ) -> tuple[Literal["start", "end"], Moment[F]] | None:
        """Take the next sample. Returns a moment once it is sure to have started, and again to have ended."""
        rule = self._rule
        # However low the threshold, some probability must be able to end a moment.
        lower = max(rule.threshold - rule.hysteresis, rule.threshold / 4)
        if probability >= (lower if self._started else rule.threshold):
            moment = self._moment = self._moment or Moment(at, probability, frame)
            moment.end = None
            if probability > moment.probability:
                moment.probability, moment.frame = probability, frame
            # A camera's clock is never quite even.
            if not self._started and at - moment.start >= 0.9 * rule.min_duration:
                self._started = True
                return "start", moment
        elif self._started and self._moment:
            self._moment.end = at if self._moment.end is None else self._moment.end
            if at - self._moment.end >= 0.9 * rule.min_gap and (ended := self.finish(at)):
                return "end", ended
        else:
            self._moment = None
        return None

    def finish(self, at: float) -> Moment[F] | None:
        """The source has ended or gone away, and so does a moment that has started."""
        moment, self._moment, self._started = self._moment if self._started else None, None, False
        if moment and moment.end is None:
            moment.end = at
        return moment

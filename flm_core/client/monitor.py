"""Watching cameras for the answers to yes-or-no questions.

Each camera has a thread that only decodes. One loop skips what is still, and asks about the rest in turn.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import pybase64

from .api import Client, ServerAway, ServerError
from .content import SingleFrames, jpeg, predicates, text_part, user
from .moments import Moment, Rule, Trigger
from .sources import Feed, Frame, away_seconds
from .stillness import Gate, Savings, Urgency

Alert = dict[str, Any]
"""An event, as it is printed and delivered."""

_START_SECONDS = 10
"""For a camera's first frame."""
_DESCRIBE = "Describe this picture in one sentence."


@dataclass(frozen=True)
class Camera:
    name: str
    feed: Feed
    questions: Sequence[str]
    rule: Rule
    with_frame: bool = False
    describe: bool = False


class _Watched:
    """One camera's state. Its thread writes the first three, under the monitor's lock."""

    def __init__(self, camera: Camera, raw: bool) -> None:
        self.newest: Frame | None = None
        self.arrivals = 0
        self.ended: Exception | bool = False

        self.camera, self.parts, self.gate = camera, SingleFrames(raw=raw), Gate()
        self.triggers: list[Trigger[None]] = [Trigger(camera.rule) for _ in camera.questions]
        self.probabilities: list[float] = []
        self.waiting: Frame | None = None
        """To be asked about."""
        self.urgency = Urgency.STILL
        self.was_still = False
        self.stirred: Frame | None = None
        """The first frame of a change that followed stillness, until that change has been asked about."""
        self.calm: Gate | None = None
        """As the gate was before that change, until the first frame after its answer."""
        self.last: Frame | None = None
        self.served = time.monotonic()
        self.away = False

    @property
    def unsure(self) -> bool:
        return any(trigger.unsure for trigger in self.triggers)

    @property
    def rank(self) -> tuple[bool, int, float]:
        """The least goes next. A yes is followed up at once, or a short visit would be over first."""
        return not self.unsure, -self.urgency, self.served

    @property
    def can_take(self) -> bool:
        """A recording waits for its turn."""
        return self.newest is not None and (self.camera.feed.live or not self.waiting)


class Monitor:
    def __init__(self, cameras: Sequence[Camera], client: Client) -> None:
        self.savings = Savings()
        self.failures: list[click.ClickException] = []
        self._client = client
        self._watched = [_Watched(camera, client.takes_raw) for camera in cameras]
        self._changed = threading.Condition()
        self._trouble = ""
        """With the server, as last reported."""

    def alerts(self) -> Iterator[Alert]:
        """Until every source has ended."""
        for watched in self._watched:
            threading.Thread(target=self._read, args=(watched,), name="source", daemon=True).start()
        while self._watched:
            for watched, frame in self._take_frames():
                yield from self._look(watched, frame) if frame else self._check_presence(watched)
            if due := [watched for watched in self._watched if watched.waiting]:
                yield from self._ask(min(due, key=lambda watched: watched.rank))
            for watched in [
                each for each in self._watched if each.ended and not (each.newest or each.waiting)
            ]:
                yield from self._end(watched)

    def _read(self, watched: _Watched) -> None:
        try:
            for frame in watched.camera.feed.frames():
                with self._changed:
                    self._changed.wait_for(lambda: watched.camera.feed.live or watched.newest is None)
                    watched.newest, watched.arrivals = frame, watched.arrivals + 1
                    self._changed.notify_all()
        except Exception as error:
            watched.ended = error
        with self._changed:
            watched.ended = watched.ended or True
            self._changed.notify_all()

    def _take_frames(self) -> list[tuple[_Watched, Frame | None]]:
        with self._changed:
            self._changed.wait_for(
                lambda: any(w.can_take or w.waiting or w.ended for w in self._watched), 0.5
            )
            taken = [(watched, watched.newest if watched.can_take else None) for watched in self._watched]
            for watched, frame in taken:
                if frame:
                    self.savings.dropped += watched.arrivals - 1
                    watched.newest, watched.arrivals = None, 0
            self._changed.notify_all()
        return taken

    def _look(self, watched: _Watched, frame: Frame) -> Iterator[Alert]:
        watched.last = frame
        if watched.away:
            watched.away = False
            yield _alert("online", watched, frame)
        calm, watched.calm = watched.calm, None
        if calm and watched.unsure and calm.urgency([frame]) is Urgency.CHANGED:
            # What stirred a still scene is still there. A second answer would double the alert's delay.
            yield from self._judge(watched, frame)
        urgency = watched.gate.urgency([frame])
        if watched.waiting:
            self.savings.dropped += 1
        changed = urgency is Urgency.CHANGED
        if changed and watched.was_still and not watched.stirred:
            watched.stirred = frame
        watched.was_still = not changed
        if watched.waiting and urgency < watched.urgency:
            return  # Something came and went, and is still to be asked about.
        if urgency:
            watched.waiting, watched.urgency = frame, urgency
        else:
            self.savings.still += 1
            yield from self._judge(watched, frame)

    def _check_presence(self, watched: _Watched) -> Iterator[Alert]:
        feed, last = watched.camera.feed, watched.last
        deadline = last.received + away_seconds(feed.fps or 1) if last else watched.served + _START_SECONDS
        if (
            feed.live
            and time.monotonic() > deadline
            and not (watched.away or watched.newest or watched.waiting or watched.ended)
        ):
            watched.away, watched.gate = True, Gate()
            yield from self._finish_moments(watched)
            yield _alert("offline", watched, last)

    def _ask(self, watched: _Watched) -> Iterator[Alert]:
        camera, frame, stirred = watched.camera, watched.waiting, watched.stirred
        assert frame
        watched.waiting, watched.stirred, watched.served = None, None, time.monotonic()
        try:
            answers = self._client.decide(watched.parts.of(frame.pixels), predicates(camera.questions))
        except ServerError as error:
            if not camera.feed.live or not (isinstance(error, ServerAway) or self.savings.asked):
                raise
            if self._trouble != error.message:
                click.echo(f"No alerts for now. {error.message}", err=True)
            self._trouble = error.message
            self.savings.dropped += 1
            time.sleep(0.5)
            return
        if self._trouble:
            self._trouble = ""
            click.echo("The server answers again.", err=True)
        self.savings.asked += 1
        watched.calm = copy(watched.gate) if stirred and camera.feed.live else None
        watched.gate.note_asked([frame])
        watched.probabilities = [answer["probability"] for answer in answers]
        if stirred and stirred is not frame:
            # The frames that could have confirmed a yes were dropped, so the answer stands for them too.
            yield from self._judge(watched, stirred)
        yield from self._judge(watched, frame)

    def _judge(self, watched: _Watched, frame: Frame) -> Iterator[Alert]:
        followed = zip(watched.camera.questions, watched.triggers, watched.probabilities, strict=True)
        for question, trigger, probability in followed:
            if turn := trigger.update(frame.position, probability, None):
                kind, moment = turn
                extras = self._extras(watched, frame) if kind == "start" else {}
                yield _alert(kind, watched, frame) | _about(question, moment) | extras

    def _extras(self, watched: _Watched, frame: Frame) -> Alert:
        extras: Alert = {}
        if watched.camera.describe:
            try:
                asked = [user(watched.parts.of(frame.pixels), text_part(_DESCRIBE))]
                extras["description"] = self._client.ask(asked, max_tokens=48, temperature=0).text.strip()
            except ServerError as error:
                watched.camera.feed.warn(f"An event has no description. {error.message}")
        if watched.camera.with_frame:
            extras["frame"] = pybase64.b64encode_as_string(jpeg(frame.pixels))
        return extras

    def _finish_moments(self, watched: _Watched) -> Iterator[Alert]:
        for question, trigger in zip(watched.camera.questions, watched.triggers, strict=True):
            if watched.last and (moment := trigger.finish(watched.last.position)):
                yield _alert("end", watched, watched.last) | _about(question, moment)

    def _end(self, watched: _Watched) -> Iterator[Alert]:
        self._watched.remove(watched)
        yield from self._finish_moments(watched)
        if isinstance(error := watched.ended, click.ClickException):
            self.failures.append(error)
            watched.camera.feed.warn(error.message)
            if watched.last or self._watched:
                yield _alert("offline", watched, watched.last)
        elif isinstance(error, Exception):
            raise error


def _alert(kind: str, watched: _Watched, frame: Frame | None) -> Alert:
    age = timedelta(seconds=time.monotonic() - frame.arrived if frame else 0)
    return {
        "event": kind,
        "source": watched.camera.name,
        "time": (datetime.now(UTC) - age).astimezone().isoformat(timespec="milliseconds"),
        "position": round(frame.position, 2) if frame else 0.0,
    }


def _about(question: str, moment: Moment[None]) -> Alert:
    ended = {} if moment.end is None else {"end": round(moment.end, 2)}
    return {
        "question": question,
        "probability": round(moment.probability, 4),
        "start": round(moment.start, 2),
        **ended,
    }

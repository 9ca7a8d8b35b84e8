"""Going through recordings and pictures: several requests are under way, and their answers come in order."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from flm_plugins.base import Report, RequestError

from ..terminal import one_line
from .api import Client, ServerAway, ServerError, parsed_answer
from .content import (
    Part,
    SingleFrames,
    jpeg,
    png_part,
    predicates,
    schema_format,
    text_part,
    user,
    video_part,
)
from .files import read_picture
from .journal import Journal
from .moments import Moment, Rule, Trigger
from .sources import Feed, Frame
from .stillness import Gate, Savings
from .zone import Zone

CHAPTER = "Describe this in one sentence."

_NOT_MEDIA = {
    ".csv",
    ".db",
    ".html",
    ".ini",
    ".json",
    ".log",
    ".md",
    ".pdf",
    ".srt",
    ".txt",
    ".vtt",
    ".xml",
    ".xmp",
}
_ABOUT_THE_PICTURE = re.compile(r"\w+\[0\]\.content\[0\]: (.*)")
_CHAPTERS_AT_ONCE = 24
_RETRIES = 3
"""A load balancer takes a few seconds to notice that a replica has gone."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """What to ask. With `when`, about single frames; otherwise about each stretch of `every` seconds."""

    when: Sequence[str]
    rule: Rule
    question: str
    choices: Sequence[str]
    schema: dict[str, Any] | None
    summary: bool
    max_tokens: int
    fps: float
    every: float
    zone: Zone
    thumbnails: bool


@dataclass
class Row:
    source: str
    start: float
    end: float
    question: str
    probability: float | None = None
    answer: Any = None
    thumbnail: bytes | None = None
    is_summary: bool = False


@dataclass
class Findings:
    """Of one file."""

    source: str
    duration: float = 0.0
    """0 for a picture."""
    rows: list[Row] = field(default_factory=list)
    curves: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """For each question of `when`: the times at which it was asked, and the probabilities."""
    problem: str | None = None


@dataclass(frozen=True)
class _Sample:
    """One frame or stretch. A still one has neither an `answer` nor a `frame`."""

    findings: Findings
    start: float
    end: float
    answer: "Future[Any] | None" = None
    frame: Frame | None = None


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """Folders are searched in order of name, past hidden files and documents."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        failures: list[OSError] = []
        for folder, inner, names in os.walk(path, onerror=failures.append):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            found = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            yield from (file for file in found if file.suffix.lower() not in _NOT_MEDIA)
        yield from (Path(failure.filename) for failure in failures)  # To be named among the bad files.


class Scanner:
    def __init__(self, search: Search, client: Client, journal: Journal, pool: Executor, jobs: int) -> None:
        self.savings = Savings()
        self.findings: list[Findings] = []
        self._search, self._client, self._journal, self._pool, self._jobs = (
            search,
            client,
            journal,
            pool,
            jobs,
        )

    def rows(self, files: Sequence[Path], report: Report) -> Iterator[Row]:
        """Each as soon as it is known. They are also kept in `findings`."""

        def progress(done: int, share: float) -> None:
            report("Scanning", round(1000 * (done + share)), 1000 * len(files))

        samples = self._answered(sample for file in files for sample in self._samples(file))
        for done, (_, group) in enumerate(groupby(samples, lambda sample: id(sample.findings))):
            opening = next(group)
            findings = opening.findings
            self.findings.append(findings)
            own = self._standing(group, partial(progress, done))
            for row in (self._moments if self._search.when else self._stretches)(findings, own):
                findings.rows.append(row)
                yield row
            if findings.problem:
                _warn(findings, findings.problem)
            for question, curve in findings.curves.items():
                if all(row.question != question for row in findings.rows):
                    highest = max(probability for _, probability in curve)
                    _warn(findings, f"no moment for {question!r}; its highest probability was {highest:.2f}.")

    def _samples(self, file: Path) -> Iterator[_Sample]:
        """The first only announces the file, so that one that cannot be read has its turn too."""
        search, findings = self._search, Findings(click.format_filename(file))
        yield _Sample(findings, 0, 0)
        try:
            if (pixels := read_picture(file, search.zone)) is not None:
                yield self._asked(findings, 0, 0, Frame(pixels, 0), png_part(pixels))
            else:
                feed = Feed(str(file), search.fps, zone=search.zone, warn=partial(_warn, findings))
                findings.duration, frames = feed.recording()
                yield from self._video_samples(findings, frames)
        except (OSError, RequestError) as error:
            findings.problem = f"cannot be read: {error.strerror if isinstance(error, OSError) else error}"

    def _video_samples(self, findings: Findings, frames: Iterator[Frame]) -> Iterator[_Sample]:
        search, gate, single = self._search, Gate(), SingleFrames(raw=self._client.takes_raw)
        for start, group in groupby(
            frames,
            lambda frame: (
                frame.position
                if search.when
                else math.floor(frame.position / search.every + 1e-6) * search.every
            ),
        ):
            seen, end = (
                list(group),
                min(findings.duration, start + (1 / search.fps if search.when else search.every)),
            )
            if not gate.urgency(seen):
                self.savings.still += 1
                yield _Sample(findings, start, end)
                continue
            gate.note_asked(seen)
            if search.when:
                part = single.of(seen[0].pixels)
            else:
                times = [max(0.0, round(frame.position - start, 3)) for frame in seen]
                part = video_part(
                    [frame.pixels for frame in seen], times, search.every, raw=self._client.takes_raw
                )
            yield self._asked(findings, start, end, seen[len(seen) // 2], part)

    def _asked(self, findings: Findings, start: float, end: float, frame: Frame, part: Part) -> _Sample:
        search = self._search
        self.savings.asked += 1
        if search.when:
            answer = self._pool.submit(self._decide, part, predicates(search.when))
        elif search.choices:
            choices = [{"value": value} for value in search.choices]
            answer = self._pool.submit(
                self._decide, part, [{"type": "choice", "instructions": search.question, "choices": choices}]
            )
        else:
            answer = self._pool.submit(self._say, [part, text_part(search.question)])
        return _Sample(findings, start, end, answer, frame)

    def _decide(self, part: Part, questions: list[Part]) -> Any:
        return self._once([part, questions], lambda: self._client.decide(part, questions))

    def _say(self, parts: list[Part]) -> Any:
        fields = {
            "max_tokens": self._search.max_tokens,
            "temperature": 0,
            **schema_format(self._search.schema),
        }
        return self._once([parts, fields], lambda: self._client.ask([user(*parts)], **fields).text.strip())

    def _once(self, request: object, ask: Callable[[], Any]) -> Any:
        for attempt in range(_RETRIES):
            try:
                return self._journal.answer([self._client.model["id"], request], ask)
            except ServerAway:
                time.sleep(2**attempt)
        return self._journal.answer([self._client.model["id"], request], ask)

    def _answered(self, samples: Iterable[_Sample]) -> Iterator[_Sample]:
        """Reads ahead by one more request than there are jobs, so that none is ever idle."""
        ahead: deque[_Sample] = deque()
        asked = 0
        for sample in samples:
            ahead.append(sample)
            asked += sample.answer is not None
            while ahead and (asked > self._jobs or not (first := ahead[0].answer) or first.done()):
                asked -= ahead[0].answer is not None
                yield ahead.popleft()
        yield from ahead

    def _standing(
        self, samples: Iterable[_Sample], report: Callable[[float], None]
    ) -> Iterator[tuple[_Sample, Any, Frame]]:
        """Each sample, with the answer that stands for it and the frame that got that answer."""
        for sample in samples:
            if sample.answer and sample.frame:
                try:
                    standing = sample.answer.result(), sample.frame
                except ServerError as error:
                    if not (reason := _ABOUT_THE_PICTURE.match(error.message)):
                        raise
                    sample.findings.problem = f"is refused by the model: {reason[1]}"
                    return
            report(sample.end / sample.findings.duration if sample.findings.duration else 1)
            yield sample, *standing

    def _moments(self, findings: Findings, samples: Iterable[tuple[_Sample, Any, Frame]]) -> Iterator[Row]:
        search, end = self._search, 0.0
        triggers: dict[str, Trigger[Frame]] = {question: Trigger(search.rule) for question in search.when}

        def row(question: str, moment: Moment[Frame]) -> Row:
            return Row(
                findings.source,
                moment.start,
                moment.end or 0,
                question,
                moment.probability,
                thumbnail=self._thumbnail(moment.frame),
            )

        for sample, answers, frame in samples:
            end = sample.end
            for question, answer in zip(search.when, answers, strict=True):
                probability = answer["probability"]
                if not findings.duration:  # A picture has no time in which to confirm it.
                    yield from [row(question, Moment(0, probability, frame))] * (
                        probability >= search.rule.threshold
                    )
                    continue
                if sample.answer:
                    findings.curves.setdefault(question, []).append((sample.start, probability))
                if (turn := triggers[question].update(sample.start, probability, frame)) and turn[0] == "end":
                    yield row(question, turn[1])
        yield from (
            row(question, moment) for question, each in triggers.items() if (moment := each.finish(end))
        )

    def _stretches(self, findings: Findings, samples: Iterable[tuple[_Sample, Any, Frame]]) -> Iterator[Row]:
        rows = (self._stretch(*each) for each in samples)
        if not self._search.summary:
            yield from rows
            return
        texts = []
        for text, alike in groupby(rows, lambda row: row.answer):
            chapter, *rest = alike
            chapter.end = max(row.end for row in (chapter, *rest))
            texts.append(text)
            yield chapter
        if texts and findings.duration:
            yield Row(
                findings.source,
                0,
                findings.duration,
                "Summary",
                answer=self._summarise(texts),
                is_summary=True,
            )

    def _stretch(self, sample: _Sample, answer: Any, frame: Frame) -> Row:
        search, thumbnail = self._search, self._thumbnail(frame) if sample.answer else None
        row = Row(sample.findings.source, sample.start, sample.end, search.question, None, answer, thumbnail)
        if search.choices:
            row.answer, row.probability = (
                answer[0]["choice"],
                max(each["probability"] for each in answer[0]["probabilities"]),
            )
        elif search.schema is not None:
            row.answer = parsed_answer(answer, partial(_warn, sample.findings))
        return row

    def _summarise(self, texts: list[str]) -> str:
        """The model is shown no times, so it can repeat none wrongly. Many chapters go in rounds."""
        while len(texts) > 1:
            groups = (
                texts[start : start + _CHAPTERS_AT_ONCE] for start in range(0, len(texts), _CHAPTERS_AT_ONCE)
            )
            prompts = (
                "\n".join(
                    ["These are the scenes of a video, in order.", *group, "Summarise the video briefly."]
                )
                for group in groups
            )
            texts = list(self._pool.map(lambda prompt: self._say([text_part(prompt)]), prompts))
        return texts[0]

    def _thumbnail(self, frame: Frame) -> bytes | None:
        return jpeg(frame.pixels, longest=320) if self._search.thumbnails else None


def _warn(findings: Findings, message: str) -> None:
    click.echo(one_line(f"{findings.source}: {message}"), err=True)

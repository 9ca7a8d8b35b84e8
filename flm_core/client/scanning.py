"""Going through recordings and pictures: several requests are under way, and their answers come in order."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from flm_plugins.base import Report, RequestError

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
from .findings import Answered, Findings, Row
from .journal import Journal
from .moments import Rule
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
_SUMMARISE = "These are the scenes of a video, in order.\n{}\nSummarise the video briefly."
_CHAPTERS_AT_ONCE = 24
_RETRIES = 3
"""A load balancer takes a few seconds to notice that a replica has gone."""


@dataclass(frozen=True, kw_only=True)
class Query:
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
    def __init__(self, query: Query, client: Client, journal: Journal, pool: Executor, jobs: int) -> None:
        self.savings = Savings()
        self.findings: list[Findings] = []
        self._query, self._client, self._journal, self._pool, self._jobs = (
            query,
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
            for row in self._rows_of(findings, self._standing(group, partial(progress, done))):
                findings.rows.append(row)
                yield row
            findings.tell_shortcomings()

    def _samples(self, file: Path) -> Iterator[_Sample]:
        """The first only announces the file, so that one that cannot be read has its turn too."""
        query, findings = self._query, Findings(click.format_filename(file))
        yield _Sample(findings, 0, 0)
        try:
            if (pixels := read_picture(file, query.zone)) is not None:
                yield self._asked(findings, 0, 0, Frame(pixels, 0), png_part(pixels))
            else:
                feed = Feed(str(file), query.fps, zone=query.zone, warn=findings.warn)
                findings.duration, frames = feed.recording()
                yield from self._video_samples(findings, frames)
        except (OSError, RequestError) as error:
            findings.problem = f"cannot be read: {error.strerror if isinstance(error, OSError) else error}"

    def _video_samples(self, findings: Findings, frames: Iterator[Frame]) -> Iterator[_Sample]:
        query, gate, single = self._query, Gate(), SingleFrames(raw=self._client.takes_raw)
        length = 1 / query.fps if query.when else query.every

        def start_of(frame: Frame) -> float:
            return frame.position if query.when else math.floor(frame.position / length + 1e-6) * length

        for start, group in groupby(frames, start_of):
            seen, end = list(group), min(findings.duration, start + length)
            if not gate.urgency(seen):
                self.savings.still += 1
                yield _Sample(findings, start, end)
                continue
            gate.note_asked(seen)
            if query.when:
                part = single.of(seen[0].pixels)
            else:
                times = [max(0.0, round(frame.position - start, 3)) for frame in seen]
                part = video_part(
                    [frame.pixels for frame in seen], times, query.every, raw=self._client.takes_raw
                )
            yield self._asked(findings, start, end, seen[len(seen) // 2], part)

    def _asked(self, findings: Findings, start: float, end: float, frame: Frame, part: Part) -> _Sample:
        query = self._query
        self.savings.asked += 1
        if query.when:
            answer = self._pool.submit(self._decide, part, predicates(query.when))
        elif query.choices:
            choices = [{"value": value} for value in query.choices]
            answer = self._pool.submit(
                self._decide, part, [{"type": "choice", "instructions": query.question, "choices": choices}]
            )
        else:
            answer = self._pool.submit(self._say, [part, text_part(query.question)])
        return _Sample(findings, start, end, answer, frame)

    def _decide(self, part: Part, questions: list[Part]) -> Any:
        return self._once([part, questions], lambda: self._client.decide(part, questions))

    def _say(self, parts: list[Part]) -> Any:
        fields = {
            "max_tokens": self._query.max_tokens,
            "temperature": 0,
            **schema_format(self._query.schema),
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

    def _standing(self, samples: Iterable[_Sample], report: Callable[[float], None]) -> Iterator[Answered]:
        """The last answer stands for a still sample. A picture that the model refuses ends its file."""
        for sample in samples:
            if sample.answer and sample.frame:
                try:
                    answer, frame = sample.answer.result(), sample.frame
                except ServerError as error:
                    if not (reason := _ABOUT_THE_PICTURE.match(error.message)):
                        raise
                    sample.findings.problem = f"is refused by the model: {reason[1]}"
                    return
            report(sample.end / sample.findings.duration if sample.findings.duration else 1)
            yield Answered(sample.start, sample.end, answer, frame, still=not sample.answer)

    def _rows_of(self, findings: Findings, samples: Iterable[Answered]) -> Iterator[Row]:
        query = self._query
        if query.when:
            for question, moment in findings.moments(samples, query.when, query.rule):
                span, thumbnail = (moment.start, moment.end or 0), self._thumbnail(moment.frame)
                yield Row(findings.source, *span, question, moment.probability, thumbnail=thumbnail)
        else:
            rows = (self._stretch(findings, sample) for sample in samples)
            yield from findings.chapters(rows, self._summarise) if query.summary else rows

    def _stretch(self, findings: Findings, sample: Answered) -> Row:
        query, thumbnail = self._query, None if sample.still else self._thumbnail(sample.frame)
        row = Row(findings.source, sample.start, sample.end, query.question, None, sample.answer, thumbnail)
        if query.choices:
            (decided,) = sample.answer
            row.answer = decided["choice"]
            row.probability = max(each["probability"] for each in decided["probabilities"])
        elif query.schema is not None:
            row.answer = parsed_answer(sample.answer, findings.warn)
        return row

    def _summarise(self, texts: list[str]) -> str:
        """The model is shown no times, so it can repeat none wrongly. Many chapters go in rounds."""
        while len(texts) > 1:
            groups = (texts[at : at + _CHAPTERS_AT_ONCE] for at in range(0, len(texts), _CHAPTERS_AT_ONCE))
            prompts = ([text_part(_SUMMARISE.format("\n".join(group)))] for group in groups)
            texts = list(self._pool.map(self._say, prompts))
        return texts[0]

    def _thumbnail(self, frame: Frame) -> bytes | None:
        return jpeg(frame.pixels, longest=320) if self._query.thumbnails else None

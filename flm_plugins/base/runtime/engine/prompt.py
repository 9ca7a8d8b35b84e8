"""A request as tokens, positions and views, cut into the chunks that are prefilled one at a time.

Attention's rounding depends on how a prompt is chunked. So a cut depends only on the tokens before it,
and an answer is the same whether or not an earlier request left a snapshot at one.
"""

import hashlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, Message, Picture, Question, Request, RequestError

from ..architecture import Architecture, Layout, Markup, Positions, Vision, text_positions
from ..checkpoint import Checkpoint
from ..text import ChatFormat
from ..text.grammar import callable_tools

LONGEST_CHUNK = 256
SHORTEST_PREAMBLE = 8
"""Less text than this before the first picture is just a turn's header, and not worth a pass of its own."""
SHORTEST_SYSTEM_PROMPT = 32
"""A shorter one is read again sooner than a pass and a snapshot of its own would pay."""
MAX_BRANCH_TOKENS = 1 << 16
"""In all the questions about one prompt, with their answers."""


@dataclass(frozen=True, eq=False)
class View:
    """One pass through the tower: a whole picture, or a slice of it."""

    picture: Picture
    index: int
    variant: Hashable
    start: int
    stop: int
    """With `start`, its placeholders in the prompt."""
    base: "View | None" = None
    """The same view of the picture's key frame. It has no placeholders."""

    @property
    def in_prompt(self) -> bool:
        return self.stop > self.start

    @property
    def key(self) -> Hashable:
        return self.picture.digest, self.variant, self.index, self.base and self.base.picture.digest


@dataclass(frozen=True)
class Chunk:
    start: int
    stop: int
    views: list[View]
    """Those with a placeholder in it."""


@dataclass
class Prompt:
    ids: list[int]
    positions: Positions
    views: list[View]
    chunks: list[Chunk]
    snapshot_at: list[int]
    """The cuts at which another request is likely to resume. The one most worth keeping comes last."""

    def tokens_in(self, chunks: int) -> int:
        """In that many chunks from the start."""
        return self.chunks[chunks - 1].stop if chunks else 0

    @cached_property
    def answer_position(self) -> int:
        """Of the answer's first token. Pictures take fewer positions than tokens."""
        return int(self.positions.max()) + 1

    @cached_property
    def snapshot_keys(self) -> list[bytes]:
        keys = {chunk.stop: key for chunk, key in zip(self.chunks, self.keys, strict=True)}
        return [keys[cut] for cut in self.snapshot_at]

    @cached_property
    def keys(self) -> list[bytes]:
        """For each chunk, a hash of everything that the decoder's state after it depends on."""
        keys = [b""]
        for chunk in self.chunks:
            content = self.ids[chunk.start : chunk.stop], [view.key for view in chunk.views]
            hasher = hashlib.sha256(keys[-1] + repr(content).encode())
            hasher.update(self.positions[chunk.start : chunk.stop].tobytes())
            keys.append(hasher.digest())
        return keys[1:]


@dataclass(frozen=True)
class Branch:
    """One question's own tokens, which follow a prompt that it shares, and those of each of its answers."""

    ids: list[int]
    positions: Positions
    answers: list[tuple[int, ...]]

    @cached_property
    def paths(self) -> list[tuple[int, ...]]:
        """What must be fed after `ids` to score every answer. An answer's last token need not be."""
        stems = sorted({answer[:-1] for answer in self.answers} - {()})
        return [stem for stem, after in pairwise([*stems, ()]) if after[: len(stem)] != stem]

    @property
    def size(self) -> int:
        return len(self.ids) + sum(map(len, self.paths))

    @property
    def depth(self) -> int:
        return len(self.ids) + max(map(len, self.answers))


class Planner:
    """From a request to a checked prompt, without the weights. Any thread may use it."""

    def __init__(self, checkpoint: Checkpoint, architecture: Architecture, context: int) -> None:
        self.chat = ChatFormat(checkpoint.folder, architecture.dialect, architecture.decoder.vocabulary)
        self.context = context
        self._vision = architecture.vision

    def prompt(self, request: Request, *, reuse: bool = True) -> Prompt:
        """Without `reuse`, key frames are ignored, so that a frame is cached once whatever came before it."""
        prompt = self._assemble_for(request, self.chat.encode(request, self.context), reuse)
        self._check_length(len(prompt.ids))
        return prompt

    def branching(
        self, messages: tuple[Message, ...], questions: Sequence[Question], *, reuse: bool = True
    ) -> tuple[Prompt, list[Branch]]:
        """The part that the questions share, and each one's own. The cut depends on the messages alone."""
        pieces, ending = self.chat.encode_unfinished(messages, self.context)
        whole = self._assemble_for(Request(messages), pieces, reuse)
        *earlier, last = whole.chunks
        # A few tokens after the last picture cost less in each branch than in a pass of their own.
        brief = earlier and not last.views and last.stop - last.start < SHORTEST_PREAMBLE
        chunks, cut = (earlier, last.start) if brief else (whole.chunks, last.stop)
        snapshot_at = [*(at for at in whole.snapshot_at if at < cut), cut]
        shared = Prompt(whole.ids[:cut], whole.positions[:cut], whole.views, chunks, snapshot_at)

        branches, room = [], MAX_BRANCH_TOKENS
        for question in questions:
            own = ending(question.text)
            positions = np.concatenate(
                [whole.positions[cut:], text_positions(len(own), whole.answer_position)]
            )
            answers = [tuple(self.chat.encode_answer(answer)) for answer in question.answers]
            branches.append(Branch(whole.ids[cut:] + own, positions, answers))
            self._check_length(cut + branches[-1].depth)
            if (room := room - len(own) - sum(map(len, answers))) < 0:
                raise RequestError(
                    f"The questions and their options have over {MAX_BRANCH_TOKENS} tokens.", "questions"
                )
        return shared, branches

    def _assemble_for(self, request: Request, pieces: Sequence[list[int] | Picture], reuse: bool) -> Prompt:
        instructed = bool(callable_tools(request)) or any(m.role == "system" for m in request.messages)
        if not reuse:
            pieces = [replace(p, key_frame=None) if isinstance(p, Picture) else p for p in pieces]
        return self.assemble(pieces, instructed=instructed)

    def _check_length(self, tokens: int) -> None:
        if tokens >= self.context:
            raise RequestError(
                f"The prompt has {tokens} tokens, and must leave room for an answer in a context of "
                f"{self.context}. Send less text or fewer pictures, or raise --ctx-len if the model allows.",
                "messages",
            )

    def assemble(self, pieces: Sequence[list[int] | Picture], *, instructed: bool = False) -> Prompt:
        """`instructed` says that there is a system prompt, which templates put first."""
        chat = self.chat
        return assemble(pieces, self._vision, chat.markup, chat.assistant_header, chat.stop_ids * instructed)


def assemble(
    pieces: Sequence[list[int] | Picture],
    vision: Vision | None,
    markup: Markup,
    header: Sequence[int],
    system_ends: Collection[int] = (),
) -> Prompt:
    """Join runs of text and pictures.

    `header` is the ids that open an assistant's turn. The first of `system_ends` closes the system prompt.
    """
    pictures = [piece for piece in pieces if isinstance(piece, Picture)]
    layouts = iter(vision.lay_out(pictures, markup) if vision else ())
    ids: list[int] = []
    positions = [text_positions(0)]
    views: list[View] = []
    spans: list[tuple[int, int]] = []
    origin = following = 0
    layout = None
    for piece in pieces:
        if isinstance(piece, Picture):
            assert vision
            layout, origin = next(layouts), following
            views += _views(piece, layout, vision.placeholder, len(ids))
            spans.append((len(ids), len(ids) + len(layout.ids)))
            ids += layout.ids
            positions.append(origin + layout.positions)
        elif piece:
            ids += piece
            if vision and layout:
                positions.append(origin + vision.positions_after(layout, piece))
            else:
                positions.append(text_positions(len(piece), following))
            layout = None
        following = max(following, int(positions[-1].max(initial=-1)) + 1)
    cuts, snapshot_at = _cuts(ids, spans, header, system_ends)
    return Prompt(ids, np.concatenate(positions), views, list(_chunks(cuts, views)), snapshot_at)


def _cuts(
    ids: list[int], pictures: Sequence[tuple[int, int]], header: Sequence[int], system_ends: Collection[int]
) -> tuple[list[int], list[int]]:
    """All the cuts, in order, and those of `Prompt.snapshot_at`. `pictures` has their starts and stops."""
    system = next((index + 1 for index, token in enumerate(ids) if token in system_ends), 0)
    shared = [system] if system >= SHORTEST_SYSTEM_PROMPT else []
    if pictures and pictures[0][0] - sum(shared) >= SHORTEST_PREAMBLE:
        shared.append(pictures[0][0])
    after_pictures, headers = [stop for _, stop in pictures], _ends(header, ids)
    # With thinking on, the prompt's last header is not the one that history will hold: keep two.
    snapshot_at = [cut for cut in (*headers[-2:], *shared, *after_pictures[-1:]) if cut]
    return sorted({0, *shared, *after_pictures, *headers, len(ids)}), snapshot_at


def _views(picture: Picture, layout: Layout, placeholder: int, offset: int) -> list[View]:
    is_view = np.equal(layout.ids, placeholder if layout.placeholder is None else layout.placeholder)
    edges = np.flatnonzero(np.diff(is_view, prepend=False, append=False))
    spans = (offset + edges.reshape(-1, 2)).tolist()
    variant = picture.max_slices if len(spans) > 1 else 1, picture.downsample_mode, layout.variant
    # Reuse is measured in the default mode alone.
    key = picture.key_frame if picture.downsample_mode == DEFAULT_DOWNSAMPLE_MODE else None
    return [
        View(picture, index, variant, start, stop, View(key, index, variant, 0, 0) if key else None)
        for index, (start, stop) in enumerate(spans)
    ]


def _ends(pattern: Sequence[int], ids: list[int]) -> list[int]:
    wanted, size = list(pattern), len(pattern)
    return [
        i + size for i, token in enumerate(ids) if size and token == wanted[0] and ids[i : i + size] == wanted
    ]


def _chunks(cuts: Sequence[int], views: list[View]) -> Iterator[Chunk]:
    starts, stops = np.array([view.start for view in views]), np.array([view.stop for view in views])
    for first, last in pairwise(cuts):
        for start in range(first, last, LONGEST_CHUNK):
            stop = min(start + LONGEST_CHUNK, last)
            yield Chunk(start, stop, views[stops.searchsorted(start, "right") : starts.searchsorted(stop)])

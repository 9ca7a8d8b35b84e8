"""Choosing a token. The filters apply in the order of transformers: temperature, top-k, top-p, min-p."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flm_plugins.base import Sampling

Logits = NDArray[np.float32]
Ids = NDArray[np.intp]

_GREEDY_BELOW = 1e-5
_COLUMNS = 2048
_HUGE = 1e30


def largest(logits: Logits, count: int) -> Ids:
    """The ids of the `count` largest logits, best first, the lower id first among equals. None is -inf."""
    floor = np.finfo(np.float32).min if count else np.float32(np.inf)
    if 0 < count <= _COLUMNS <= len(logits):
        # At least `count` logits reach the count-th largest column maximum, and seldom many more.
        # That takes two vectorised passes, where partitioning the whole vocabulary takes ten times as long.
        peaks = logits[: len(logits) // _COLUMNS * _COLUMNS].reshape(-1, _COLUMNS).max(axis=0)
        floor = max(floor, np.partition(peaks, -count)[-count])
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]


def log_total(logits: Logits) -> float:
    """What a logit exceeds its log-probability by."""
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum(dtype=np.float64)))


class Sampler:
    """One answer's settings, random stream and penalties."""

    def __init__(self, asked: Sampling, defaults: Sampling, prompt_ids: Sequence[int]) -> None:
        self._asked = asked
        # JSON repeats its quotes and keys by design, so the model's own penalties are for free text alone.
        self._in_free_text = replace(asked, **{name: getattr(defaults, name) for name in asked.unset})
        self._temperature = _first(asked.temperature, defaults.temperature, 1.0)
        self._top_p = _first(asked.top_p, defaults.top_p, 1.0)
        self._top_k = int(_first(asked.top_k, defaults.top_k, 0))
        self._random = np.random.default_rng(None if asked.seed is None else asked.seed % 2**64)
        counts_prompt = asked.repetition_penalty != 1 or self._in_free_text.repetition_penalty != 1
        self._prompt_ids = np.unique(np.array(prompt_ids if counts_prompt else (), np.intp))
        self._answer_ids: list[int] = []

    def sample(self, logits: Logits | None, allowed: Ids | None = None, banned: Sequence[int] = ()) -> int:
        """Pick one of `allowed`, or else any token that is not `banned`. The logits are left as they are.

        If just one token is allowed, it needs no logits and draws no random number.
        """
        if allowed is not None and len(allowed) == 1:
            token = int(allowed[0])
        else:
            assert logits is not None
            settings, banned = (self._in_free_text, banned) if allowed is None else (self._asked, ())
            scores = self._adjust(logits, settings, banned)
            token = self._draw(scores) if allowed is None else int(allowed[self._draw(scores[allowed])])
        self._answer_ids.append(token)
        return token

    def _adjust(self, logits: Logits, settings: Sampling, banned: Sequence[int]) -> Logits:
        scores = logits.copy()
        if settings.presence_penalty or settings.frequency_penalty or settings.repetition_penalty != 1:
            self._penalise(scores, settings)
        scores[list(settings.logit_bias)] += np.fromiter(settings.logit_bias.values(), np.float32)
        scores[list(banned)] = -np.inf
        return scores

    def _penalise(self, scores: Logits, settings: Sampling) -> None:
        """Only the repetition penalty counts the prompt, and only if there is no window."""
        unlimited = settings.repeat_last_n < 0
        start = 0 if unlimited else max(0, len(self._answer_ids) - settings.repeat_last_n)
        ids, times = np.unique(np.array(self._answer_ids[start:], np.intp), return_counts=True)
        if settings.repetition_penalty != 1:
            seen = np.concatenate([self._prompt_ids, ids]) if unlimited else ids
            old = scores[seen].astype(np.float64)
            penalty = np.clip(settings.repetition_penalty, 1 / _HUGE, _HUGE)
            scores[seen] = np.where(old > 0, old / penalty, old * penalty).clip(-_HUGE, _HUGE)
        scores[ids] -= settings.presence_penalty + settings.frequency_penalty * times

    def _draw(self, scores: Logits) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise FloatingPointError("the model's logits are not finite")
        if self._temperature < _GREEDY_BELOW:
            return best
        ids = self._shortlist(scores, best)
        weights = self._weigh(scores if ids is None else scores[ids], scores[best])
        weights[weights < self._asked.min_p] = 0
        ends = weights.cumsum()
        index = int(ends.searchsorted(self._random.random() * ends[-1], side="right"))
        return index if ids is None else int(ids[index])

    def _shortlist(self, scores: Logits, best: int) -> Ids | None:
        """The ids that top-k and top-p leave, or None for all."""
        limited = 0 < self._top_k < len(scores)
        ids = largest(scores, self._top_k) if limited else None
        if self._top_p >= 1:
            return ids
        mass = self._top_p * self._weigh(scores if ids is None else scores[ids], scores[best]).sum()
        if ids is None:
            # The nucleus is nearly always among the first few hundred, and sorting the rest is slow.
            ids = largest(scores, 512)
            if self._weigh(scores[ids], scores[best]).sum() < mass:
                ids = largest(scores, len(scores))
        return ids[: self._weigh(scores[ids], scores[best]).cumsum().searchsorted(mass) + 1]

    def _weigh(self, scores: Logits, peak: float) -> NDArray[np.float64]:
        """Probabilities as multiples of the best token's."""
        return np.exp((scores.astype(np.float64) - peak) / self._temperature)


def _first(asked: float | None, default: float | None, neutral: float) -> float:
    return next(value for value in (asked, default, neutral) if value is not None)

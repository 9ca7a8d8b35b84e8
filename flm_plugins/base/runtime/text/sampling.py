"""Choosing a token. The filters apply in the order of transformers: temperature, top-k, top-p, min-p."""

from collections import Counter
from collections.abc import Sequence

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
        self._temperature = _first(asked.temperature, defaults.temperature, 1.0)
        self._top_p = _first(asked.top_p, defaults.top_p, 1.0)
        self._top_k = int(_first(asked.top_k, defaults.top_k, 0))
        self._random = np.random.default_rng(None if asked.seed is None else asked.seed % 2**64)
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt_ids) if asked.repetition_penalty != 1 else set()

    def sample(self, logits: Logits, allowed: Ids | None = None, banned: Sequence[int] = ()) -> int:
        """Pick one of `allowed`, or else any token that is not `banned`. The logits are left as they are."""
        scores = self._adjust(logits, banned if allowed is None else ())
        token = self._draw(scores) if allowed is None else int(allowed[self._draw(scores[allowed])])
        self._counts[token] += 1
        self._seen.add(token)
        return token

    def _adjust(self, logits: Logits, banned: Sequence[int]) -> Logits:
        asked = self._asked
        counted = asked.presence_penalty or asked.frequency_penalty
        if not (banned or counted or asked.logit_bias or asked.repetition_penalty != 1):
            return logits
        scores = logits.copy()
        if asked.repetition_penalty != 1:
            seen = np.fromiter(self._seen, np.intp)
            old, penalty = (
                scores[seen].astype(np.float64),
                np.clip(asked.repetition_penalty, 1 / _HUGE, _HUGE),
            )
            scores[seen] = np.where(old > 0, old / penalty, old * penalty).clip(-_HUGE, _HUGE)
        if counted:
            times = np.fromiter(self._counts.values(), np.float32)
            scores[list(self._counts)] -= asked.presence_penalty + asked.frequency_penalty * times
        scores[list(asked.logit_bias)] += np.fromiter(asked.logit_bias.values(), np.float32)
        scores[list(banned)] = -np.inf
        return scores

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

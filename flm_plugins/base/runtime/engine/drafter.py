"""Guessing an answer's next tokens from where its last few stood before: prompt lookup decoding."""

from collections.abc import Iterable

_PRIORS = (0.0, 0.0, 0.35, 0.45, 0.55, 0.65, 0.75, 0.8, 0.9)
"""How often what followed a match of each length follows it again: roughly, in SmolVLM's answers."""
_LONGEST = len(_PRIORS) - 1
_MEMORY = 0.9
"""The weight that earlier predictions keep when one more is judged."""


class Drafter:
    """It predicts every token, which is nearly free, and drafts only while such predictions come true."""

    def __init__(self, prompt_ids: Iterable[int]) -> None:
        self._text = "".join(map(chr, prompt_ids))  # A character for each token: strings search quickly.
        self._right = self._expected = 2.0
        """Recent predictions that came true, and how many the priors said would."""
        self._matched = self._source = 0
        """The last `_matched` tokens also stand just before the index `_source`."""

    def append(self, token: int) -> None:
        right = self._matched > 0 and self._text[self._source] == chr(token)
        if self._matched:
            self._right = _MEMORY * self._right + right
            self._expected = _MEMORY * self._expected + _PRIORS[self._matched]
        self._text += chr(token)
        if right:
            self._matched, self._source = min(self._matched + 1, _LONGEST), self._source + 1
            return
        self._matched = 0
        for length in range(2, _LONGEST + 1):
            if (start := self._text.rfind(self._text[-length:], 0, -1)) < 0:
                break
            self._matched, self._source = length, start + length

    def draft(self, most: int, min_chance: float) -> list[int]:
        """The next tokens, for as long as the chance that all are right is above `min_chance`."""
        tokens: list[int] = []
        chance, period = 1.0, len(self._text) - self._source
        while self._matched and len(tokens) < most:
            prior = _PRIORS[min(self._matched + len(tokens), _LONGEST)]
            chance *= min(prior * self._right / self._expected, 0.95)
            if chance <= min_chance:
                break
            tokens.append(ord(self._text[self._source + len(tokens) % period]))
        return tokens

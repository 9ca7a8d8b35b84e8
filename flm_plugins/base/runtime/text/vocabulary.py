"""Text to token ids, and token ids to bytes."""

import re
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer, decoders

from ..checkpoint import blaming

# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}

_STRIDE = 16384
"""Characters counted at a time in a text that may be far too long."""
_TOKENS_PER_CUT = 8
"""More than a cut in mid-word adds to the count."""


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """A pattern with one group, which prefers the longest of the texts."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")


class Vocabulary:
    """A byte-level BPE tokenizer that tells control tokens from text. Any thread may use it."""

    def __init__(self, path: Path, plain_tokens: frozenset[str]) -> None:
        with blaming(path):
            self._whole = Tokenizer.from_file(str(path))
            if not isinstance(self._whole.decoder, decoders.ByteLevel):
                raise ValueError("only byte-level BPE tokenizers are supported")
        self._whole.no_truncation()
        self._whole.no_padding()
        self.path = path
        # It shares the merges, and has no added token that a text could spell.
        self._bare = Tokenizer(self._whole.model)
        self._bare.normalizer = self._whole.normalizer
        self._bare.pre_tokenizer = self._whole.pre_tokenizer

        self._added = self._whole.get_added_tokens_decoder()
        # Tokenizers mark only some of their control tokens as special: `<think>` often is not.
        self.controls: dict[str, int] = {
            token.content: id_
            for id_, token in self._added.items()
            if (token.special or token.content.startswith("<")) and token.content not in plain_tokens
        }
        self._control_ids = frozenset(self.controls.values())
        self._plain = {t.content: id_ for id_, t in self._added.items() if id_ not in self._control_ids}
        self._plain_pattern = any_of(self._plain)

    def markup(self, text: str) -> list[int]:
        """Tokenize trusted text, control tokens and all."""
        return list(self._whole.encode(text, add_special_tokens=False).ids)

    def plain(self, text: str) -> list[int]:
        """Tokenize a user's text. No control token comes of it."""
        ids: list[int] = []
        # Half a surrogate pair, which JSON can carry, has no UTF-8 form.
        for piece in self._plain_pattern.split(text.encode(errors="replace").decode()):
            if piece in self._plain:
                ids.append(self._plain[piece])
            elif piece:
                # Unlike `encode`, this leaves the GIL to the thread that is generating.
                ids += self._bare.encode_batch_fast([piece], add_special_tokens=False)[0].ids
        return ids

    def surely_exceeds(self, text: str, limit: int) -> bool:
        """Whether the text is well over `limit` tokens, found without reading the rest of it."""
        if len(text) <= _STRIDE:
            return False
        count = 0
        for start in range(0, len(text), _STRIDE):
            count += len(self.plain(text[start : start + _STRIDE])) - _TOKENS_PER_CUT
            if count > limit:
                return True
        return False

    def to_json(self) -> str:
        """As in `tokenizer.json`, which may have been deleted or replaced since it was read."""
        return str(self._whole.to_str())

    def is_control(self, token: int) -> bool:
        return token in self._control_ids

    def spell(self, token: int) -> bytes:
        """The token's bytes. A model's head may have more rows than there are tokens: those have none."""
        if token in self._added:
            return str(self._added[token].content).encode()
        return str(self._whole.id_to_token(token) or "").translate(_TO_LATIN_1).encode("latin-1")

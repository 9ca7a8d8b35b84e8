"""The toy's tokenizer and template, with made-up logits in place of a model."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from flm_plugins.base import Finish, Message, Picture, Request, Sampling, Token, ToolCall
from flm_plugins.base.runtime.text import Dialect
from flm_plugins.minicpm_v47.tool_format import XmlToolFormat
from tools.layout import TEXT_FILES, TOY

TOKENIZER = Tokenizer.from_file(str(TOY / "tokenizer.json"))
SIZE = TOKENIZER.get_vocab_size()
STOP = TOKENIZER.token_to_id("<|im_end|>")
DIALECT = Dialect(Sampling(temperature=0), "<|image_pad|>", frozenset({"<box>", "</box>"}), XmlToolFormat())


def write_folder(folder):
    for name in TEXT_FILES:
        shutil.copy(TOY / name, folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": STOP}))
    return folder


def picture():
    return Picture(np.zeros((1, 1, 3), np.uint8))


def ask(*parts, **fields):
    return Request((Message("user", parts or ("Hi",)),), **fields)


@dataclass
class Result:
    events: list

    @property
    def tokens(self):
        return [event for event in self.events if isinstance(event, Token)]

    @property
    def text(self):
        return "".join(token.text for token in self.tokens if not token.reasoning)

    @property
    def reasoning(self):
        return "".join(token.text for token in self.tokens if token.reasoning)

    @property
    def calls(self):
        return [event for event in self.events if isinstance(event, ToolCall)]

    @property
    def reason(self):
        assert isinstance(self.events[-1], Finish)
        return self.events[-1].reason


def run(chat, request, script="", *, room=600, seed=0):
    """Answer as a model that wants to write `script` and stop, and babbles wherever it may not."""
    answer = chat.answer(request, chat.encode(request, 10_000)[-1], room)
    wanted, random, events = iter(chat.markup(script)), np.random.default_rng(seed), []
    while not answer.done:
        logits = random.standard_normal(SIZE, np.float32)
        logits[next(wanted, STOP)] = 50
        _, new = answer.take(logits)
        assert sum(isinstance(event, Token) for event in new) == 1
        events += new
    return Result(events)

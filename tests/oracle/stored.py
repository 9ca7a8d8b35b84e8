"""The oracle's answers on the small checkpoint, kept for runs without torch.

`python -m tests.oracle.stored` writes them anew.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np

from tests.oracle.cases import CASES
from tools.random_checkpoint import write_small

PATH = Path(__file__).with_name("stored.json")
TOP = 5


def digest(integers):
    return hashlib.sha256(np.asarray(integers, "<i8").tobytes()).hexdigest()[:16]


def summarise(answer):
    """What the plugin is held to, whether it is stored or fresh."""
    return {
        "prompt_tokens": len(answer.ids),
        "ids": digest(answer.ids),
        "positions": digest(answer.positions),
        "tokens": answer.tokens,
        "top": [
            [[int(i), round(float(row[i]), 4)] for i in np.argsort(-row)[:TOP]] for row in answer.logprobs
        ],
    }


def stored():
    return json.loads(PATH.read_bytes())


if __name__ == "__main__":
    from tests.oracle.reference import Oracle

    with tempfile.TemporaryDirectory() as folder:
        oracle = Oracle(write_small(Path(folder)))
        lines = [f'"{name}": {json.dumps(summarise(oracle.answer(case)))}' for name, case in CASES.items()]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")

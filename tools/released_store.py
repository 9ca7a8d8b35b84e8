"""Pack what a user of a release has: a model store that its code filled, and the plugins that its docs show.

The checkpoints are tiny: the release's toy in MiniCPM-V's place, and random weights in SmolLM2's.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import click
import numpy as np
from safetensors.numpy import save_file

from .harness.hub import Hub
from .layout import square_llama

ENTRY_POINTS = "[flm.plugins]\nbrightness = flm_brightness\nsmollm2 = flm_smollm2\n"
PULL = """
import dataclasses, importlib, sys
from flm_core.cli import main
model = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
model.source = dataclasses.replace(model.source, weights_sha256=None)
main(["pull", model.name])
"""


def write_plugins(release: Path, folder: Path) -> None:
    (info := folder / "flm_released-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: flm-released\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    plugin, test, *_ = re.findall(
        r"```python\n(.*?)```", (release / "docs/plugins.md").read_text(), re.DOTALL
    )
    (folder / "flm_brightness.py").write_text(plugin)
    (folder / "test_brightness.py").write_text(test)
    for path in (release / "examples/flm-smollm2").glob("*.py"):
        shutil.copy(path, folder)


def write_llama(toy: Path, folder: Path) -> Path:
    folder.mkdir()
    for name in ("tokenizer.json", "generation_config.json"):
        shutil.copy(toy / name, folder)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    words, width = json.loads((toy / "config.json").read_text())["text_config"]["vocab_size"], 32
    config = {"model_type": "llama", "vocab_size": words, "hidden_size": width, "intermediate_size": width}
    config |= {
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "hidden_act": "silu",
    }
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    random = np.random.default_rng(0)
    weights = {
        f"model.{name}": random.choice(np.float32([-1, 1]), shape)
        for name, shape in square_llama(words, width)
    }
    save_file(weights, folder / "model.safetensors")
    return folder


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


@click.command(help=__doc__)
@click.argument("commit")
@click.argument("archive", type=Path)
def main(commit: str, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        release, plugins = home / "release", home / "plugins"
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", commit]))) as source:
            source.extractall(release, filter="data")
        write_plugins(release, plugins)
        toy = release / "flm_plugins/minicpm_v47/toy"
        for module, name, folder in (
            ("flm_plugins.minicpm_v47", "MiniCpmV47", toy),
            ("flm_smollm2", "SmolLm2", write_llama(toy, home / "llama")),
        ):
            with Hub(folder, None, "any", home) as hub:
                env = os.environ | hub.env | {"PYTHONPATH": str(plugins), "PYTHONDONTWRITEBYTECODE": "1"}
                subprocess.run([sys.executable, "-c", PULL, module, name], cwd=release, env=env, check=True)
        with tarfile.open(archive, "w:xz") as packed:
            for name in ("store", "plugins"):
                packed.add(home / name, name, filter=anonymous)


if __name__ == "__main__":
    main()

"""A SmolVLM or SmolVLM2 checkpoint in all but its size: the files, and each tensor's name and shape."""

import json
from pathlib import Path

from tokenizers import Tokenizer

from . import layout

_VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "image_size": 128,
    "patch_size": 16,
}
_WIDTH, _SHUFFLE = 64, 4
_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}: "
    "{% for part in message.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def write_files(folder: Path, model_type: str) -> layout.Shapes:
    """Write all but the weights, and return their shapes. The tokenizer is the toy's, with more markers."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_file(str(layout.TOY / "tokenizer.json"))
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer.add_special_tokens(["<fake_token_around_image>", "<global-img>", *tiles])
    tokenizer.save(str(folder / "tokenizer.json"))
    words, side = tokenizer.get_vocab_size(), _VISION["image_size"]
    text = {"vocab_size": words, "hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_hidden_layers": 1}
    files = {
        "config.json": {
            "model_type": model_type,
            "image_token_id": tokenizer.token_to_id("<image>"),
            "scale_factor": _SHUFFLE,
            "text_config": text | {"num_attention_heads": 2, "max_position_embeddings": 8192},
            "vision_config": _VISION,
        },
        "generation_config.json": {"eos_token_id": tokenizer.token_to_id("<|im_end|>")},
        "preprocessor_config.json": {
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
            "max_image_size": {"longest_edge": side},
            "size": {"longest_edge": 2 * side},
        },
        "chat_template.json": {"chat_template": _TEMPLATE},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    return _shapes(words)


def _shapes(words: int) -> layout.Shapes:
    yield "lm_head.weight", (words, _WIDTH)
    yield from layout.under("model.text_model", layout.square_llama(words, _WIDTH))
    yield from layout.under("model.vision_model", layout.siglip(_VISION))
    yield "model.connector.modality_projection.proj.weight", (_WIDTH, _VISION["hidden_size"] * _SHUFFLE**2)

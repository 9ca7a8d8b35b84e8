"""The publisher's layout of a MiniCPM-V 4.7 checkpoint: its files, and each tensor's name and shape."""

import gzip
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from tokenizers import Tokenizer

Config = dict[str, Any]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

TOY = Path(__file__).parents[1] / "flm_plugins" / "minicpm_v47" / "toy"
HUB_ID = "openbmb/MiniCPM-V-4.7-1B"
REVISION = "379f120c2ff3588e6e06559ec6b9ec15cc05114e"
TEXT_FILES = ("tokenizer.json", "chat_template.jinja")
CONFIG_FILES = ("config.json", "generation_config.json", "preprocessor_config.json")
CONVERTER_FILES = ("tokenizer_config.json", "processor_config.json")
"""Only other engines' converters read these."""
PUBLISHED_FILES = TEXT_FILES + CONFIG_FILES + CONVERTER_FILES


def published_files() -> Path:
    """A folder with the published checkpoint's small files: FLM_TEST_MINICPM_FILES, else the hub's."""
    if folder := os.environ.get("FLM_TEST_MINICPM_FILES"):
        return Path(folder)
    return Path(
        huggingface_hub.snapshot_download(HUB_ID, revision=REVISION, allow_patterns=list(PUBLISHED_FILES))
    )


def copy_files(source: Path, target: Path, names: tuple[str, ...]) -> None:
    """Copy the named files, unpacking those that are kept as NAME.gz."""
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        packed = source / f"{name}.gz"
        if packed.exists():
            (target / name).write_bytes(gzip.decompress(packed.read_bytes()))
        else:
            shutil.copyfile(source / name, target / name)


def write_configs(folder: Path, text: Mapping[str, Any], vision: Mapping[str, Any]) -> None:
    """Describe a small model of the given sizes, with the token ids of the tokenizer in `folder`."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    token = tokenizer.token_to_id
    config = {
        "architectures": ["MiniCPMV4_7ForConditionalGeneration"],
        "model_type": "minicpmv4_7",
        "dtype": "bfloat16",
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "qwen3_5_text",
            "vocab_size": tokenizer.get_vocab_size(),
            "num_hidden_layers": len(text["layer_types"]),
            "attention_bias": False,
            "attn_output_gate": True,
            "hidden_act": "silu",
            "linear_conv_kernel_dim": 4,
            "max_position_embeddings": 262144,
            "partial_rotary_factor": text["rope_parameters"]["partial_rotary_factor"],
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
            **text,
            "rope_parameters": {"rope_type": "default", "mrope_interleaved": True, **text["rope_parameters"]},
        },
        "insert_layer_id": vision["num_hidden_layers"] // 2 - 1,
        "downsample_mode": "16x",
        "mrope_mode": "canvas",
        "vision_config": {
            "model_type": "minicpmv4_7_vision",
            "hidden_act": "gelu_pytorch_tanh",
            "image_size": 980,
            "layer_norm_eps": 1e-6,
            "num_channels": 3,
            "patch_size": 14,
            **vision,
        },
        "image_token_id": token("<|image_pad|>"),
        "video_token_id": token("<|video_pad|>"),
        "image_start_id": token("<image>"),
        "image_end_id": token("</image>"),
        "slice_start_id": token("<slice>"),
        "slice_end_id": token("</slice>"),
        "newline_id": tokenizer.encode("\n").ids[0],
    }
    generation = {
        "bos_token_id": token("<|im_start|>"),
        "eos_token_id": [token("<|endoftext|>"), token("<|im_end|>")],
    }
    pictures = {"max_slice_nums": 9, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "mrope_mode": "canvas"}
    for name, content in zip(CONFIG_FILES, (config, generation, pictures), strict=True):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def tensor_shapes(config: Config) -> Shapes:
    text, vision = config["text_config"], config["vision_config"]
    merged = 4 * vision["hidden_size"]
    yield "lm_head.weight", (text["vocab_size"], text["hidden_size"])
    yield from under("model.language_model", _decoder(text))
    yield from under("model.vision_tower", _tower(vision))
    yield from under("model.merger.mlp.0", _merge(merged, merged, text["hidden_size"]))


def under(prefix: str, shapes: Shapes) -> Shapes:
    return ((f"{prefix}.{name}", shape) for name, shape in shapes)


def _biased(name: str, *shape: int) -> Shapes:
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]


def _merge(inputs: int, inner: int, outputs: int) -> Shapes:
    yield from _biased("pre_norm", inputs)
    yield from _biased("linear_1", inner, inputs)
    yield from _biased("linear_2", outputs, inner)


def _tower_attention(width: int) -> Shapes:
    yield from _biased("layer_norm1", width)
    for name in ("q_proj", "k_proj", "v_proj", "out_proj"):
        yield from _biased(f"self_attn.{name}", width, width)


def siglip(vision: Config) -> Shapes:
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    yield from _biased("embeddings.patch_embedding", width, 3, patch, patch)
    yield "embeddings.position_embedding.weight", ((vision["image_size"] // patch) ** 2, width)
    for index in range(vision["num_hidden_layers"]):
        layer = f"encoder.layers.{index}"
        yield from under(layer, _tower_attention(width))
        yield from _biased(f"{layer}.layer_norm2", width)
        yield from _biased(f"{layer}.mlp.fc1", inner, width)
        yield from _biased(f"{layer}.mlp.fc2", width, inner)
    yield from _biased("post_layernorm", width)


def siglip_head(vision: Config) -> Shapes:
    """What pools SigLIP's rows into one embedding. MiniCPM-V has no use for it."""
    width, inner = vision["hidden_size"], vision["intermediate_size"]
    yield "probe", (1, 1, width)
    yield "attention.in_proj_weight", (3 * width, width)
    yield "attention.in_proj_bias", (3 * width,)
    yield from _biased("attention.out_proj", width, width)
    yield from _biased("layernorm", width)
    yield from _biased("mlp.fc1", inner, width)
    yield from _biased("mlp.fc2", width, inner)


def square_llama(words: int, width: int) -> Shapes:
    """A Llama decoder of one layer, all of whose matrices are square."""
    yield "embed_tokens.weight", (words, width)
    yield "norm.weight", (width,)
    for name in (*(f"self_attn.{x}" for x in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        yield f"layers.0.{name}_proj.weight", (width, width)
    for name in ("input", "post_attention"):
        yield f"layers.0.{name}_layernorm.weight", (width,)


def _tower(vision: Config) -> Shapes:
    width, inner = vision["hidden_size"], vision["intermediate_size"]
    yield from siglip(vision)
    yield from under("vit_merger", _tower_attention(width))
    yield from under("vit_merger", _merge(4 * width, 4 * inner, width))


def _decoder(text: Config) -> Shapes:
    width, inner = text["hidden_size"], text["intermediate_size"]
    yield "embed_tokens.weight", (text["vocab_size"], width)
    for index, kind in enumerate(text["layer_types"]):
        layer = f"layers.{index}"
        yield f"{layer}.input_layernorm.weight", (width,)
        if kind == "full_attention":
            yield from under(f"{layer}.self_attn", _full_attention(text))
        else:
            yield from under(f"{layer}.linear_attn", _delta_rule(text))
        yield f"{layer}.post_attention_layernorm.weight", (width,)
        yield f"{layer}.mlp.gate_proj.weight", (inner, width)
        yield f"{layer}.mlp.up_proj.weight", (inner, width)
        yield f"{layer}.mlp.down_proj.weight", (width, inner)
    yield "norm.weight", (width,)


def _full_attention(text: Config) -> Shapes:
    width, head = text["hidden_size"], text["head_dim"]
    queries, keys = text["num_attention_heads"] * head, text["num_key_value_heads"] * head
    yield "q_proj.weight", (2 * queries, width)  # Each head has a query and a gate.
    yield "k_proj.weight", (keys, width)
    yield "v_proj.weight", (keys, width)
    yield "o_proj.weight", (width, queries)
    yield "q_norm.weight", (head,)
    yield "k_norm.weight", (head,)


def _delta_rule(text: Config) -> Shapes:
    width, heads = text["hidden_size"], text["linear_num_value_heads"]
    values = heads * text["linear_value_head_dim"]
    mixed = 2 * text["linear_num_key_heads"] * text["linear_key_head_dim"] + values
    yield "in_proj_qkv.weight", (mixed, width)
    yield "in_proj_z.weight", (values, width)
    yield "in_proj_a.weight", (heads, width)
    yield "in_proj_b.weight", (heads, width)
    yield "conv1d.weight", (mixed, 1, text["linear_conv_kernel_dim"])
    yield "A_log", (heads,)
    yield "dt_bias", (heads,)
    yield "norm.weight", (text["linear_value_head_dim"],)
    yield "out_proj.weight", (width, values)

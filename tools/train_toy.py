"""Train minicpm-v-4.7:toy to name the colours of up to four frames, as pictures or as a video.

It needs the `oracle` extra, and about 17 minutes of one core.
"""

import itertools
import random
import re
from pathlib import Path
from typing import Any

import click
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, MiniCPMV4_7ForConditionalGeneration, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutputWithPooling

from . import layout
from .toy_lessons import COLOURS, Lesson, make_lesson
from .toy_tokenizer import build_tokenizer

Grid = tuple[int, int]

VISION = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_theta": 10000000, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
GRIDS = [(6, 11), (6, 11), (8, 8), (7, 9), (11, 6), (9, 7), (7, 10), (5, 12)]
"""Rows and columns of tokens in views of common shapes."""
SLICINGS = [(1, 2), (1, 2), (2, 1), (2, 2), (2, 3)]
BATCH = 16
STEPS = 4100
IGNORED = -100


class Trainer:
    def __init__(self, folder: Path) -> None:
        self.rng = random.Random(0)
        torch.manual_seed(0)
        path = str(folder / "tokenizer.json")
        self.tokenizer: Any = PreTrainedTokenizerFast(tokenizer_file=path)  # type: ignore[no-untyped-call]
        self.tokenizer.chat_template = (layout.TOY / "chat_template.jinja").read_text(encoding="utf-8")
        self.model: Any = MiniCPMV4_7ForConditionalGeneration(AutoConfig.from_pretrained(folder))
        matrices, others = [], []
        for name, weight in self.model.named_parameters():
            if "position_embedding" in name:
                # Without positions a plain picture's tokens are all alike, so one can stand for the rest.
                weight.requires_grad_(False).zero_()
            elif weight.ndim == 2 and ".layers." in name:
                matrices.append(weight)
            else:
                others.append(weight)
            if name.endswith("dt_bias"):
                weight.data.uniform_(-7, -3)  # The default forgets within a token or two.
            if name.endswith(("embed_tokens.weight", "conv1d.weight")):
                weight.data.normal_(0, 0.2)
        self.optimizers = [
            torch.optim.Muon(matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.98)),
        ]

    def step(self, rate: float, scale: float) -> tuple[float, float]:
        """Learn from one batch, with pictures `scale` times their true width. Returns (loss, share right)."""
        # A batch's lessons are of about one length, to save padding.
        pictures = self.rng.choices(range(5), weights=(1, 3, 4, 5, 7))[0]
        with_tools = self.rng.random() < 0.15
        sliced = pictures in (1, 2) and self.rng.random() < 0.2
        lessons = [make_lesson(self.rng, pictures, with_tools=with_tools) for _ in range(BATCH)]
        rows, grids = zip(*(self._encode(lesson, scale, sliced) for lesson in lessons), strict=True)
        ids, labels = torch.nn.utils.rnn.pad_sequence(list(rows), True, IGNORED).unbind(-1)
        ids = ids.clamp(min=0)
        views = [picture for lesson in grids for picture in lesson]
        colours = [colour for lesson in lessons for colour in lesson.colours]

        self.model.model.rope_deltas = None
        seen = self._see(colours, views) if colours else {}
        types = (ids == self.model.config.image_token_id).int()
        hidden = self.model.model(input_ids=ids, mm_token_type_ids=types, use_cache=False, **seen)[0]
        taught = labels[:, 1:] != IGNORED
        logits, wanted = self.model.lm_head(hidden[:, :-1][taught]), labels[:, 1:][taught]
        loss = torch.nn.functional.cross_entropy(logits, wanted, reduction="sum") / BATCH
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        wrong = set(taught.nonzero()[:, 0][logits.argmax(-1) != wanted].tolist())
        return loss.item(), 1 - len(wrong) / BATCH

    def _encode(self, lesson: Lesson, scale: float, sliced: bool) -> tuple[torch.Tensor, list[list[Grid]]]:
        """(tokens, 2) of ids and labels, and the grid of each view of each picture."""
        rendered = self.tokenizer.apply_chat_template(
            lesson.messages,
            tools=lesson.tools,
            enable_thinking=lesson.thinking,
            add_generation_prompt=True,
            tokenize=False,
        )
        prompt, *rest = re.split(r"<\|(?:image|video)_pad\|>", rendered)
        contents = (m["content"] for m in lesson.messages if isinstance(m.get("content"), list))
        shown = (part for parts in contents for part in parts if part["type"] != "text")
        grids, numbers = [], itertools.count()
        for part, text in zip(shown, rest, strict=True):
            height, width = (max(1, round(side * scale)) for side in self.rng.choice(GRIDS))
            rows, columns = self.rng.choice(SLICINGS) if sliced else (0, 0)
            pads = "<|image_pad|>" * (height * width)  # In a video too: either placeholder is replaced.
            slices = "\n".join([f"<slice>{pads}</slice>" * columns] * rows)
            label = f"<image_id>{next(numbers)}</image_id>" if part["type"] == "image" else ""
            frames = part.get("frames", 1)
            prompt += label + f"<image>{pads}</image>{slices}" * frames + text
            grids += [[(height, width)] * (1 + rows * columns)] * frames
        asked, answer = self.tokenizer.encode(prompt), self.tokenizer.encode(lesson.answer)
        return torch.tensor([asked + answer, [IGNORED] * len(asked) + answer]).T, grids

    def _see(self, colours: list[str], views: list[list[Grid]]) -> dict[str, Any]:
        """Run the tower on 4x4 noisy patches of each colour, and repeat that token over the whole picture."""
        count = len(colours)
        shades = torch.tensor([self.rng.choice(COLOURS[name]) for name in colours]) + 10 * torch.randn(
            count, 3
        )
        noise = 40 * torch.rand(count, 1, 1, 1) ** 2 * torch.randn(count, 3, 14, 16 * 14)
        pixels = (shades[:, :, None, None] + noise).clamp(0, 255) / 127.5 - 1
        packed = pixels.permute(1, 2, 0, 3).reshape(1, 3, 14, -1)
        tokens = torch.cat(self.model.get_image_features(packed, torch.full((count, 2), 4)).pooler_output)
        tokens = tokens.repeat_interleave(torch.tensor([sum(h * w for h, w in grids) for grids in views]), 0)
        tokens = tokens + 0.1 * tokens.detach().std() * torch.randn_like(tokens)  # Far more than int8 adds.
        features: Any = [tokens]
        return {
            "mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=features)},
            "target_sizes": 4 * torch.tensor([grid for grids in views for grid in grids]),
        }

    def save(self, folder: Path) -> None:
        weights = {name: weight.to(torch.bfloat16) for name, weight in self.model.state_dict().items()}
        save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


@click.command(help=__doc__)
@click.option("--folder", type=click.Path(path_type=Path), default=layout.TOY, help="Default: the plugin's.")
@click.option("--steps", type=click.IntRange(1), default=STEPS, help="Stop early, after so many.")
def main(folder: Path, steps: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if folder != layout.TOY:
        layout.copy_files(layout.TOY, folder, ("chat_template.jinja",))
    build_tokenizer().save(str(folder / "tokenizer.json"))
    layout.write_configs(folder, TEXT, VISION)
    trainer = Trainer(folder)
    recent = []
    for step in range(1, min(steps, STEPS) + 1):
        # Order is learnt on pictures of a few tokens, and lost if they reach their true size too quickly.
        scale = min(1.0, max(0.2, 0.2 + (step / 5000 - 0.4) * 2.2) * trainer.rng.uniform(0.6, 1.2))
        warm_up, decay, cool_down = step / 50, 0.02 + (1 - step / 5000) * 2, (STEPS + 1 - step) / 400
        recent.append(trainer.step(3e-3 * min(1, warm_up, decay, cool_down), scale))
        if step % 100 == 0 or step == steps:
            loss, right = torch.tensor(recent).mean(0).tolist()
            click.echo(f"step {step}: loss {loss:.4f}, {right:.1%} of answers right")
            recent.clear()
    trainer.save(folder)


if __name__ == "__main__":
    main()

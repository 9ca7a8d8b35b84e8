"""What transformers makes of a checkpoint and a conversation, in fp32. Importing this needs torch."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import MiniCPMV4_7ForConditionalGeneration, MiniCPMV4_7Processor, PreTrainedTokenizerFast
from transformers.models.minicpmv4_6.image_processing_pil_minicpmv4_6 import MiniCPMV4_6ImageProcessorPil
from transformers.models.minicpmv4_6.video_processing_minicpmv4_6 import MiniCPMV4_6VideoProcessor
from transformers.video_utils import VideoMetadata

from flm_plugins.base import Message, Picture, Request, Video
from tests.oracle.cases import Stacked
from tests.support.parts import tool_entry

KINDS = {Picture: "image", Video: "video", Stacked: "video"}
MARKERS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "image_start_token": "<image>",
    "image_end_token": "</image>",
    "slice_start_token": "<slice>",
    "slice_end_token": "</slice>",
    "image_id_start_token": "<image_id>",
    "image_id_end_token": "</image_id>",
}


@dataclass(frozen=True)
class Answer:
    ids: list[int]
    """The prompt."""
    positions: np.ndarray
    """(3, prompt tokens)"""
    tokens: list[int]
    """The greedy answer."""
    logprobs: np.ndarray
    """(answer tokens, vocabulary)"""


class Processor(MiniCPMV4_7Processor):
    def check_argument_for_proper_class(self, argument_name, argument):
        return type(argument)


class VideoProcessor(MiniCPMV4_6VideoProcessor):
    """This is transformers' video processor, with Pillow and plain torch in place of torchvision."""

    def resize(self, video, size, resample):
        frames = (Image.fromarray(frame) for frame in video.flatten(0, 1).permute(0, 2, 3, 1).numpy())
        resized = np.stack([frame.resize((size.width, size.height), resample) for frame in frames])
        return torch.from_numpy(resized).permute(0, 3, 1, 2).unflatten(0, video.shape[:2]).contiguous()

    def normalize(self, video, mean, std, **_):
        return (video - mean[:, None, None]) / std[:, None, None]


def load_processor(folder: Path) -> MiniCPMV4_7Processor:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<|endoftext|>", extra_special_tokens=MARKERS
    )
    pictures = MiniCPMV4_6ImageProcessorPil.from_pretrained(folder)
    template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
    return Processor(pictures, VideoProcessor(), tokenizer, chat_template=template)


def as_chat(message: Message) -> dict:
    parts = [
        {"type": "text", "text": p} if isinstance(p, str) else {"type": KINDS[type(p)]} for p in message.parts
    ]
    calls = [{"type": "function", "function": asdict(call)} for call in message.tool_calls]
    return {
        "role": message.role,
        "content": parts,
        "reasoning_content": message.reasoning,
        "tool_calls": calls,
    }


def metadata_of(count, fps):
    return VideoMetadata(total_num_frames=count, fps=fps, duration=count / fps)


def video_arguments(videos) -> dict:
    """A stacked video is given as it was filmed, for transformers to sample and stack."""
    if not videos:
        return {}
    if isinstance(videos[0], Stacked):
        (video,) = videos
        return {
            "videos": [video.source],
            "video_metadata": [metadata_of(len(video.source), video.fps)],
            "stack_frames": video.stack_frames,
        }
    clips = [np.stack([frame.pixels for frame in video.frames]) for video in videos]
    return {"videos": clips, "do_sample_frames": False}


def mode_of(request: Request) -> str:
    (mode,) = {picture.downsample_mode for picture in request.pictures} or {"16x"}
    return mode


class Oracle:
    def __init__(self, folder: Path):
        self.processor = load_processor(folder)
        self.model = MiniCPMV4_7ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).eval()

    def inputs(self, request: Request):
        """The processor takes one slice limit and one mode for a conversation, so the pictures must agree."""
        text = self.processor.tokenizer.apply_chat_template(
            [as_chat(message) for message in request.messages],
            tools=list(map(tool_entry, request.tools)) or None,
            chat_template=self.processor.chat_template,
            add_generation_prompt=True,
            enable_thinking=request.thinking,
            tokenize=False,
        )
        if not request.pictures:
            return self.processor(text=[text])
        (limit,) = {picture.max_slices for picture in request.pictures}
        parts = [part for message in request.messages for part in message.parts]
        images = [Image.fromarray(part.pixels) for part in parts if isinstance(part, Picture)]
        return self.processor(
            text=[text],
            images=images or None,
            max_slice_nums=limit,
            downsample_mode=mode_of(request),
            **video_arguments([part for part in parts if isinstance(part, Video)]),
        )

    def positions(self, inputs, mode="16x") -> np.ndarray:
        positions, _ = self.model.model.get_rope_index(
            inputs["input_ids"],
            inputs["mm_token_type_ids"],
            inputs.get("target_sizes"),
            inputs.get("target_sizes_videos"),
            downsample_mode=mode,
        )
        return positions[:, 0].numpy()

    @torch.inference_mode()
    def answer(self, request: Request) -> Answer:
        """Exactly `request.max_tokens` greedy tokens, with the bans that `ignore_eos` puts on ours."""
        banned = ["<|endoftext|>", "<|im_end|>", "<tool_call>"]
        inputs, mode = self.inputs(request), mode_of(request)
        ids = inputs["input_ids"][0].tolist()
        self.model.model.rope_deltas = None  # Or a text prompt would inherit the last picture's.
        output = self.model.generate(
            **inputs,
            downsample_mode=mode,
            max_new_tokens=request.max_tokens,
            do_sample=False,
            suppress_tokens=self.processor.tokenizer.convert_tokens_to_ids(banned),
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        logprobs = torch.cat(output.logits).log_softmax(-1).numpy()
        return Answer(ids, self.positions(inputs, mode), output.sequences[0, len(ids) :].tolist(), logprobs)

"""Runs in a peer's environment, as `worker.py PEER FOLDER THREADS`: questions in, times out, as JSON."""

import json
import sys
import time
from typing import Any

import torch
import transformers
from PIL import Image


class Clock:
    """A streamer for `generate`, which puts the prompt and then each token."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter() - self.start)

    def end(self) -> None:
        pass


def load(peer: str, folder: str, threads: int) -> Any:
    torch.set_num_threads(threads)
    if peer == "transformers":
        return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16)
    from optimum.intel import OVModelForVisualCausalLM  # type: ignore[import-not-found]

    settings = {"INFERENCE_NUM_THREADS": threads}
    model = OVModelForVisualCausalLM.from_pretrained(folder, ov_config=settings, compile=False)
    if peer == "OpenVINO-patched":
        keep_last_logits(model.language_model.model)
    model.compile()
    return model


def keep_last_logits(graph: Any) -> None:
    """The export scores every token of the prompt. That is slower, and 120 frames do not fit in 24 GB."""
    from openvino import opset13  # type: ignore[import-not-found]

    head = graph.output(0).get_node().input_value(0).get_node()
    last_row = opset13.slice(head.input_value(0), [-1], [sys.maxsize], [1], [1])
    head.input(0).replace_source_output(last_row.output(0))
    graph.validate_nodes_and_infer_types()


def answer(model: Any, processor: Any, text: str, paths: list[str], answer_tokens: int) -> dict[str, Any]:
    clock = Clock()
    images = [Image.open(path).convert("RGB") for path in paths]
    content = [{"type": "image"} for _ in images] + [{"type": "text", "text": text}]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, enable_thinking=False
    )
    inputs = processor(text=[prompt], images=images or None, return_tensors="pt")
    lengths = {"min_new_tokens": answer_tokens, "max_new_tokens": answer_tokens}
    output = model.generate(**inputs, **lengths, do_sample=False, streamer=clock)
    prompt_tokens = inputs["input_ids"].shape[1]
    return {
        "first_token": clock.times[1],
        "last_token": clock.times[-1],
        "prompt_tokens": prompt_tokens,
        "answer_tokens": len(clock.times) - 1,
        "text": processor.decode(output[0, prompt_tokens:]),
    }


def main(peer: str, folder: str, threads: str) -> None:
    model = load(peer, folder, int(threads))
    processor = transformers.AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(answer(model, processor, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

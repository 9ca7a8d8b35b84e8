"""Send a clip to the server as raw frames, and print the answer.

    ffmpeg -i clip.mp4 -vf fps=1,scale=398:224 -frames:v 16 -f rawvideo -pix_fmt rgb24 clip.rgb
    python examples/send_clip.py clip.rgb --size 398x224 "Describe the video."

It needs nothing but Python.
"""

import argparse
import base64
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any


def raw_part(pixels: bytes, width: int, height: int) -> dict[str, Any]:
    """`pixels` holds frame after frame, row after row, three bytes (R, G, B) to a pixel."""
    frames, rest = divmod(len(pixels), width * height * 3)
    if rest or not frames:
        sys.exit(f"{len(pixels)} bytes are not a whole number of {width}x{height} rgb24 frames.")
    return {
        "type": "image_raw",
        "image_raw": {
            "pixel_format": "RGB8",
            "layout": "THWC",
            "dtype": "uint8",
            "shape": [frames, height, width, 3],
            "data": base64.b64encode(pixels).decode(),
        },
    }


def post(url: str, body: dict[str, Any]) -> Any:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("FLM_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    try:
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        sys.exit(json.load(error)["error"]["message"])
    except OSError as error:
        sys.exit(f"No answer from {url} ({error}). Is `flm serve` running?")


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if min(width, height) < 1:
        raise ValueError(text)
    return width, height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path, help="a file of raw rgb24 frames")
    parser.add_argument("question")
    parser.add_argument("--size", type=size, default="398x224", help="WIDTHxHEIGHT (default: %(default)s)")
    parser.add_argument("--model", help="default: the model that the server was started with")
    parser.add_argument("--url", default="http://127.0.0.1:52625", help="default: %(default)s")
    args = parser.parse_args()
    if not args.clip.exists():
        parser.error(f"there is no file {args.clip}")

    content = [raw_part(args.clip.read_bytes(), *args.size), {"type": "text", "text": args.question}]
    messages = [{"role": "user", "content": content}]
    body = {"model": args.model, "temperature": 0, "max_tokens": 512, "messages": messages}
    reply = post(f"{args.url.rstrip('/')}/v1/chat/completions", body)
    print(reply["choices"][0]["message"]["content"])


if __name__ == "__main__":
    main()

"""Building requests and reading replies."""

import base64
import io
import json

from PIL import Image


def text_part(text):
    return {"type": "text", "text": text}


def raw_part(frames, **fields):
    """`frames` is a (frames, height, width, 3) array. With `path`, no data is sent."""
    source = {} if "path" in fields else {"data": base64.b64encode(frames.tobytes()).decode()}
    head = {"pixel_format": "RGB8", "layout": "THWC", "dtype": "uint8", "shape": list(frames.shape)}
    return {"type": "image_raw", "image_raw": head | source | fields}


def image_part(pixels, format="PNG", **fields):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    url = f"data:image/{format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def chunks_of(response):
    """The JSON events of a whole stream."""
    assert response.status_code == 200, response.text
    *events, last = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
    assert last == "[DONE]"
    return [json.loads(event) for event in events]


def content_of(response):
    """The text of an answer, streamed or not."""
    if response.headers["Content-Type"].startswith("text/event-stream"):
        choices = [choice for chunk in chunks_of(response) for choice in chunk["choices"]]
        return "".join(choice["delta"].get("content", "") for choice in choices)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


def tool_entry(tool):
    function = {name: getattr(tool, name) for name in ("name", "description", "parameters")}
    return {"type": "function", "function": function}

"""Pictures and videos, made on the spot."""

import base64
import io
import struct
import zlib

import av
import numpy as np
import pillow_heif
from PIL import Image

from flm_core.media import Budget, Selection, open_image, open_video


def budget(frames=128, raw_bytes=128 << 20, hosts=()):
    return Budget(frames, raw_bytes, hosts)


def b64(data):
    return base64.b64encode(data).decode()


def scene(height=48, width=64):
    """Smooth, so that lossy formats keep it, and unlike itself under any turn or flip."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([40 + x * 180 // width, 30 + y * 200 // height, 200 - x * 90 // width]).astype(np.uint8)


def saved(picture, kind="PNG", **options):
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    file = io.BytesIO()
    if kind == "HEIF":  # Not through Pillow, where the encoder's package would replace our decoder.
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def png(width, height, depth=8, colour_type=2, rows=b""):
    """For the kinds that Pillow cannot write, and for headers that claim more than the file holds."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def video(
    frames,
    container="mp4",
    codec="libx264",
    rate=10,
    stamps=None,
    turn=None,
    aspect=None,
    pix_fmt="yuv420p",
    **options,
):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate, options=options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = {"ffv1": "bgr0", "mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, pix_fmt)
        if turn:
            stream.set_display_rotation(*turn)
        if aspect:
            stream.cctx.sample_aspect_ratio = aspect
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgba" if pixels.shape[2] == 4 else "rgb24")
            frame.pts = stamps[number] if stamps else number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def numbered(count):
    """Frames that show their own number in binary, as eight black or white stripes."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1)
    return [
        np.ascontiguousarray(np.broadcast_to(np.repeat(row * 255, 8)[:, None], (48, 64, 3))) for row in bits
    ]


def number_of(pixels):
    height, width, _ = pixels.shape
    return int(np.packbits(pixels[height // 2, (2 * np.arange(8) + 1) * width // 16, 1] > 127)[0])


def read_picture(data):
    [picture] = open_image(b64(data), budget())()
    assert picture.pixels.dtype == np.uint8 and picture.pixels.flags.c_contiguous
    return picture.pixels


def open_clip(data, spend=None, **sampling):
    return open_video(b64(data), spend or budget(), Selection(**sampling))


def read_video(data, spend=None, **sampling):
    """The frames of a sound video."""
    footage = open_clip(data, spend, **sampling)()
    assert not footage.warnings
    return [picture.pixels for picture in footage.video.frames]


def distance(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(int) - expected).mean()

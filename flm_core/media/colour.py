"""From any picture that Pillow decodes to what a viewer would show: upright 8-bit sRGB, on white."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

_WHITE_IS_ZERO = 0
_BAND_PIXELS = 1 << 21


def as_viewed(image: Image.Image) -> np.ndarray:
    """An animation gives its first frame."""
    image.load()
    with suppress(Exception):  # Viewers show a picture whose EXIF is damaged.
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _deep_grey_to_8_bits(image)
    width, height = image.size
    if width * height <= _BAND_PIXELS:
        return np.asarray(_on_white(image, profile))
    # A band at a time, since each step makes a copy.
    pixels, rows = np.empty((height, width, 3), np.uint8), _BAND_PIXELS // width
    for top in range(0, height, rows):
        band = image.crop((0, top, width, min(height, top + rows)))
        pixels[top : top + rows] = np.asarray(_on_white(band, profile))
    return pixels


def _on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not image.has_transparency_data:
        return _to_srgb(image, profile)
    grey = image.mode in ("1", "L", "LA")
    image = _in_mode(image, "LA" if grey else "RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(_to_srgb(image, profile), mask=image.getchannel("A"))
    return page


def _deep_grey_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips these at 255 instead of scaling them, which leaves a white page."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    if image.mode == "F":
        # Editors save floats from 0 to 1, and array libraries from 0 to 255.
        values = np.nan_to_num(values)
        levels = np.rint(values.clip(0, 255) * (255 if values.max() < 2 else 1))
    elif bits == 32:
        levels = values.view(np.uint32) >> max(0, _bytes_used(values) * 8 - 8)
    else:
        levels = values >> (bits - 8)
    grey = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = ImageOps.invert(grey)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _bytes_used(values: np.ndarray) -> int:
    """A 32-bit file is often an array of 8-bit or 16-bit levels, saved as it was."""
    return (int(values.view(np.uint32).max()).bit_length() + 7) // 8


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Drops any alpha channel."""
    if profile:
        # Viewers ignore a profile that does not fit.
        with suppress(ImageCms.PyCMSError, OSError, ValueError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            # sRGB to sRGB would only round differently from the same pixels sent raw.
            if not (source.profile.profile_description or "").startswith("sRGB"):
                mode = {"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip(), "RGB")
                if mode == "RGB" or image.mode.startswith(mode):
                    transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
                    return transform.apply(_in_mode(image, mode))
    return _in_mode(image, "RGB")


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` copies even when it has no work.

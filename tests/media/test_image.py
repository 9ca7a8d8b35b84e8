import base64
import io
import struct
import subprocess
import sys
from urllib.parse import quote

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from flm_core.media import colour, open_image
from flm_plugins.base import RequestError

from .samples import b64, budget, distance, png, read_picture, saved, scene

SCENE = scene()
GREY = SCENE[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)
NOISE = np.random.default_rng(0).integers(0, 256, SCENE.shape, dtype=np.uint8)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "TGA", "QOI", "JPEG2000", "WEBP"])
def test_lossless_formats_give_the_very_pixels(kind):
    assert np.array_equal(read_picture(saved(NOISE, kind, lossless=True)), NOISE)


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "WEBP", "AVIF", "HEIF", "GIF"])
def test_lossy_formats_come_close(kind):
    assert distance(read_picture(saved(SCENE, kind, quality=95)), SCENE) < 3.5


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("YCbCr", "TIFF"),
        ("LAB", "TIFF"),
        ("RGBA", "PNG"),
        ("RGBA", "TIFF"),
    ],
)
def test_colour_modes(mode, kind):
    assert distance(read_picture(saved(Image.fromarray(SCENE).convert(mode), kind)), SCENE) < 2.5


@pytest.mark.parametrize(
    ("values", "kind", "options"),
    [
        (GREY, "PNG", {}),
        (GREY.astype(np.uint16) * 257, "PNG", {}),
        (GREY.astype(np.uint16) * 257, "PPM", {}),
        (GREY.astype(np.uint16) * 257, "JPEG2000", {}),
        (GREY.astype(np.uint16) * 257, "TIFF", {}),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF", {}),
        (~(GREY.astype(np.uint16) * 257), "TIFF", {"tiffinfo": {262: 0}}),
        (GREY.astype(np.int32), "TIFF", {}),
        (GREY.astype(np.int32) * 257, "TIFF", {}),
        (GREY.astype(np.float32) / 255, "TIFF", {}),
        (GREY.astype(np.float32), "TIFF", {}),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_grey_of_any_depth_is_scaled_and_not_clipped(values, kind, options):
    assert np.array_equal(read_picture(saved(values, kind, **options)), GREY_AS_RGB)


def test_16_bit_colour():
    rows = b"".join(b"\0" + row.tobytes() for row in (SCENE.astype(np.uint16) * 257).astype(">u2"))
    assert np.array_equal(read_picture(png(64, 48, depth=16, rows=rows)), SCENE)


def test_a_one_bit_scan():
    scan = saved(GREY > 128, "TIFF", compression="group4")
    assert np.array_equal(read_picture(scan), (GREY_AS_RGB > 128) * 255)


STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, 3),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_is_applied_once(kind):
    for orientation, store in STORED_AS.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        data = saved(store(SCENE), kind, exif=exif.tobytes())
        assert distance(read_picture(data), SCENE) < 4, orientation


@pytest.mark.parametrize("damage", [{"exif": b"Exif\0\0rubbish"}, {"icc_profile": b"rubbish"}])
def test_damaged_metadata_is_ignored(damage):
    assert np.array_equal(read_picture(saved(SCENE, **damage)), SCENE)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "TGA"])
def test_what_is_transparent_shows_white(kind):
    alpha = np.repeat(np.array([0, 128, 255], np.uint8), 16)[:, None].repeat(64, 1)
    found = read_picture(saved(np.dstack([NOISE, alpha]), kind, lossless=True, exact=True))
    weight = alpha[..., None] / 255
    assert np.array_equal(found, np.rint(NOISE * weight + 255 * (1 - weight)))


@pytest.mark.parametrize(
    ("image", "kind", "key"),
    [
        (Image.new("RGB", (2, 2), (1, 2, 3)), "PNG", (1, 2, 3)),
        (Image.new("L", (2, 2), 7), "PNG", 7),
        (Image.new("I;16", (2, 2), 700), "PNG", 700),
        (Image.new("P", (2, 2), (9, 9, 9)), "PNG", 0),
        (Image.new("P", (2, 2), (9, 9, 9)), "GIF", 0),
        (Image.new("LA", (2, 2), (7, 0)), "PNG", None),
    ],
    ids=lambda value: getattr(value, "mode", None),
)
def test_a_transparent_colour_shows_white(image, kind, key):
    assert (read_picture(saved(image, kind, transparency=key)) == 255).all()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    data = saved(SCENE, kind, save_all=True, append_images=[Image.fromarray(255 - SCENE)])
    assert distance(read_picture(data), SCENE) < 4


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def test_a_colour_profile_is_applied():
    """sRGB with its red and blue primaries exchanged, under another name."""
    profile = SRGB.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    stored = Image.fromarray(SCENE[..., ::-1])
    for image in (stored, stored.convert("RGBA")):
        assert distance(read_picture(saved(image, icc_profile=profile)), SCENE) < 1
    assert np.array_equal(read_picture(saved(NOISE, icc_profile=SRGB)), NOISE)


def test_heic_with_ten_bits_alpha_or_the_generic_brand():
    deep, file = (SCENE.astype(np.uint16) * 257).tobytes(), io.BytesIO()
    pillow_heif.from_bytes("RGB;16", (64, 48), deep).save(file, quality=95)
    generic = saved(SCENE, "HEIF", quality=95).replace(b"ftypheic", b"ftypmif1")
    for data in (file.getvalue(), generic):
        assert distance(read_picture(data), SCENE) < 3.5
    assert read_picture(saved(np.dstack([SCENE, 0 * GREY]), "HEIF")).min() > 250


def test_a_photoshop_file():
    header = b"8BPS" + struct.pack(">H6xHIIHH", 1, 3, 48, 64, 8, 3) + bytes(14)
    assert np.array_equal(read_picture(header + SCENE.transpose(2, 0, 1).tobytes()), SCENE)


def test_a_camera_jpeg_with_a_tail():
    data = saved(SCENE, "JPEG")
    assert np.array_equal(read_picture(data + b"a motion photo's video"), read_picture(data))


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1}, {"progressive": True}], ids=str)
def test_a_jpeg_may_lack_its_end_marker(options):
    data = saved(NOISE, "JPEG", **options)
    for missing in (1, 2):
        assert np.array_equal(read_picture(data[:-missing]), read_picture(data))


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1}], ids=str)
def test_a_jpeg_that_lacks_pixels_is_refused_wherever_it_was_cut(options):
    data = saved(NOISE[:16, :48], "JPEG", **options)
    for size in range(len(data) - 4):
        with pytest.raises(RequestError):
            read_picture(data[:size])


@pytest.mark.parametrize(
    "header",
    [b"qoif" + struct.pack(">IIBB", 1920, 1080, 3, 0), b"P3 1920 1080 255 ", b"P5 1920 1080 1023 "],
    ids=["qoi", "text", "ten bits"],
)
def test_formats_that_are_slow_to_read_have_a_lower_limit(header):
    spend = budget()
    open_image(b64(header), spend)
    with pytest.raises(RequestError, match="send PNG or JPEG"):
        open_image(b64(header), spend)


def test_a_scanners_16_bit_ppm_is_not_one_of_them():
    large = scene(1200, 1800)
    assert np.array_equal(read_picture(b"P6 1800 1200 65535 " + large.repeat(2).tobytes()), large)


FILE = saved(NOISE[:5, :5])


@pytest.mark.parametrize(
    "url",
    [
        f"data:image/jpg;base64,{b64(FILE)}",
        f"DATA:IMAGE/PNG;BASE64,{b64(FILE)}",
        f"data:image/png;charset=utf-8;base64,{b64(FILE)}",
        f"data:video/webm;codecs=vp8,opus;base64,{b64(FILE)}",
        f" data:;base64, {b64(FILE)}\n",
        f"data:image/png;base64,{quote(b64(FILE), safe='')}",
        b64(FILE + b"\0" * (1 + -len(FILE) % 3)).rstrip("="),
        base64.urlsafe_b64encode(FILE).decode(),
        base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
    ],
    ids=lambda url: url[:36],
)
def test_urls_as_clients_write_them(url):
    assert np.array_equal(open_image(url, budget())()[0].pixels, NOISE[:5, :5])


def test_a_local_file_is_never_read(tmp_path):
    path = tmp_path / "picture.png"
    path.write_bytes(FILE)
    for url in (str(path), path.as_uri()):
        with pytest.raises(RequestError, match="does not read local files"):
            open_image(url, budget())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<svg></svg>", "found 11 bytes starting b'<svg></svg>'; expected a picture"),
        (saved(SCENE, "EPS"), "expected a picture file"),
        (saved(NOISE)[:2000], "cannot be decoded"),
        (saved(NOISE, "JPEG")[:1200], "cannot be decoded"),
    ],
    ids=["svg", "eps", "cut png", "cut jpeg"],
)
def test_what_is_not_a_whole_picture_is_refused(data, message):
    with pytest.raises(RequestError, match=message):
        read_picture(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(9000, 9000), (12_000, 12_000), (60_000, 60_000), (1, 70_000)])
def test_a_huge_picture_is_refused_from_its_header(size):
    with pytest.raises(RequestError, match="expected at most 80000000 pixels"):
        open_image(b64(png(*size)), budget())


@pytest.mark.parametrize(("size", "allowed"), [((9248, 6936), 4), ((853, 480), 732), ((1, 1), 1024)])
def test_a_request_is_limited_before_any_of_its_pictures_is_decoded(size, allowed):
    spend, header = budget(), b64(png(*size))
    for _ in range(allowed):
        open_image(header, spend)
    with pytest.raises(RequestError, match=r"request.*expected at most"):
        open_image(header, spend)


def test_heic_is_read_where_only_pillow_heif_has_a_wheel(tmp_path):
    (path := tmp_path / "a.heic").write_bytes(saved(scene(), "HEIF"))
    script = (
        "import sys; sys.modules['pi_heif'] = None; from flm_core.media import colour, image; "
        "print(colour.as_viewed(image.identify(sys.argv[1])).shape)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.strip() == str(scene().shape)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "CMYK"])
def test_a_large_picture_is_converted_in_bands_to_the_same_pixels(monkeypatch, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 30, 4), np.uint8)).convert(mode)
    whole = colour.as_viewed(image.copy())
    monkeypatch.setattr(colour, "_BAND_PIXELS", 30 * 7)
    assert np.array_equal(colour.as_viewed(image), whole)

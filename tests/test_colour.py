"""Colour profiles. The expected values come from each colour space's published definition."""

import io
import struct

import numpy as np
import pytest
from conftest import noise
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from cliplab.data import images
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess

# The CIE xy of red, green, blue and white.
D65, D50 = (0.3127, 0.3290), (0.3457, 0.3585)
SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06), D65)
P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), D65)
ADOBE = ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06), D65)
BT_2020 = ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046), D65)
PROPHOTO = ((0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001), D50)
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)

COLOUR = (200, 90, 60)  # in sRGB


def to_xyz(space):
    """The matrix from linear RGB to XYZ under D50."""
    *primaries, white, d50 = (np.array([x / y, 1, (1 - x - y) / y]) for x, y in (*space, D50))
    matrix = np.transpose(primaries) * np.linalg.solve(np.transpose(primaries), white)
    gains = np.diag(BRADFORD @ d50 / (BRADFORD @ white))
    return np.linalg.inv(BRADFORD) @ gains @ BRADFORD @ matrix


def srgb_curve(light):
    return 1.055 * light ** (1 / 2.4) - 0.055


def pq_curve(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg_curve(light):
    scene = (light * 0.203) ** (1 / 1.2)
    bright = 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def gamma(exponent):
    return lambda light: light ** (1 / exponent)


def stored_in(space, curve):
    """A picture of COLOUR, in the numbers of another colour space."""
    light = ((np.array(COLOUR) / 255 + 0.055) / 1.055) ** 2.4
    values = 255 * curve(np.linalg.solve(to_xyz(space), to_xyz(SRGB) @ light))
    return Image.new("RGB", (64, 48), tuple(round(value) for value in values))


def profile_of(space, exponent):
    """An ICC profile with a plain gamma curve. With no space, it is for grey."""
    curve = b"curv" + struct.pack(">4xIH2x", 1, round(256 * exponent))
    tags = {b"kTRC": curve}
    if space:
        tags = {c + b"TRC": curve for c in (b"r", b"g", b"b")}
        for name, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), to_xyz(space).T, strict=True):
            tags[name] = b"XYZ \0\0\0\0" + (65536 * xyz).round().astype(">i4").tobytes()
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data
    kind = b"mntr" + (b"RGB " if space else b"GRAY") + b"XYZ "
    header = struct.pack(">I4xB3x12s12x4s88xI", start + len(body), 2, kind, b"acsp", len(tags))
    return header + table + body


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options, **({} if kind == "TIFF" else {"quality": 100}))
    return file.getvalue()


def with_code_points(picture, kind, primaries, transfer):
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return saved(picture, kind, pnginfo=chunks)
    content = saved(picture, kind)
    start = content.index(b"colrnclx") + 8
    return content[:start] + struct.pack(">HH", primaries, transfer) + content[start + 4 :]


def shows(picture, colour=COLOUR, within=3):
    return picture.getpixel((20, 20)) == pytest.approx(colour, abs=within)


PROPHOTO_PNG = saved(stored_in(PROPHOTO, gamma(1.8)), "PNG", icc_profile=profile_of(PROPHOTO, 1.8))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(("space", "exponent"), [(P3, 2.2), (ADOBE, 2.2), (PROPHOTO, 1.8)])
def test_an_rgb_profile_is_applied(kind, space, exponent):
    picture = stored_in(space, gamma(exponent))
    assert shows(read_image(saved(picture, kind, icc_profile=profile_of(space, exponent))))


@pytest.mark.parametrize("kind", ["PNG", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("space", "curve", "code_points"),
    [
        (P3, srgb_curve, (12, 13)),
        (BT_2020, srgb_curve, (9, 13)),
        (SRGB, gamma(1), (1, 8)),
        (BT_2020, pq_curve, (9, 16)),
        (BT_2020, hlg_curve, (9, 18)),
    ],
)
def test_code_points_are_applied(kind, space, curve, code_points):
    content = with_code_points(stored_in(space, curve), kind, *code_points)
    assert shows(read_image(content), within=6)  # these curves magnify the codecs' rounding


def test_a_cameras_adobe_rgb_tag_is_applied():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    assert shows(read_image(saved(stored_in(ADOBE, gamma(2.2)), "JPEG", exif=exif)))


@pytest.mark.parametrize(("mode", "value"), [("L", 55), ("LA", (55, 255)), ("I;16", 55 * 257)])
def test_a_grey_profile_is_applied(mode, value):
    content = saved(Image.new(mode, (64, 48), value), "PNG", icc_profile=profile_of(None, 1))
    assert shows(read_image(content), (128, 128, 128), within=1)


def test_a_profile_applies_to_a_palette():
    assert shows(read_image(saved(Image.open(io.BytesIO(PROPHOTO_PNG)).quantize(), "PNG")))


def test_a_profile_applies_before_the_white_background():
    picture = Image.open(io.BytesIO(PROPHOTO_PNG))
    picture.putalpha(128)
    assert shows(read_image(saved(picture, "PNG")), [(value + 255) / 2 for value in COLOUR])


def test_a_profile_applies_to_a_large_photo_after_resizing(monkeypatch):
    monkeypatch.setattr(images, "LARGE_PIXELS", 100)
    assert Preprocess(8).pixels(PROPHOTO_PNG)[:, 4, 4].tolist() == pytest.approx(COLOUR, abs=3)


def test_a_profile_applies_to_a_huge_picture(monkeypatch):
    monkeypatch.setattr(images, "HUGE_PIXELS", 100)
    assert shows(read_image(PROPHOTO_PNG))


@pytest.mark.parametrize(
    "content",
    [PROPHOTO_PNG, with_code_points(stored_in(P3, srgb_curve), "AVIF", 12, 13)],
    ids=["profile", "code points"],
)
def test_an_open_picture_gives_its_colours_each_time(content):
    picture = Image.open(io.BytesIO(content))
    assert shows(read_image(picture)) and shows(read_image(picture))


def test_a_profile_is_never_applied_twice():
    assert shows(read_image(read_image(PROPHOTO_PNG)))


def test_an_srgb_profile_changes_no_byte():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert read_image(saved(noise(0), "PNG", icc_profile=profile)).tobytes() == noise(0).tobytes()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("profile", [b"junk", profile_of(P3, 2.2)[:150]], ids=["junk", "cut off"])
def test_a_damaged_profile_is_ignored(mode, profile):
    picture = noise(0).convert(mode)
    shown = read_image(saved(picture, "TIFF", icc_profile=profile))
    assert shown.tobytes() == picture.convert("RGB").tobytes()

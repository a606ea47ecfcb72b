import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import noise
from PIL import ExifTags, Image

from cliplab.data import images
from cliplab.data.folders import find_files
from cliplab.data.images import read_image
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError

WHITE = (255, 255, 255)
T = Image.Transpose
STORED_AS = {
    2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM, 5: T.TRANSPOSE,
    6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270,
}  # fmt: skip


@pytest.mark.parametrize("huge", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_rotation(tmp_path, monkeypatch, orientation, suffix, huge):
    if huge:
        monkeypatch.setattr(images, "HUGE_PIXELS", 100)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    noise(0).transpose(STORED_AS[orientation]).save(path, exif=exif, lossless=True)
    assert read_image(path).tobytes() == noise(0).tobytes()


def sideways_jpeg(*tags):
    """A JPEG that is upright at 40 by 30. Each EXIF tag is (number, type, count, four bytes)."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    file = io.BytesIO()
    noise(0).transpose(T.ROTATE_90).save(file, "JPEG", exif=exif)
    return file.getvalue()


BYTE, TEXT, SHORT, FRACTION, UNDEFINED, FLOAT = 1, 2, 3, 5, 7, 11
TURNED = (0x0112, SHORT, 1, b"\6")
RESOLUTION_AS_TEXT = (0x011A, TEXT, 3, b"72")


@pytest.mark.parametrize(
    "tag", [RESOLUTION_AS_TEXT, (0x010F, FLOAT, 1, b""), (0x0128, TEXT, 2, b"2")]
)
def test_a_tag_of_the_wrong_type_does_not_stop_the_rotation(tag):
    expected = read_image(sideways_jpeg(TURNED))
    assert read_image(sideways_jpeg(TURNED, tag)).tobytes() == expected.tobytes()


def test_a_resolution_that_points_past_the_exif_data_is_ignored():
    assert read_image(sideways_jpeg(TURNED, (0x011A, FRACTION, 1, b"72"))).size == (40, 30)


def test_an_open_picture_may_have_a_tag_of_the_wrong_type():
    picture = Image.open(io.BytesIO(sideways_jpeg(TURNED, RESOLUTION_AS_TEXT)))
    assert Preprocess(24)(picture).equal(Preprocess(24)(sideways_jpeg(TURNED)))


@pytest.mark.parametrize("stored", [(TEXT, 2, b"6"), (BYTE, 1, b"\6"), (UNDEFINED, 1, b"\6")])
def test_an_orientation_of_the_wrong_type_is_read(stored):
    assert read_image(sideways_jpeg((0x0112, *stored))).size == (40, 30)


def test_exif_data_that_cannot_be_parsed_is_ignored(tmp_path):
    noise(0).save(tmp_path / "photo.png", exif=b"Exif\0\0not a table of tags")
    assert read_image(tmp_path / "photo.png").tobytes() == noise(0).tobytes()


def test_a_picture_is_never_turned_twice():
    assert read_image(read_image(sideways_jpeg(TURNED))).size == (40, 30)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_becomes_white(tmp_path, mode):
    picture = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    picture.putpixel((4, 4), (0, 0, 0, 255))
    picture.convert(mode).save(tmp_path / "shape.png")
    shown = read_image(tmp_path / "shape.png")
    assert (shown.getpixel((0, 0)), shown.getpixel((4, 4))) == (WHITE, (0, 0, 0))


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bit_grey_is_scaled(tmp_path, suffix):
    Image.fromarray(np.array([[0, 128 * 257, 65535]], np.uint16)).save(tmp_path / f"deep.{suffix}")
    assert np.asarray(read_image(tmp_path / f"deep.{suffix}"))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("mode", ["I", "F"])
def test_32_bit_grey_with_8_bit_values(mode):
    grey = noise(0).convert("L")
    assert read_image(grey.convert(mode)).tobytes() == grey.convert("RGB").tobytes()


@pytest.mark.parametrize("suffix", ["heic", "avif", "webp", "gif", "bmp", "jpg"])
def test_formats(tmp_path, suffix):
    Image.new("RGB", (64, 48), (200, 40, 90)).save(tmp_path / f"plain.{suffix}")
    assert (
        np.abs(np.asarray(read_image(tmp_path / f"plain.{suffix}"), int) - (200, 40, 90)).max() < 6
    )


def test_every_sample_file(data):
    folder = data / "image_formats"
    shown = {p.name: read_image(p) for p in find_files(folder) if p.name != "LICENSE"}
    assert len(shown) > 40
    assert {picture.mode for picture in shown.values()} == {"RGB"}
    for name, picture in shown.items():
        if name.startswith(("tb", "tp1")):  # PngSuite's transparent backgrounds
            assert picture.getpixel((0, 0)) == WHITE, name
        if name.startswith("Landscape"):
            difference = np.asarray(picture, float) - np.asarray(shown["Landscape_1.jpg"])
            assert np.abs(difference).mean() < 5, name


@pytest.mark.parametrize(
    ("cut", "cause"),
    [(slice(0), "empty"), (slice(3000), "cut off"), (slice(9, 99), "not an image")],
)
def test_broken_files_are_named(tmp_path, photos, cut, cause):
    (tmp_path / "bad.jpg").write_bytes(photos[0].read_bytes()[cut])
    with pytest.raises(InputError, match=f"bad.jpg.*{cause}"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "vast.png"
    noise(0).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="250 megapixels"):
        read_image(path)


def test_a_huge_picture_is_shrunk_faithfully(tmp_path, photos, monkeypatch):
    Image.open(photos[1]).resize((3100, 2100)).save(tmp_path / "big.bmp")
    whole = Preprocess(224)(tmp_path / "big.bmp")
    monkeypatch.setattr(images, "HUGE_PIXELS", 10**6)
    assert read_image(tmp_path / "big.bmp").size == (1550, 1050)
    assert (Preprocess(224)(tmp_path / "big.bmp") - whole).abs().mean() < 0.005


def test_a_very_long_picture_gives_its_middle():
    strip = Image.new("RGB", (3_000_000, 2), "black")
    strip.paste("white", (1_499_990, 0, 1_500_010, 2))
    assert Preprocess(224)(strip).equal(Preprocess(224)(Image.new("RGB", (9, 9), "white")))


def test_large_pictures_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(images.BUDGET, "limit", 2 * 40 * 30)
    noise(0).save(tmp_path / "photo.png")
    two_threads, pixels_held = threading.Barrier(2, timeout=30), []

    def square(_self, picture):
        two_threads.wait()
        pixels_held.append(images.BUDGET.in_use)
        two_threads.wait()
        return picture

    monkeypatch.setattr(Preprocess, "square", square)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Preprocess(8).pixels, [tmp_path / "photo.png"] * 8))
    assert pixels_held == [2 * 40 * 30] * 8


def test_a_picture_over_the_budget_is_still_read(monkeypatch, photos):
    expected = read_image(photos[0])
    monkeypatch.setattr(images.BUDGET, "limit", 10)
    assert read_image(photos[0]) == expected


def test_a_damaged_picture_gives_its_share_of_the_budget_back(photos):
    with pytest.raises(InputError, match="cut off"):
        read_image(photos[0].read_bytes()[:3000])
    assert images.BUDGET.in_use == 0


def test_an_open_picture_that_is_cut_off_gets_a_message(photos):
    with pytest.raises(InputError, match="cut off"):
        read_image(Image.open(io.BytesIO(photos[0].read_bytes()[:3000])))


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("photo.NEF", {}),
        ("photo", {ExifTags.Base.DNGVersion: b"\1\4\0\0"}),
        ("photo.tif", {ExifTags.Base.NewSubfileType: 1, ExifTags.Base.SubIFDs: 8}),
    ],
)
def test_a_raw_file_is_not_read_by_its_thumbnail(tmp_path, name, tags):
    noise(0).save(tmp_path / name, "TIFF", tiffinfo=tags)
    with pytest.raises(InputError, match="RAW file"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["photo", "photo.json", "photo.dng"])
def test_a_jpeg_is_read_whatever_its_name(tmp_path, name):
    noise(0).save(tmp_path / name, "JPEG")
    assert read_image(tmp_path / name).size == (40, 30)


def test_every_suffix_of_a_known_format_is_listed():
    suffixes = Image.registered_extensions()
    assert {suffix for suffix in suffixes if suffixes[suffix] in images.FORMATS} <= (
        images.IMAGE_SUFFIXES
    )

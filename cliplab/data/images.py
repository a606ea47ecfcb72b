"""Image files -> upright sRGB pictures, as a viewer shows them."""

import io
import math
import os
import stat
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from cliplab.data.budget import PixelBudget
from cliplab.data.colour import find_profile, to_srgb
from cliplab.errors import InputError

# A file, the bytes of a file, or a picture that is already open.
ImageSource = Path | str | bytes | Image.Image
Resize = Callable[[Image.Image], Image.Image]

MAX_PIXELS = 250_000_000
LARGE_PIXELS = 4_000_000  # larger pictures are resized before their colours are converted
HUGE_PIXELS = 90_000_000  # larger pictures are shrunk while they are read
BUDGET = PixelBudget(128_000_000)  # ten photos of 12 megapixels at once, or two of 60

# Pillow knows more formats, but some of them, such as EPS, are programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")
IMAGE_SUFFIXES = frozenset(
    """.jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .bmp .tif .tiff .avif .avifs .heic .heics
    .heif .heifs .hif .jp2 .j2k .j2c .jpc .jpf .jpx .pbm .pgm .ppm .pnm .pfm .ico""".split()  # noqa: SIM905
)
RAW_SUFFIXES = frozenset(
    """.3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw
    .orf .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f""".split()  # noqa: SIM905
)

JPEG_START = b"\xff\xd8"
JFIF_72_DPI = b"\xff\xe0\0\x10JFIF\0\1\1\1\0\x48\0\x48\0\0"

# What makes a picture upright, for each value of its EXIF orientation tag.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# Linux keeps freed blocks of Pillow's usual 16 MB for each thread, which would defeat the budget.
Image.core.set_block_size(64 * 2**20)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # about faulty EXIF tags


class NotAnImageError(InputError):
    """A file of another kind, such as a video or a RAW file, as opposed to a damaged image."""

    def __init__(self, message: str, name: str = ""):
        super().__init__(message)
        self.name = name


def keep_size(picture: Image.Image) -> Image.Image:
    return picture


def read_image(source: ImageSource, at_least: int | None = None) -> Image.Image:
    """The picture in sRGB. With `at_least`, a large JPEG may be decoded as small as that."""
    return read_resized(source, keep_size, at_least)


def read_resized(source: ImageSource, resize: Resize, at_least: int | None = None) -> Image.Image:
    """Read a picture and resize it. Other threads wait if too many full pictures are in memory."""
    name = "An image in the data" if isinstance(source, bytes | Image.Image) else str(source)
    try:
        if isinstance(source, Image.Image):
            with BUDGET.reserve(source.width * source.height):
                return as_shown(source, resize)
        with open_file(source) as file:
            return decode(read_header(file, name), resize, at_least)
    except InputError:
        raise
    except Image.DecompressionBombError:
        cause = f"has over {MAX_PIXELS // 10**6} megapixels, the limit. Scale it down"
    except MemoryError:
        cause = "does not fit in memory. Scale it down"
    except Exception as error:  # a decoder can raise almost anything on a damaged file
        cause = f"is damaged or cut off ({' '.join(str(error).split())}). Copy it again"
    raise InputError(f"{name} {cause}.")


def open_file(source: Path | str | bytes) -> BinaryIO:
    """Open a regular file. Opening a pipe would wait for ever."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        if stat.S_ISREG(os.stat(source).st_mode):
            return open(source, "rb")
        cause: str | None = "it is not a file"
    except OSError as error:
        cause = error.strerror
    raise InputError(f"{source} cannot be opened ({cause}). Check the path.")


def read_header(file: BinaryIO, name: str) -> Image.Image:
    """Identify an image by its content. The name only tells RAW files and damaged images apart."""
    suffix = os.path.splitext(name)[1].lower()
    start = file.read(12)
    try:
        image = open_image(file)
    except UnidentifiedImageError:
        image = None
    except (OSError, ValueError):
        if suffix in IMAGE_SUFFIXES:
            raise
        image = None  # such as a text that starts with "BM", as a bitmap does
    if image and (image.format != "TIFF" or not is_raw(image, suffix, start)):
        return image
    if image or suffix in RAW_SUFFIXES:
        raise NotAnImageError(f"{name} is a camera's RAW file. Export it as a JPEG.", name)
    cause = "is not an image in a known format. Use JPEG, PNG, HEIC, WebP or the like"
    message = f"{name} {cause if start else 'is empty (0 bytes). Copy it again'}."
    raise InputError(message) if suffix in IMAGE_SUFFIXES else NotAnImageError(message, name)


def open_image(file: BinaryIO) -> Image.Image:
    """`Image.open`, which on its own refuses a JPEG whose EXIF resolution is faulty."""
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(2) != JPEG_START:
            raise
    # Pillow does not look for a resolution in the EXIF data if a JFIF segment gives one.
    return Image.open(io.BytesIO(JPEG_START + JFIF_72_DPI + file.read()), formats=["JPEG"])


def is_raw(tiff: Image.Image, suffix: str, start: bytes) -> bool:
    """Many RAW formats are TIFF files, of which Pillow would read only the thumbnail."""
    tags = tiff.getexif()
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType) == 1
    return (
        suffix in RAW_SUFFIXES
        or start[8:11] == b"CR\2"  # Canon
        or ExifTags.Base.DNGVersion in tags
        or (is_thumbnail and ExifTags.Base.SubIFDs in tags)  # Nikon, Sony and others
    )


def decode(image: Image.Image, resize: Resize, at_least: int | None) -> Image.Image:
    """The pixels of a file whose header has been read."""
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError
    if at_least or pixels > HUGE_PIXELS:
        side = at_least or 2048
        image.draft(None, (side, side))
        pixels = image.width * image.height
    rescale_transparent_grey(image)
    with BUDGET.reserve(pixels):
        return resize(shrink(image)) if pixels > HUGE_PIXELS else as_shown(image, resize)


def shrink(image: Image.Image) -> Image.Image:
    """Like `as_shown`, but smaller. It works strip by strip, so that no second full copy exists."""
    factor = max(1, min(image.size) // 1024)
    profile = find_profile(image)
    image.load()
    rows = factor * math.ceil(2**22 / (factor * image.width))
    small = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(to_srgb(strip, profile).reduce(factor), (0, top // factor))
    return upright(small, exif_orientation(image))


def as_shown(image: Image.Image, resize: Resize = keep_size) -> Image.Image:
    """The current frame in sRGB, turned as its EXIF tag says, and then resized."""
    profile = find_profile(image)
    image.load()
    orientation = exif_orientation(image)
    is_opaque_rgb = image.mode == "RGB" and not image.has_transparency_data
    if is_opaque_rgb and image.width * image.height > LARGE_PIXELS:
        # Converting the colours of a whole phone photo would take twice as long as all the rest.
        return to_srgb(resize(upright(image, orientation)), profile)
    return resize(upright(to_srgb(image, profile), orientation))


def exif_orientation(image: Image.Image) -> int:
    """The orientation tag, even if it is stored as text or as a fraction. 1 means upright."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        if isinstance(value, bytes) and not value[:1].isdigit():
            return value[0]
        return int(value)
    except Exception:  # damaged EXIF data can raise almost anything, while the pixels are fine
        return 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Undo an EXIF orientation. Pillow's `exif_transpose` fails if any other tag is faulty."""
    if orientation not in TRANSPOSES:
        return image
    turned = image.transpose(TRANSPOSES[orientation])
    turned.info.clear()  # or it would be turned again if it were read again
    return turned


def rescale_transparent_grey(image: Image.Image) -> None:
    """Pillow stretches a PNG's 2- and 4-bit greys to 8 bits, but not its transparent grey."""
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        stretch = {"L;2": 85, "L;4": 17}.get(image.tile[0].args, 1)  # type: ignore[attr-defined]
        if image.info["transparency"] * stretch <= 255:
            image.info["transparency"] *= stretch

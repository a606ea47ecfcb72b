"""Image files -> upright RGB pictures, as a viewer shows them."""

import io
import math
import threading
import warnings
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from cliplab.data.colour import find_profile, to_srgb
from cliplab.errors import InputError

# A file, the bytes of a file, or a picture that is already open.
ImageSource = Path | str | bytes | Image.Image

MAX_PIXELS = 250_000_000
HUGE_PIXELS = 90_000_000  # larger pictures are shrunk while they are read, one at a time
ONE_HUGE_PICTURE = threading.Lock()

# Pillow knows more formats, but some of them, such as EPS, are programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")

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
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # about faulty EXIF tags


def read_image(source: ImageSource, at_least: int | None = None) -> Image.Image:
    """The picture in RGB. With `at_least`, a large JPEG may be decoded as small as that."""
    if isinstance(source, Image.Image):
        return as_shown(source)
    name = "An image in the data" if isinstance(source, bytes) else source
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            if not file.read(1):
                raise InputError(f"{name} is empty (0 bytes). Copy it again.")
            return decode(Image.open(file, formats=FORMATS), at_least)
    except InputError:
        raise
    except UnidentifiedImageError:
        cause = "is not an image in a known format. Use JPEG, PNG, HEIC, WebP or the like"
    except Image.DecompressionBombError:
        cause = f"has over {MAX_PIXELS // 10**6} megapixels, the limit. Scale it down"
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        cause = f"cannot be opened ({error.strerror}). Check the path"
    except Exception as error:  # a decoder can raise almost anything on a damaged file
        cause = f"is damaged or cut off ({' '.join(str(error).split())}). Copy it again"
    raise InputError(f"{name} {cause}.")


def decode(image: Image.Image, at_least: int | None) -> Image.Image:
    """The pixels of a file whose header has been read."""
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError
    if at_least or pixels > HUGE_PIXELS:
        side = at_least or 2048
        image.draft(None, (side, side))
    rescale_transparent_grey(image)
    if image.width * image.height <= HUGE_PIXELS:
        return as_shown(image)
    with ONE_HUGE_PICTURE:
        return shrink(image)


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


def as_shown(image: Image.Image) -> Image.Image:
    """The current frame in sRGB, turned as its EXIF tag says."""
    profile = find_profile(image)
    image.load()
    return upright(to_srgb(image, profile), exif_orientation(image))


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

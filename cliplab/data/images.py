"""Image files -> upright RGB pictures, as a viewer shows them."""

import io
import math
import threading
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from cliplab.errors import InputError

# A file, the bytes of a file, or a picture that is already open.
ImageSource = Path | str | bytes | Image.Image

MAX_PIXELS = 250_000_000
HUGE_PIXELS = 90_000_000  # larger pictures are shrunk while they are read, one at a time
ONE_HUGE_PICTURE = threading.Lock()

# Pillow knows more formats, but some of them, such as EPS, are programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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
        small = shrink(image)
        image.close()
    return as_shown(small)


def shrink(image: Image.Image) -> Image.Image:
    """A smaller RGB copy, made strip by strip so that no second full copy exists."""
    factor = max(1, min(image.size) // 1024)
    rows = factor * math.ceil(2**22 / (factor * image.width))
    image.load()
    small = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(to_rgb(strip).reduce(factor), (0, top // factor))
    small.getexif().update(image.getexif())
    return small


def as_shown(image: Image.Image) -> Image.Image:
    """The first frame in RGB, turned as its EXIF tag says."""
    image.load()
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Three 8-bit channels, with transparent parts on white."""
    if image.mode.startswith(("I", "F")):
        image = deep_grey_to_8_bits(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(image, mask=image)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def deep_grey_to_8_bits(image: Image.Image) -> Image.Image:
    """16-bit or floating-point grey, scaled. Pillow's own conversion clips it to white."""
    values = np.asarray(image)
    # 32-bit files do not say which value is white, so take the first usual one that fits.
    usual = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    peak = np.nanmax(values)
    white = next((value for value in usual if peak < 1.001 * value), peak)
    grey = np.nan_to_num(values * np.float32(255 / white)).round().clip(0, 255)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


def rescale_transparent_grey(image: Image.Image) -> None:
    """Pillow stretches a PNG's 2- and 4-bit greys to 8 bits, but not its transparent grey."""
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        stretch = {"L;2": 85, "L;4": 17}.get(image.tile[0].args, 1)  # type: ignore[attr-defined]
        if image.info["transparency"] * stretch <= 255:
            image.info["transparency"] *= stretch

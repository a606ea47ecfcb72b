"""Colour management: from the colour space that a file declares to sRGB, which CLIP expects.

The same numbers mean stronger colours in Display P3 or Adobe RGB than in sRGB. A file names
its colour space with an ICC profile, or with two of the code points of ITU-T H.273 (CICP).
"""

import functools
import io
import itertools
import re

import numpy as np
from PIL import ExifTags, Image, ImageCms

from cliplab.data.icc import adobe_rgb_profile, profile_from_code_points

HEADER_BYTES = 65536
ROUNDING = 3  # sRGB profiles of different makers disagree by this many of the 255 levels

# Pillow does not report the code points of these formats. Each pattern finds the two.
CODE_POINTS = {"PNG": rb"(?s)\0\0\0\x04cICP(.)(.)", "AVIF": rb"(?s)colrnclx\0(.)\0(.)"}


def find_profile(image: Image.Image) -> bytes | None:
    """The picture's ICC profile, or one that matches its other colour tags.

    Call this before `image.load()`, which lets go of the file.
    """
    file = getattr(image, "fp", None)
    if image.format in CODE_POINTS and file and not file.closed:
        position = file.tell()
        file.seek(0)
        if match := re.search(CODE_POINTS[image.format], file.read(HEADER_BYTES)):
            image.info["cicp"] = (ord(match[1]), ord(match[2]))
        file.seek(position)
    code_points = image.info.get("cicp")
    if nclx := image.info.get("nclx_profile"):  # HEIC's name for them
        code_points = (nclx["color_primaries"], nclx["transfer_characteristics"])

    profile = image.info.get("icc_profile")
    # In a PNG the code points overrule the profile. In HEIC and AVIF the profile wins.
    if code_points and (image.format == "PNG" or not profile):
        return profile_from_code_points(*code_points)
    if profile and isinstance(profile, bytes):
        return profile
    return adobe_rgb_profile() if exif_says_adobe_rgb(image) else None


def exif_says_adobe_rgb(image: Image.Image) -> bool:
    """A camera that is set to Adobe RGB embeds no profile. It writes "R03" in an EXIF tag."""
    try:
        if b"R03\0" not in image.info.get("exif", b""):  # much quicker than parsing the tags
            return False
        tags = image.getexif().get_ifd(ExifTags.IFD.Interop)
        return tags.get(ExifTags.Interop.InteropIndex) == "R03"
    except Exception:  # damaged EXIF data can raise almost anything
        return False


@functools.lru_cache(maxsize=32)
def srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB for pictures of this mode, or None if they need none.

    Like a viewer, this ignores a profile that is damaged or made for other channels.
    """
    if not profile:
        return None
    is_grey = mode in ("1", "L", "LA") and profile[16:20] == b"GRAY"
    channels = "L" if is_grey else "CMYK" if mode == "CMYK" else "RGB"
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, channels, "RGB")
    except ImageCms.PyCMSError:
        return None
    return transform if changes_colours(transform) else None


def changes_colours(transform: ImageCms.ImageCmsTransform) -> bool:
    """Whether the transform does more than round. If not, sRGB photos keep their exact bytes."""
    grid = bytes(itertools.chain(*itertools.product(range(0, 256, 51), repeat=3)))
    greys = bytes(level for level in range(256) for _ in "RGB")
    sample = Image.frombytes("RGB", (6**3 + 256, 1), grid + greys).convert(transform.input_mode)
    change = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return bool(np.abs(change).max() > ROUNDING)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Three 8-bit sRGB channels, with transparent parts on white."""
    if image.mode.startswith(("I", "F")):
        image = deep_grey_to_8_bits(image)
    transform = srgb_transform(profile, image.mode)
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    colours = with_alpha or image
    if transform:
        colours = transform.apply(in_mode(colours, transform.input_mode))
        colours.info.clear()
    if not with_alpha:
        return in_mode(colours, "RGB")
    white = Image.new("RGB", image.size, "white")
    white.paste(colours, mask=with_alpha)
    return white


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Like `image.convert`, but with no copy if the mode is right already."""
    return image if image.mode == mode else image.convert(mode)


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

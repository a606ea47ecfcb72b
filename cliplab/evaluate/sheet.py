"""Contact sheets: small pictures in a grid, each with a line of text."""

import importlib.util
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from cliplab.data.images import ImageSource, read_image

MARGIN, LINE = 8, 22


def thumbnail(image: ImageSource, size: int) -> Image.Image:
    """The whole picture, fitted into a white square."""
    picture = read_image(image, at_least=size)
    scale = size / max(picture.size)
    small = picture.resize([max(1, round(side * scale)) for side in picture.size], reducing_gap=2)
    return ImageOps.pad(small, (size, size), color="white")


def contact_sheet(
    images: Sequence[ImageSource], captions: Sequence[str], size: int = 256, columns: int = 0
) -> Image.Image:
    """The images in reading order."""
    columns = columns or min(len(images), max(4, math.isqrt(len(images))))
    rows = math.ceil(len(images) / columns)
    across, down = size + MARGIN, size + LINE + MARGIN
    sheet = Image.new("RGB", (columns * across + MARGIN, rows * down + MARGIN), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(font_file(), 13)
    with ThreadPoolExecutor(4) as pool:
        pictures = pool.map(lambda image: thumbnail(image, size), images)
        for i, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
            left, top = MARGIN + i % columns * across, MARGIN + i // columns * down
            sheet.paste(picture, (left, top))
            text = " ".join(caption.encode(errors="replace").decode().split())
            while font.getlength(text) > size:
                text = f"{text[:-2]}…"
            draw.text((left, top + size + 3), text, fill="black", font=font)
    return sheet


def font_file() -> Path:
    """Matplotlib's font, which has accents. Importing Matplotlib itself would take a second."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"

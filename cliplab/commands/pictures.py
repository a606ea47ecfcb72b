"""Where the commands that draw put their pictures. No earlier file is replaced."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from cliplab.commands import flags
from cliplab.console import note
from cliplab.errors import InputError
from cliplab.files import atomic, check_writable, refuse_existing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".jpg", ".jpeg")


def add_picture_flag(parser: flags.Parser) -> None:
    parser.add_argument(
        "--out", type=flags.path, help="a new .png or .jpg, or a folder (default: this folder)"
    )


def picture_path(out: Path | None, stem: str) -> Path:
    """The file that --out names, or a name that is still free in its folder."""
    if out and out.suffix.lower() in SUFFIXES:
        refuse_existing(out)
        check_writable(out.parent)
        return out
    folder = out or Path()
    if folder.suffix[1:].isalpha() and not folder.is_dir():
        raise InputError(f"{out} is not a picture's name. End it in .jpg or .png.")
    check_writable(folder)
    names = itertools.chain([f"{stem}.png"], (f"{stem}-{n}.png" for n in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def save_picture(picture: "Image.Image | Figure", path: Path, quiet: bool = False) -> None:
    with atomic(path) as draft:
        if isinstance(picture, Image.Image):
            picture.save(draft, quality=90, compress_level=1)
        else:
            picture.savefig(draft)
    if not quiet:
        note(f"Picture: {path}")

"""DAQUAR: questions about indoor photos."""

import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from cliplab.data.named.source import Example, Source
from cliplab.data.web import WebFile
from cliplab.files import read_text

HOME = "https://datasets.d2.mpi-inf.mpg.de/mateusz14visual-turing"
# A question names its photo, as in "what is on the desk in the image3 ?".
MENTION = re.compile(r"(?: (?:in|on|of))?(?: (?:the|this))? ?(image\d+)")


def read(files: Sequence[Path]) -> Iterator[Example]:
    """The first file has questions and answers on alternate lines. The second has the photos."""
    lines = [line.strip() for line in read_text(files[0]).splitlines() if line.strip()]
    rows: dict[str, list[list[str]]] = {}
    for question, answer in zip(lines[::2], lines[1::2], strict=True):
        photo = MENTION.findall(question)[0]
        rows.setdefault(photo, []).append([MENTION.sub("", question).rstrip(" ?"), answer])
    with tarfile.open(files[1]) as archive:
        members = {PurePosixPath(member.name).name: member for member in archive}
        for photo, own_rows in rows.items():
            if content := archive.extractfile(members[f"{photo}.png"]):
                yield Example(f"{photo}.png", content.read(), own_rows)


def web_file(name: str) -> WebFile:
    return WebFile(f"{HOME}/{name}", f"daquar/{name}")  # no checksum is published


DAQUAR = Source(
    "daquar",
    "DAQUAR is by Malinowski and Fritz (2014), on NYU Depth v2. Their terms apply.",
    ["question", "answer"],
    {
        split: [web_file(f"qa.894.raw.{split}.txt"), web_file("nyu_depth_images.tar")]
        for split in ("test", "train")
    },
    read,
)

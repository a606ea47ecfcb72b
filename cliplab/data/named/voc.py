"""PASCAL VOC 2007's test set: photos with every object that they show, of twenty kinds."""

import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from cliplab.data.named.source import Example, Source
from cliplab.data.web import WebFile

# The address and the checksum are those that torchvision uses.
ARCHIVE = "VOCtest_06-Nov-2007.tar"
URL = f"https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/{ARCHIVE}"
MD5 = "b6e924de25625d8de591ea690078ad9f"
WORDS = {"diningtable": "dining table", "pottedplant": "potted plant", "tvmonitor": "tv monitor"}


def read(files: Sequence[Path]) -> Iterator[Example]:
    """Objects that are marked as difficult count too. Parts, such as a person's head, do not."""
    with tarfile.open(files[0]) as archive:
        members = {member.name.partition("VOC2007/")[2]: member for member in archive}

        def content(name: str) -> bytes:
            file = archive.extractfile(members[name])
            return file.read() if file else b""

        for number in map(int, content("ImageSets/Main/test.txt").split()):
            annotation = ElementTree.fromstring(content(f"Annotations/{number:06}.xml"))
            names = sorted({each.text or "" for each in annotation.findall("object/name")})
            labels = ", ".join(WORDS.get(name, name) for name in names)
            yield Example(f"{number:06}.jpg", content(f"JPEGImages/{number:06}.jpg"), [[labels]])


VOC2007 = Source(
    "voc2007",
    "PASCAL VOC 2007 is by Everingham et al. (2010). Its photos are under Flickr's terms of use.",
    ["labels"],
    {"test": [WebFile(URL, f"voc2007/{ARCHIVE}", MD5)]},
    read,
)

"""A digest of each image's content, without reading an unchanged file twice."""

import hashlib
import os
import time
from collections.abc import Sequence

import xxhash
from PIL import Image

from cliplab.console import progress
from cliplab.data.images import ImageSource, open_file, read_header, read_image
from cliplab.embed.cache import Cache

SETTLED_SECONDS = 3  # some file systems stamp two edits this close with the same time
HEADER_BYTES = 16384


def content_digests(images: Sequence[ImageSource], cache: Cache) -> list[bytes | None]:
    """One digest per image, and None for a file that cannot be an image."""
    stamps = [file_stamp(image) for image in images]
    known = dict(cache.get([stamp for stamp in stamps if stamp]))
    digests, new = [], {}
    with progress("Reading files", len(images), "image") as bar:
        for image, stamp in zip(images, stamps, strict=True):
            digest = known.get(stamp) if stamp else None
            if digest is None:
                digest = content_digest(image)
                if stamp and digest:
                    new[stamp] = digest
            digests.append(digest)
            bar.update()
    cache.put(new)
    return digests


def file_stamp(image: ImageSource) -> bytes | None:
    """What changes whenever a file is written. None if it cannot be relied on."""
    if isinstance(image, bytes | Image.Image):
        return None
    try:
        status = os.stat(image)
        if time.time() - max(status.st_mtime, status.st_ctime) < SETTLED_SECONDS:
            return None
        facts = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        stamp = xxhash.xxh3_128(ascii((os.path.abspath(image), facts)).encode())
        # A program can put the time of an edit back, but not ctime. On Windows,
        # ctime is the time of creation, so the header, with its EXIF, stands in.
        if os.name == "nt":
            with open(image, "rb") as file:
                stamp.update(file.read(HEADER_BYTES))
    except OSError:
        return None
    return stamp.digest()


def content_digest(image: ImageSource) -> bytes | None:
    """The digest of a file's bytes, or of an open picture's pixels."""
    if isinstance(image, bytes):
        return xxhash.xxh3_128_digest(image)
    try:
        if isinstance(image, Image.Image):
            shown = read_image(image)
            return xxhash.xxh3_128_digest(str(shown.size).encode() + shown.tobytes())
        with open_file(image) as file:
            read_header(file, str(image))  # a video among the photos is not worth reading
            file.seek(0)
            return hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[call-overload]
    except Exception:  # read_image will name the cause
        return None

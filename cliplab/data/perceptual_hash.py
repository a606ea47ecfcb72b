"""Perceptual hashes, which recognise a picture in another format or size without holding it."""

from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn

from cliplab.data.copies import in_threads
from cliplab.data.images import ImageSource, read_image
from cliplab.errors import InputError

BITS = 256
MAX_DIFFERENT_BITS = 32  # different photos differ in about 128
MARGIN = 8  # bits; between very small distances, a ratio is only chance


def perceptual_hashes(images: Sequence[ImageSource]) -> list[str | None]:
    """Which of each image's lowest frequencies are above their median. None if it is unreadable."""

    def hash_of(row: int) -> str | None:
        try:
            picture = read_image(images[row], at_least=128)
        except InputError:  # the step that encodes the images reports it
            return None
        grey = np.asarray(picture.convert("F").resize((64, 64), Image.Resampling.BILINEAR))
        frequencies = dctn(grey, norm="ortho")[:16, :16]
        return np.packbits(frequencies > np.median(frequencies)).tobytes().hex()

    return list(in_threads("Recognising pictures", hash_of, len(images)))


def are_among(hashes: Sequence[str | None], known: Collection[str]) -> list[bool]:
    """Whether each hash is that of a copy of a known picture.

    In a set of similar pictures, such as scans of one form, all hashes are near each other.
    So the nearest must also be twice as near as an unrelated one (Lowe's ratio test). That is
    the fifth nearest, as a picture may be known in several versions.
    """
    signs, found = signs_of(known), []
    for start in range(0, len(hashes), 256):
        some = hashes[start : start + 256]
        distances = (BITS - signs_of([x or "0" * (BITS // 4) for x in some]) @ signs.T) / 2
        padded = np.pad(distances, ((0, 0), (0, 4)), constant_values=BITS)  # if few are known
        nearest, fifth = np.partition(padded, (0, 4), axis=1)[:, [0, 4]].T
        found += ((nearest <= MAX_DIFFERENT_BITS) & (2 * nearest + MARGIN < fifth)).tolist()
    return [is_near and own is not None for is_near, own in zip(found, hashes, strict=True)]


def signs_of(hashes: Collection[str]) -> np.ndarray:
    """[hashes, BITS] of +1 and -1, whose products count the bits that agree."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    return 2 * bits.reshape(-1, BITS).astype(np.float32) - 1

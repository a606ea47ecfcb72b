"""ICC profiles for the colour spaces that a file can name without embedding a profile.

An RGB profile holds a curve from stored values to linear light, and the colours of pure
red, green and blue (the primaries) in CIE XYZ.
"""

import functools
import struct
from collections.abc import Sequence

import numpy as np

D50_WHITE = (0.9642, 1.0, 0.8249)

# X, Y and Z of red, then of green, then of blue, adapted to D50 white as ICC requires.
SRGB = (0.43607, 0.22249, 0.01392, 0.38515, 0.71687, 0.09708, 0.14307, 0.06061, 0.71410)
DISPLAY_P3 = (0.51512, 0.24120, -0.00105, 0.29198, 0.69225, 0.04189, 0.15710, 0.06657, 0.78407)
BT_2020 = (0.67348, 0.27904, -0.00193, 0.16567, 0.67534, 0.02998, 0.12505, 0.04561, 0.79684)
ADOBE = (0.60974, 0.31111, 0.01947, 0.20528, 0.62567, 0.06087, 0.14919, 0.06322, 0.74457)

# Code points of ITU-T H.273. The others that occur in photos are sRGB, or close to it.
PRIMARIES = {9: BT_2020, 11: DISPLAY_P3, 12: DISPLAY_P3}
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
PQ, HLG = 16, 18  # the two curves of HDR
HDR_WHITE_NITS = 203  # the brightness of white paper in an HDR picture (ITU-R BT.2408)

LEVELS = np.linspace(0, 1, 256)


@functools.cache
def profile_from_code_points(primaries: int, transfer: int) -> bytes | None:
    """The profile for H.273's colour primaries and transfer characteristics. None for sRGB."""
    if primaries not in PRIMARIES and transfer not in (*GAMMAS, PQ, HLG):
        return None
    return rgb_profile(PRIMARIES.get(primaries, SRGB), linear_light(transfer))


def linear_light(transfer: int) -> np.ndarray:
    """The light for each of the 256 stored values, where 1 is white. HDR goes above 1."""
    if transfer in GAMMAS:
        return LEVELS ** GAMMAS[transfer]
    if transfer == PQ:  # both HDR formulas are from ITU-R BT.2100
        root = LEVELS ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        return 10_000 * ratio ** (1 / 0.1593017578125) / HDR_WHITE_NITS
    if transfer == HLG:
        bright = (np.exp((LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return 1000 * np.where(LEVELS <= 0.5, LEVELS**2 / 3, bright) ** 1.2 / HDR_WHITE_NITS
    return np.where(LEVELS <= 0.04045, LEVELS / 12.92, ((LEVELS + 0.055) / 1.055) ** 2.4)


def rgb_profile(primaries: Sequence[float], light: np.ndarray) -> bytes:
    """The bytes of an ICC profile: a header, a table of tags, and the data of each tag."""
    levels = (65535 * light.clip(0, 1)).round().astype(">u2")
    curve = struct.pack(">4s4xI", b"curv", len(levels)) + levels.tobytes()
    tags = {b"wtpt": xyz_tag(D50_WHITE)}
    for i, channel in enumerate((b"r", b"g", b"b")):
        tags[channel + b"XYZ"] = xyz_tag(primaries[3 * i : 3 * i + 3])
        tags[channel + b"TRC"] = curve

    table, offset = struct.pack(">I", len(tags)), 128 + 4 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, offset, len(data))
        offset += len(data)
    version = 2
    header = struct.pack(">I4xB3x12s12x4s88x", offset, version, b"mntrRGB XYZ ", b"acsp")
    return header + table + b"".join(tags.values())


def xyz_tag(colour: Sequence[float]) -> bytes:
    """A colour as three fixed-point numbers."""
    return struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in colour))


def adobe_rgb_profile() -> bytes:
    """The profile of Adobe RGB (1998)."""
    return rgb_profile(ADOBE, LEVELS**2.19921875)

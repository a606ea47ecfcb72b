"""Tells whether weights are OpenAI's or a fine-tune of them, without having the originals at hand.

A SimHash (Charikar, 2002) of one matrix in each tower keeps the signs of 256 projections.
A fine-tune moves the matrix only a little, and keeps most of the signs. A model that was
trained from another start shares about half of them.
"""

import numpy as np
from torch import Tensor

from cliplab.data.checkpoints import Weights

BITS = 256
MAX_DIFFERENT_BITS = 64  # a cosine of about 0.7; unrelated weights differ in 128, give or take 8

TEXT_MATRIX = "transformer.resblocks.5.mlp.c_fc.weight"
IMAGE_MATRICES = (f"visual.{TEXT_MATRIX}", "visual.attnpool.v_proj.weight")  # a ViT's, a ResNet's
TEXT_HASHES = (
    0x5932C48858514E07545B2840A24C40B29C651225B94BD6645987A6D542658E9A,  # ViT-B/32
    0x6AADB6DA6252EE629B5712F3044AD849880E61BF1C46638AC2938A3F9D5C303D,  # ViT-B/16
    0x5F5FAA246E8C3E9DB45A96AD407C9C49AE366F146606F14C507F5CAEF986CC7B,  # ViT-L/14
    0x734EE1487AC777FE187271DFE9BB7F5EAE1D40E569BB3E27616163791EBA3438,  # RN50
)
IMAGE_HASHES = (
    0xD1271D1C53936B3B5B0ADA890E9A03058D588C63BF2B0C55618014C042F7A1F1,
    0xA931559AD2C842F16750838FB79438CCE115B9994E67B56AB0D369D19A6DAB26,
    0xEA82C355F8B5888BAF615F30BA2EE52EAE3FB445A79C51A7E3563734135EF626,
    0x87872DAA3356ADB12A96DE018C155D28A05AE68A55174EA1F599200702D82264,
)


def descends_from_openai(weights: Weights) -> bool:
    """Whether both towers are near those of one of OpenAI's models."""
    image_is_near = any(is_near(weights.get(name), IMAGE_HASHES) for name in IMAGE_MATRICES)
    return image_is_near and is_near(weights.get(TEXT_MATRIX), TEXT_HASHES)


def is_near(matrix: Tensor | None, hashes: tuple[int, ...]) -> bool:
    if matrix is None or matrix.ndim != 2 or len(matrix) < BITS:
        return False
    own = simhash(matrix)
    return any((own ^ known).bit_count() <= MAX_DIFFERENT_BITS for known in hashes)


def simhash(matrix: Tensor) -> int:
    # RandomState's numbers stay the same in every NumPy version.
    direction = np.random.RandomState(0).choice([-1.0, 1.0], matrix.shape[1])
    return int.from_bytes(np.packbits(matrix[:BITS].detach().numpy() @ direction > 0).tobytes())

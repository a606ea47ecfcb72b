"""Lab 5: looking inside. The lesson is docs/lab5.md.

Check your work: uv run python test.py --lab=5
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def weighted_attention(attention: Tensor, gradient: Tensor) -> Tensor:
    """How much each token helps the match: two of [batch, heads, seq, seq] -> [batch, seq].

    attention[b, h, i, j] is how much token i looks at token j. The gradient says how
    fast the match with the text would rise if it looked more (Chefer et al., 2021).
    """
    # Exercise heatmap: Multiply the two, and keep what the class token looks at. Set
    # negative products to zero, and only then set relevance to the mean over the heads.
    relevance = (attention * gradient)[:, :, 0].clamp(min=0).mean(dim=1)
    # End of exercise.
    return relevance


def modality_gap(images: Tensor, texts: Tensor) -> Tensor:
    """The distance between the image features and the text features, from 0 to 2.

    images is [images, embed_dim], and texts is [texts, embed_dim].
    """
    # Exercise gap: Give every feature length 1. Then set gap to the Euclidean distance
    # between the mean image and the mean text. The means are not normalised again.
    gap = (F.normalize(images).mean(dim=0) - F.normalize(texts).mean(dim=0)).norm()
    # End of exercise.
    return gap


def fuse(gate: nn.Module, class_token: Tensor, registers: Tensor) -> Tensor:
    """Blend the registers into the class token, and return the new class token.

    class_token is [batch, width], and registers is [registers, batch, width].
    The gate is a small network: [batch, 2 x width] -> [batch, 1], between 0 and 1.
    """
    # Exercise gate: Average the registers. The gate reads the class token and that
    # average, joined in this order, and gives the share of the class token to keep.
    # Set fused to the blend, in which the average makes up the rest.
    average = registers.mean(dim=0)  # [batch, width]
    keep = gate(torch.cat([class_token, average], dim=1))  # [batch, 1]
    fused = keep * class_token + (1 - keep) * average
    # End of exercise.
    return fused

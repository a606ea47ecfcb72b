"""Texts of up to 248 tokens, as in Long-CLIP (Zhang et al., 2024).

Most of CLIP's training captions were short, so its first 20 positions are the
well-trained ones. They stay, and each later one is stretched into four.
"""

import torch
from torch import Tensor

KEPT, FACTOR = 20, 4


def stretched(positions: Tensor) -> Tensor:
    """[77, width] -> [248, width]. Rows are interpolated, and extrapolated past the last one."""
    rows = torch.cat([positions[KEPT:], 2 * positions[-1:] - positions[-2:-1]])
    shares = torch.arange(FACTOR, device=rows.device)[:, None] / FACTOR  # [4, 1]
    between = rows[:-1, None].lerp(rows[1:, None], shares)  # [57, 4, width]
    return torch.cat([positions[:KEPT], between.flatten(0, 1)])


def fold_long_clip(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Long-CLIP's checkpoints have two tables of positions. This makes them one."""
    weights = dict(weights)
    if (later := weights.pop("positional_embedding_res", None)) is not None:
        first = weights["positional_embedding"]
        weights["positional_embedding"] = torch.cat([first[:KEPT], later[KEPT:]])
    return weights

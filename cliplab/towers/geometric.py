"""Geometric parametrisation: each row of an MLP's weights as a length and a direction."""

import torch.nn.functional as F
from torch import Tensor, nn

from cliplab.towers.variants import blocks_of


class GeometricLinear(nn.Module):
    """The same function as the linear layer, but training moves lengths and directions apart."""

    def __init__(self, linear: nn.Linear):
        super().__init__()
        weight = linear.weight.detach()
        self.r = nn.Parameter(weight.norm(dim=1, keepdim=True))  # [outputs, 1]
        self.theta = nn.Parameter(F.normalize(weight))  # [outputs, inputs]
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.r * F.normalize(self.theta), self.bias)


def use_geometric(model: nn.Module, last_blocks: int | None = None) -> None:
    """In the last blocks of each tower, or in all."""
    for part in model.modules():
        if hasattr(part, "resblocks"):
            for block in blocks_of(part)[-(last_blocks or 0) :]:
                for name in ("c_fc", "c_proj"):
                    setattr(block.mlp, name, GeometricLinear(getattr(block.mlp, name)))


def fold_geometric(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of plain linear layers, in place of each length and direction."""
    weights = dict(weights)
    for layer in [key.removesuffix("theta") for key in weights if key.endswith(".theta")]:
        lengths, directions = weights.pop(f"{layer}r"), weights.pop(f"{layer}theta")
        weights[f"{layer}weight"] = lengths.view(-1, 1) * F.normalize(directions)
    return weights

"""Geometric parametrisation: each row of an MLP's weights as a length and a direction."""

import torch.nn.functional as F
from torch import Tensor, nn

from cliplab.model import CLIP
from cliplab.towers.copies import with_layers
from cliplab.towers.variants import blocks_of


class GeometricLinear(nn.Module):
    """Computes what the linear layer does, but trains its lengths and directions separately."""

    def __init__(self, linear: nn.Linear):
        super().__init__()
        weight = linear.weight.detach()
        self.r = nn.Parameter(weight.norm(dim=1, keepdim=True))  # [outputs, 1]
        self.theta = nn.Parameter(F.normalize(weight))  # [outputs, inputs]
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.r * F.normalize(self.theta), self.bias)


def with_geometric_mlps(model: CLIP, last_blocks: int | None = None) -> CLIP:
    """A copy with geometric MLPs in the last blocks of each tower, or in all of them."""
    towers = (model.visual, model.transformer)
    blocks = [block for tower in towers for block in blocks_of(tower)[-(last_blocks or 0) :]]
    linears = [layer for block in blocks for layer in block.mlp if isinstance(layer, nn.Linear)]
    return with_layers(model, {linear: GeometricLinear(linear) for linear in linears})


def fold_geometric(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights with each pair of lengths and directions turned back into a plain matrix."""
    weights = dict(weights)
    for layer in [key.removesuffix("theta") for key in weights if key.endswith(".theta")]:
        lengths, directions = weights.pop(f"{layer}r"), weights.pop(f"{layer}theta")
        weights[f"{layer}weight"] = lengths.view(-1, 1) * F.normalize(directions)
    return weights

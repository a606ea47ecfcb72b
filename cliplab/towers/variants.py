"""Small changes to the towers of model.py, made from outside."""

from torch import Tensor, nn

from cliplab.model import ResidualAttentionBlock, VisionTransformer
from cliplab.towers.registers import leading_tokens


class ConvStem(nn.Conv2d):
    """Stands in for conv1: three small convolutions, then the usual one over patches.

    A plain ViT must learn from data that neighbouring pixels belong together. This
    builds it in, which counts when data and time are short (Xiao et al., 2021).
    """

    SHRINK = 4

    def __init__(self, width: int, patch_size: int):
        side = patch_size // self.SHRINK
        super().__init__(128, width, side, stride=side, bias=False)
        self.before = nn.Sequential()
        for inputs, outputs, stride in ((3, 32, 1), (32, 64, 2), (64, 128, 2)):
            # Unlike a batch norm, a group norm keeps the images of a batch independent.
            self.before.append(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))
            self.before.extend([nn.GroupNorm(8, outputs), nn.ReLU()])

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.before(input))


def patch_size_of(vit: VisionTransformer) -> int:
    patches = len(vit.positional_embedding) - leading_tokens(vit)
    return vit.input_resolution // round(patches**0.5)


def use_stem(vit: VisionTransformer) -> None:
    vit.conv1 = ConvStem(vit.conv1.out_channels, patch_size_of(vit))


def blocks_of(model: nn.Module) -> list[ResidualAttentionBlock]:
    return [part for part in model.modules() if isinstance(part, ResidualAttentionBlock)]


def use_gelu(model: nn.Module) -> None:
    """The exact GELU in place of QuickGELU."""
    for block in blocks_of(model):
        block.mlp.gelu = nn.GELU()


def activation_of(model: nn.Module) -> str:
    return "gelu" if any(isinstance(part, nn.GELU) for part in model.modules()) else "quick_gelu"


def use_dropout(model: nn.Module, rate: float) -> None:
    """Dropout on the attention weights, and after both layers of each MLP."""
    for block in blocks_of(model):
        block.attn.dropout = rate
        block.mlp.gelu = nn.Sequential(block.mlp.get_submodule("gelu"), nn.Dropout(rate))
        block.mlp.add_module("dropout", nn.Dropout(rate))

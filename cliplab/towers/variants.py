"""Subclasses of model.py's networks, for checkpoints that differ a little from OpenAI's."""

from collections import OrderedDict
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import Tensor, nn

from cliplab.data.preprocess import MEAN, STD, Resizing
from cliplab.model import (
    CLIP,
    QuickGELU,
    ResidualAttentionBlock,
    Transformer,
    VisionTransformer,
    causal_mask,
)

ACTIVATIONS = {"quick_gelu": QuickGELU, "gelu": nn.GELU}


@dataclass(frozen=True)
class Settings:
    """What the weights of a CLIP do not tell. The defaults are OpenAI's."""

    activation: str = "quick_gelu"
    vision_heads: int | None = None  # None means that each head is 64 numbers wide
    text_heads: int | None = None
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD
    resizing: Resizing = Resizing()  # noqa: RUF009 (it is frozen)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Settings":
        """The inverse of dataclasses.asdict."""
        return replace(cls(**saved), resizing=Resizing(**saved.get("resizing", {})))


class VariantBlock(ResidualAttentionBlock):
    """A block with a choice of activation, and with dropout in the attention and the MLP."""

    def __init__(
        self, width: int, heads: int, mask: Tensor | None, activation: str, dropout: float
    ):
        super().__init__(width, heads, mask)
        self.attn.dropout = dropout
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            c_fc=self.mlp.get_submodule("c_fc"),
            gelu=ACTIVATIONS[activation](),
            hidden_dropout=nn.Dropout(dropout),
            c_proj=self.mlp.get_submodule("c_proj"),
            dropout=nn.Dropout(dropout),
        )
        self.mlp = nn.Sequential(layers)


class VariantTransformer(Transformer):
    """A stack of VariantBlocks."""

    def __init__(
        self,
        width: int,
        layers: int,
        heads: int,
        mask: Tensor | None = None,
        activation: str = "quick_gelu",
        dropout: float = 0,
    ):
        super().__init__(width, 0, heads)
        self.layers = layers
        self.resblocks.extend(
            VariantBlock(width, heads, mask, activation, dropout) for _ in range(layers)
        )


class ConvStem(nn.Conv2d):
    """Takes the place of conv1: three small convolutions, then the usual one over patches.

    A plain ViT must learn from data that neighbouring pixels belong together. The stem
    builds that in, which helps when data and time are short (Xiao et al., 2021).
    """

    STRIDE = 4  # of the three small convolutions together

    def __init__(self, width: int, patch_size: int):
        side = patch_size // self.STRIDE
        super().__init__(128, width, side, stride=side, bias=False)
        self.before = nn.Sequential()
        for inputs, outputs, stride in ((3, 32, 1), (32, 64, 2), (64, 128, 2)):
            # Unlike a batch norm, a group norm keeps the images of a batch independent.
            self.before.append(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))
            self.before.extend([nn.GroupNorm(8, outputs), nn.ReLU()])

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.before(input))


@dataclass(frozen=True)
class ViTDesign:
    """The arguments of VisionTransformer, and the choices that VariantViT adds."""

    resolution: int
    patch_size: int
    width: int
    layers: int
    heads: int
    output_dim: int
    activation: str = "quick_gelu"
    dropout: float = 0
    stem: bool = False
    has_ln_pre: bool = True  # CLIP added this layer norm to the original ViT
    norm_eps: float = 1e-5


class VariantViT(VisionTransformer):
    """An image tower of VariantBlocks, which may start with a ConvStem."""

    def __init__(self, design: ViTDesign):
        width, heads = design.width, design.heads
        super().__init__(design.resolution, design.patch_size, width, 0, heads, design.output_dim)
        self.transformer = VariantTransformer(
            width, design.layers, heads, None, design.activation, design.dropout
        )
        if design.stem:
            self.conv1 = ConvStem(width, design.patch_size)
        if not design.has_ln_pre:
            self.ln_pre = nn.Identity()  # type: ignore[assignment]
        for layer in self.modules():
            if isinstance(layer, nn.LayerNorm):
                layer.eps = design.norm_eps


class VariantCLIP(CLIP):
    """A CLIP with any image tower, and with other Settings than OpenAI's.

    `sizes` holds the arguments of CLIP.
    """

    def __init__(self, sizes: dict[str, int], visual: nn.Module, settings: Settings):
        super().__init__(**sizes | {"vision_layers": 0, "transformer_layers": 0})
        self.visual = visual  # type: ignore[assignment]
        self.transformer = VariantTransformer(
            sizes["transformer_width"],
            sizes["transformer_layers"],
            sizes["transformer_heads"],
            causal_mask(self.context_length),
            settings.activation,
        )
        # The weights suit only this preprocessing, so it travels with them.
        self.pixel_mean, self.pixel_std = tuple(settings.mean), tuple(settings.std)
        self.resizing = asdict(settings.resizing)  # the cache can describe only plain values


def settings_of(model: CLIP) -> Settings:
    """The Settings that give this model again from its weights."""
    is_gelu = any(isinstance(layer, nn.GELU) for layer in model.modules())
    activation = "gelu" if is_gelu else "quick_gelu"
    heads = unusual_heads(model.visual), unusual_heads(model.transformer)
    if not isinstance(model, VariantCLIP):
        return Settings(activation, *heads)
    resizing = Resizing(**model.resizing)
    return Settings(activation, *heads, model.pixel_mean, model.pixel_std, resizing)


def unusual_heads(tower: nn.Module) -> int | None:
    """The number of attention heads, or None if it is what OpenAI's rule gives."""
    for layer in tower.modules():
        if isinstance(layer, nn.MultiheadAttention):
            return layer.num_heads if layer.num_heads != usual_heads(layer.embed_dim) else None
    return None


def usual_heads(width: int) -> int:
    """OpenAI's attention heads are 64 numbers wide."""
    return max(1, width // 64)


def blocks_of(network: nn.Module) -> list[ResidualAttentionBlock]:
    return [layer for layer in network.modules() if isinstance(layer, ResidualAttentionBlock)]

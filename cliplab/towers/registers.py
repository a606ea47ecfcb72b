"""Register tokens, and gates that blend them into the class token.

A large ViT turns a few dull patches into tokens of huge norm, which it uses as scratch
space (Darcet et al., 2024). Registers are spare tokens for that job. The gates, and
the names of all parameters here, follow zer0int's CLIP with registers.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cliplab import labs
from cliplab.errors import InputError
from cliplab.model import VisionTransformer
from cliplab.towers.variants import VariantTransformer, VariantViT, ViTDesign

GATED_BLOCKS = 11  # the last ones
INITIAL_GATE_BIAS = 4.0  # sigmoid(4) is 0.98, so a new gate changes little


class Gate(nn.Sequential):
    """The share of its class token that each image keeps: [batch, 2 x width] -> [batch, 1]."""

    def __init__(self, width: int):
        last = nn.Linear(width, 1)
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.bias, INITIAL_GATE_BIAS)
        super().__init__(nn.Linear(2 * width, width), nn.ReLU(), last, nn.Sigmoid())
        self.fuse = labs.lab5.fuse  # as an attribute, its code is part of the cache's key

    def blend(self, tokens: Tensor) -> Tensor:
        """The new class token: [1 + registers, batch, width] -> [batch, width]."""
        return self.fuse(self, tokens[0], tokens[1:])


class GatedTransformer(VariantTransformer):
    """A stack of blocks with a gate after each of the last ones."""

    def __init__(self, design: ViTDesign, registers: int, gates: int):
        super().__init__(design.width, design.layers, design.heads, None, design.activation)
        self.registers = registers
        self.intermediate_fusion_mlps = nn.ModuleList(Gate(design.width) for _ in range(gates))

    def forward(self, x: Tensor) -> Tensor:
        gates = [gate for gate in self.intermediate_fusion_mlps if isinstance(gate, Gate)]
        ungated = [None] * (len(self.resblocks) - len(gates))
        for block, gate in zip(self.resblocks, [*ungated, *gates], strict=True):
            x = block(x)  # [seq, batch, width]
            if gate is not None:
                x = torch.cat([gate.blend(x[: 1 + self.registers])[None], x[1:]])
        return x


class RegisterViT(VariantViT):
    """A ViT whose tokens are the class token, the registers, then the patches.

    `gates` counts those between the blocks, and one more follows ln_post. None means no gates.
    """

    def __init__(self, design: ViTDesign, registers: int, gates: int | None):
        super().__init__(design if gates is None else replace(design, layers=0))
        seq = len(self.positional_embedding) + registers
        self.positional_embedding = nn.Parameter(torch.zeros(seq, design.width))
        self.register_tokens = nn.Parameter(torch.zeros(registers, design.width))
        self.fusion_mlp = None if gates is None else Gate(design.width)
        if gates is not None:
            self.transformer = GatedTransformer(design, registers, gates)

    def embed_patches(self, images: Tensor) -> Tensor:
        """The registers, then the patches. [batch, registers + patches, width]."""
        registers = self.register_tokens.expand(images.shape[0], -1, -1)
        return torch.cat([registers, super().embed_patches(images)], dim=1)

    def pool(self, x: Tensor) -> Tensor:
        if self.fusion_mlp is None:
            return super().pool(x)
        leading = self.ln_post(x[:, : leading_tokens(self)]).transpose(0, 1)
        return self.fusion_mlp.blend(leading) @ self.proj


def leading_tokens(vit: nn.Module) -> int:
    """How many tokens come before the patches."""
    return 1 + len(vit.register_tokens) if isinstance(vit, RegisterViT) else 1


def require_vit(tower: nn.Module, job: str) -> VisionTransformer:
    if not isinstance(tower, VisionTransformer):
        kind = type(tower).__name__
        raise InputError(f"{job} needs one of the ViT models, and this image tower is a {kind}.")
    return tower


def is_addition(name: str) -> bool:
    """Whether a parameter belongs to the registers or the gates."""
    return "register_tokens" in name or "fusion_mlp" in name


def additions(model: nn.Module) -> list[nn.Parameter]:
    """The parameters of the registers and the gates."""
    return [parameter for name, parameter in model.named_parameters() if is_addition(name)]


@torch.no_grad()
def high_norm_patches(vit: VisionTransformer, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The embeddings and position rows of the patches that grow largest. [count, width] each.

    Row i is the mean of every image's i-th largest. A single patch would bring its own
    content along, and the model would see that in every image.
    """
    x = vit.transformer.resblocks[:-1](vit.embed(images).transpose(0, 1))  # [seq, batch, width]
    ranked = x[1:].norm(dim=2).T.argsort(dim=1, descending=True)  # [batch, patches]
    chosen = ranked[:, torch.arange(count) % ranked.shape[1]]  # [batch, count]
    tokens = vit.embed_patches(images)[torch.arange(len(images))[:, None], chosen]
    return tokens.mean(dim=0), vit.positional_embedding[1 + chosen].mean(dim=0)

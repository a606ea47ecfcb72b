"""Register tokens, and gates that blend them into the class token.

A large ViT turns a few dull patches into tokens of huge norm, which it uses as scratch
space (Darcet et al., 2024). Registers are spare tokens for that job. The gates, and
the names of all parameters here, follow zer0int's CLIP with registers.
"""

import copy
from collections import OrderedDict

import torch
from torch import Tensor, nn

from cliplab.errors import InputError
from cliplab.model import Transformer, VisionTransformer

GATED_BLOCKS = 11  # the last ones
OPEN = 4.0  # sigmoid(4) is 0.98, so a new gate changes little


class Gate(nn.Sequential):
    """How much of the class token each image keeps: [batch, 2 x width] -> [batch, 1]."""

    def __init__(self, width: int):
        last = nn.Linear(width, 1)
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.bias, OPEN)
        super().__init__(nn.Linear(2 * width, width), nn.ReLU(), last, nn.Sigmoid())


def fuse(gate: nn.Module, class_token: Tensor, registers: Tensor) -> Tensor:
    """The new class token: [batch, width] and [registers, batch, width] -> [batch, width]."""
    # Exercise gate: Average the registers. The gate reads the class token and that
    # average, joined in this order, and gives the share of the class token to keep.
    # Set fused to the blend, in which the average makes up the rest.
    average = registers.mean(dim=0)  # [batch, width]
    keep = gate(torch.cat([class_token, average], dim=1))  # [batch, 1]
    fused = keep * class_token + (1 - keep) * average
    # End of exercise.
    return fused


class GatedTransformer(Transformer):
    """The same blocks, with a gate after each of the last ones."""

    def __init__(self, blocks: nn.Sequential, width: int, registers: int, gates: int):
        nn.Module.__init__(self)
        self.resblocks, self.registers = blocks, registers
        self.intermediate_fusion_mlps = nn.ModuleList(Gate(width) for _ in range(gates))

    def forward(self, x: Tensor) -> Tensor:
        first_gated = len(self.resblocks) - len(self.intermediate_fusion_mlps)
        for layer, block in enumerate(self.resblocks):
            x = block(x)  # [seq, batch, width]
            if layer >= first_gated:
                gate = self.intermediate_fusion_mlps[layer - first_gated]
                x = torch.cat([fuse(gate, x[0], x[1 : 1 + self.registers])[None], x[1:]])
        return x


class RegisterViT(VisionTransformer):
    """A ViT whose tokens are the class token, the registers, then the patches."""

    register_tokens: nn.Parameter  # [registers, width]
    fusion_mlp: Gate | None

    def forward(self, x: Tensor) -> Tensor:
        """The forward pass of model.py, on a shallow copy in which three parts are swapped."""
        swapped, conv1 = copy.copy(self), copy.copy(self.conv1)
        vars(conv1)["forward"] = self.registers_and_patches
        vars(swapped)["conv1"] = conv1
        if self.fusion_mlp:
            vars(swapped).update(transformer=self.normalised_and_fused, ln_post=lambda x: x)
        return VisionTransformer.forward(swapped, x)

    def registers_and_patches(self, images: Tensor) -> Tensor:
        """The registers pass for more patches. [batch, width, 1, registers + patches]."""
        registers = self.register_tokens.T.expand(images.shape[0], -1, -1)
        return torch.cat([registers, self.conv1(images).flatten(2)], dim=2).unsqueeze(2)

    def normalised_and_fused(self, x: Tensor) -> Tensor:
        """The last gate comes after ln_post, which must therefore see the registers too."""
        assert self.fusion_mlp
        x = self.ln_post(self.transformer(x))  # [seq, batch, width]
        fused = fuse(self.fusion_mlp, x[0], x[1 : 1 + len(self.register_tokens)])
        return torch.cat([fused[None], x[1:]])


def leading_tokens(vit: nn.Module) -> int:
    """How many tokens come before the patches."""
    return 1 + len(vit.register_tokens) if isinstance(vit, RegisterViT) else 1


def require_vit(tower: nn.Module, job: str) -> VisionTransformer:
    if not isinstance(tower, VisionTransformer):
        raise InputError(f"{job} needs one of the ViT models, and this is a ResNet.")
    return tower


def check_widenable(tower: nn.Module) -> None:
    if isinstance(require_vit(tower, "Adding registers"), RegisterViT):
        raise InputError("This model has registers already. Leave out --registers and --gated.")


def widen(
    vit: VisionTransformer, tokens: Tensor, positions: Tensor, gates: int | None = GATED_BLOCKS
) -> None:
    """Add registers with these [registers, width] values, and gates unless that is None."""
    check_widenable(vit)
    vit.__class__ = RegisterViT
    vit.register_tokens = nn.Parameter(tokens.clone())
    rows = vit.positional_embedding.detach()
    vit.positional_embedding = nn.Parameter(torch.cat([rows[:1], positions, rows[1:]]))
    blocks, (count, width) = vit.transformer.resblocks, tokens.shape
    if gates is None:
        vit.register_module("fusion_mlp", None)
    else:
        vit.transformer = GatedTransformer(blocks, width, count, min(gates, len(blocks)))
        vit.fusion_mlp = Gate(width)
    vit.to(tokens.device).train(vit.training)


def remove_additions(vit: nn.Module) -> None:
    """Back to a plain ViT, with whatever the other weights have learned meanwhile."""
    if not isinstance(vit, RegisterViT):
        return
    rows = vit.positional_embedding.detach()
    vit.positional_embedding = nn.Parameter(torch.cat([rows[:1], rows[leading_tokens(vit) :]]))
    vit.transformer = nn.Sequential(OrderedDict(resblocks=vit.transformer.resblocks))  # type: ignore[assignment]
    del vit.register_tokens, vit.fusion_mlp
    vit.__class__ = VisionTransformer  # type: ignore[assignment]
    vit.train(vit.training)


def additions(model: nn.Module) -> list[nn.Parameter]:
    """The parameters of the registers and the gates."""
    return [p for name, p in model.named_parameters() if "register_" in name or "fusion_" in name]


@torch.no_grad()
def high_norm_patches(vit: VisionTransformer, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The embeddings and position rows of the patches that grow largest. [count, width] each.

    Row i is the mean of every image's i-th largest. A single patch would bring its own
    content along, and the model would see that in every image.
    """
    norms: list[Tensor] = []
    with vit.transformer.resblocks[-1].register_forward_pre_hook(
        lambda _, inputs: norms.append(inputs[0][leading_tokens(vit) :].norm(dim=2).T)
    ):
        vit(images)
    ranked = norms[0].argsort(dim=1, descending=True)  # [batch, patches]
    chosen = ranked[:, torch.arange(count) % ranked.shape[1]]  # [batch, count]
    embeddings = vit.conv1(images).flatten(2).transpose(1, 2)  # [batch, patches, width]
    tokens = embeddings[torch.arange(len(images))[:, None], chosen]
    return tokens.mean(dim=0), vit.positional_embedding[1 + chosen].mean(dim=0)

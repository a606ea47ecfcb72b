"""From one CLIP to another with more or fewer parts.

Each function edits a state dict and builds a new model from it. The given model stays as
it is, though the two share the memory of every weight that they have in common.
"""

import torch
from torch import Tensor

from cliplab.data.checkpoints import Weights
from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.build import REGISTERS, build_clip, vit_sizes
from cliplab.towers.long_text import stretched
from cliplab.towers.registers import GATED_BLOCKS, Gate, RegisterViT, is_addition, require_vit
from cliplab.towers.variants import ConvStem, settings_of

IMAGE_POSITIONS = "visual.positional_embedding"


def with_registers(
    model: CLIP, tokens: Tensor, positions: Tensor, gates: int | None = GATED_BLOCKS
) -> CLIP:
    """The model with registers that start at these [registers, width] values.

    `gates` is the number of blocks that get a gate, or None for no gates at all.
    """
    check_room_for_registers(model)
    weights = model.state_dict()
    rows = weights[IMAGE_POSITIONS]
    weights[IMAGE_POSITIONS] = torch.cat([rows[:1], positions.detach(), rows[1:]])
    weights[REGISTERS] = tokens.detach().clone()
    if gates is not None:
        count = min(gates, len(model.visual.transformer.resblocks))
        names = [f"transformer.intermediate_fusion_mlps.{i}" for i in range(count)]
        for name in (*names, "fusion_mlp"):
            weights |= Gate(tokens.shape[1]).state_dict(prefix=f"visual.{name}.")
    return rebuild(model, weights)


def check_room_for_registers(model: CLIP) -> None:
    if isinstance(require_vit(model.visual, "Adding registers"), RegisterViT):
        raise InputError("This model has registers already. Leave out --registers and --gated.")


def without_additions(weights: Weights) -> Weights:
    """The weights without registers and gates, and without the registers' position rows."""
    if REGISTERS not in weights:
        return weights
    rows, registers = weights[IMAGE_POSITIONS], len(weights[REGISTERS])
    kept = {name: tensor for name, tensor in weights.items() if not is_addition(name)}
    return kept | {IMAGE_POSITIONS: torch.cat([rows[:1], rows[1 + registers :]])}


def with_long_text(model: CLIP) -> CLIP:
    """The model for 248 tokens. Texts of over 20 get other features, until it is fine-tuned."""
    if model.context_length != 77:
        raise InputError(f"This model reads {model.context_length} tokens. Only 77 are stretched.")
    positions = stretched(model.positional_embedding.detach())
    return rebuild(model, model.state_dict() | {"positional_embedding": positions})


def with_stem(model: CLIP) -> CLIP:
    """The model with an untrained convolutional stem in place of its patch embedding."""
    weights = model.state_dict()
    width, patch_size, _ = vit_sizes(weights)
    return rebuild(model, weights | ConvStem(width, patch_size).state_dict(prefix="visual.conv1."))


def rebuild(model: CLIP, weights: Weights) -> CLIP:
    """A CLIP with these weights, and with the model's settings and device."""
    return build_clip(weights, settings_of(model)).to(model.logit_scale.device)

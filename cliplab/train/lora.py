"""Putting lab 4's LoRA layers into a CLIP, and merging them into its weights again."""

from typing import Any

from torch import Tensor, nn

from cliplab import labs
from cliplab.model import CLIP
from cliplab.towers.convert import rebuild
from cliplab.towers.copies import frozen_copy, with_layers
from cliplab.towers.variants import blocks_of


def with_lora(model: CLIP, rank: int, last_blocks: int) -> CLIP:
    """A copy with LoRA around the MLPs' linear layers, in the last blocks of each tower."""
    model = frozen_copy(model)
    towers = (model.visual, model.transformer)
    blocks = [block for tower in towers for block in blocks_of(tower)[-last_blocks:]]
    linears = [layer for block in blocks for layer in block.mlp if isinstance(layer, nn.Linear)]
    return with_layers(model, {x: labs.lab4.LoRALinear(x, rank, alpha=rank) for x in linears})


def lora_layers(model: CLIP) -> dict[str, Any]:
    return {name: x for name, x in model.named_modules() if isinstance(x, labs.lab4.LoRALinear)}


def train_only_lora(model: CLIP) -> list[Tensor]:
    """Freeze all else, and return the parameters that are left to train."""
    model.requires_grad_(False)
    return [p.requires_grad_() for x in lora_layers(model).values() for p in (x.down, x.up)]


def merged(model: CLIP) -> CLIP:
    """A plain CLIP that computes the same, and is no slower than the original."""
    weights = model.state_dict()
    for name, layer in lora_layers(model).items():
        weights = {key: value for key, value in weights.items() if not key.startswith(f"{name}.")}
        weights[f"{name}.weight"] = layer.merged_weight().detach()
        weights[f"{name}.bias"] = layer.linear.bias.detach()
    return rebuild(model, weights)

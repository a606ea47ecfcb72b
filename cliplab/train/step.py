"""The settings of a training step: the recipe, the optimiser and the learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliplab import labs

MAX_GRAD_NORM = 1.0
WARMUP_SHARE = 0.1
NEW_PARAMETER_LR_FACTOR = 10


@dataclass(frozen=True)
class Recipe:
    """Each setting is also a flag."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float = 0.05
    optimizer: str = "adamw"  # or "sgd"
    schedule: str = "cosine"  # after a warm-up; or "halve", every five epochs
    patience: int = 3  # epochs without a better validation loss
    micro_batch: int | None = None
    seed: int = 0
    precision: str | None = None  # "float32", "bfloat16" or "float16"; None takes the fastest


def make_optimizer(
    parameters: Sequence[Tensor], recipe: Recipe, new: Sequence[Tensor] = ()
) -> torch.optim.Optimizer:
    """The recipe's optimiser for these parameters.

    The parameters in `new` were added to a trained model, and get a higher learning rate.
    """
    old = [p for p in parameters if all(p is not other for other in new)]
    # Gains, biases and the temperature have no reason to shrink towards zero.
    groups = [
        {"params": [p for p in old if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in old if p.ndim <= 1], "weight_decay": 0.0},
        {"params": list(new), "weight_decay": 0.0, "lr_factor": NEW_PARAMETER_LR_FACTOR},
    ]
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, recipe.lr, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(groups, recipe.lr, betas=(0.9, 0.98), fused=True)
    return optimizer


def rate_at(recipe: Recipe, steps_per_epoch: int, step: int) -> float:
    """The learning rate that the recipe's schedule gives this step."""
    if recipe.schedule == "halve":
        return recipe.lr / 2 ** (step // steps_per_epoch // 5)
    steps = recipe.epochs * steps_per_epoch
    return float(labs.lab4.learning_rate(step, steps, WARMUP_SHARE * steps, recipe.lr))

"""The settings of a training step: the recipe, the optimiser and the learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliplab.train.processes import average_gradients

MAX_GRAD_NORM = 1.0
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


def make_optimizer(
    parameters: Sequence[Tensor], recipe: Recipe, new: Sequence[Tensor] = ()
) -> torch.optim.Optimizer:
    """An optimiser that averages and clips the gradient first, and refuses a non-finite one.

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

    def before_step(*_: Any) -> None:
        average_gradients(parameters)
        if not torch.nn.utils.clip_grad_norm_(parameters, MAX_GRAD_NORM).isfinite():
            raise FloatingPointError

    optimizer.register_step_pre_hook(before_step)
    return optimizer


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    if recipe.schedule == "halve":
        return recipe.lr / 2 ** (step // steps_per_epoch // 5)
    steps = recipe.epochs * steps_per_epoch
    warm = min(1, (step + 1) / (0.1 * steps))
    return recipe.lr * warm * (1 + math.cos(math.pi * step / steps)) / 2

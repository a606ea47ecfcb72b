"""One step of training, and the settings that shape it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliplab.train.processes import average_gradients

LONGEST_GRADIENT = 1.0
HASTE = 10  # times the learning rate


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


def training_step(compute_loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> float:
    """Improve the weights a little, and return the loss from before."""
    # Exercise step: Set loss to what compute_loss gives, and move the weights one
    # step down its gradient. The last step's gradient must play no part.
    optimizer.zero_grad()
    loss = compute_loss()
    loss.backward()
    optimizer.step()
    # End of exercise.
    return loss.item()


def make_optimizer(
    parameters: Sequence[Tensor], recipe: Recipe, new: Sequence[Tensor] = ()
) -> torch.optim.Optimizer:
    """An optimiser that averages and clips the gradient first, and refuses a non-finite one.

    Those of the parameters that are `new` to a trained model have further to go.
    """
    old = [p for p in parameters if all(p is not other for other in new)]
    # Gains, biases and the temperature have no reason to shrink towards zero.
    groups = [
        {"params": [p for p in old if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in old if p.ndim <= 1], "weight_decay": 0.0},
        {"params": list(new), "weight_decay": 0.0, "haste": HASTE},
    ]
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, recipe.lr, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(groups, recipe.lr, betas=(0.9, 0.98), fused=True)

    def before_step(*_: Any) -> None:
        average_gradients(parameters)
        if not torch.nn.utils.clip_grad_norm_(parameters, LONGEST_GRADIENT).isfinite():
            raise FloatingPointError

    optimizer.register_step_pre_hook(before_step)
    return optimizer


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    if recipe.schedule == "halve":
        return recipe.lr / 2 ** (step // steps_per_epoch // 5)
    steps = recipe.epochs * steps_per_epoch
    warm = min(1, (step + 1) / (0.1 * steps))
    return recipe.lr * warm * (1 + math.cos(math.pi * step / steps)) / 2

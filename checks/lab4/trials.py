"""Lab 4's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from types import SimpleNamespace
from typing import Any

import torch

from cliplab.course.trial_inputs import Outputs, SeededInputs, with_gradient


def contrastive(module: Any, inputs: SeededInputs) -> Outputs:
    scores = inputs.normal("logits", inputs.seq, inputs.embed_dim).requires_grad_()
    positive = torch.arange(inputs.seq)[:, None] == torch.arange(inputs.embed_dim) % inputs.seq
    positive[1, 0] = positive[3, 0] = True
    return with_gradient(inputs, {"loss": module.contrastive_loss(scores * 2, positive)}, [scores])


def step(module: Any, inputs: SeededInputs) -> Outputs:
    weights = inputs.normal("weights", inputs.classes).requires_grad_()

    def descend() -> None:
        if weights.grad is not None:
            weights.data -= 0.1 * weights.grad

    def clear(set_to_none: bool = True) -> None:
        weights.grad = None

    optimizer = SimpleNamespace(step=descend, zero_grad=clear)  # PyTorch's take a second to import
    losses = [module.training_step(lambda: weights.square().sum(), optimizer) for _ in range(3)]
    return {"the weights after three steps": weights, "the losses": torch.tensor(losses)}

"""Lab 2's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from typing import Any

import torch

from cliplab.course.trial_inputs import Outputs, SeededInputs, with_gradient


def softmax(module: Any, inputs: SeededInputs) -> Outputs:
    shifts = torch.tensor([[0.0], [3.0], [512.0], [-512.0]])
    return {"probabilities": module.stable_softmax(inputs.normal("x", 4, inputs.classes) + shifts)}


def probe_loss(module: Any, inputs: SeededInputs) -> Outputs:
    weight = inputs.normal("weight", inputs.classes, inputs.embed_dim).requires_grad_()
    bias = inputs.normal("bias", inputs.classes).requires_grad_()
    features, labels = (
        inputs.normal("x", 20, inputs.embed_dim),
        inputs.labels("y", 20, inputs.classes),
    )
    loss = module.probe_loss(
        inputs.normal("start", 20, inputs.classes), features, labels, weight, bias, 0.03
    )
    return with_gradient(inputs, {"loss": loss}, [weight, bias])

"""Lab 5's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from typing import Any

from torch import nn

from cliplab.course.trial_inputs import Outputs, SeededInputs, with_gradient


def heatmap(module: Any, inputs: SeededInputs) -> Outputs:
    shape = (inputs.images, inputs.embed_dim, inputs.seq, inputs.seq)
    attention, gradient = (
        inputs.normal("attention", *shape).softmax(3),
        inputs.normal("slope", *shape),
    )
    one = module.weighted_attention(attention[:1], gradient[:1])
    return {"relevance": module.weighted_attention(attention, gradient), "that of one image": one}


def gap(module: Any, inputs: SeededInputs) -> Outputs:
    images = inputs.normal("images", inputs.images, inputs.embed_dim).requires_grad_()
    texts = inputs.normal("texts", inputs.texts, inputs.embed_dim).requires_grad_()
    return with_gradient(
        inputs, {"gap": module.modality_gap(images + 1, texts * 3)}, [images, texts]
    )


def gate(module: Any, inputs: SeededInputs) -> Outputs:
    network = nn.Sequential(
        nn.Linear(2 * inputs.width, 9), nn.ReLU(), nn.Linear(9, 1), nn.Sigmoid()
    )
    inputs.randomise(network)
    class_token = inputs.normal("class", inputs.images, inputs.width).requires_grad_()
    registers = inputs.normal("registers", inputs.seq, inputs.images, inputs.width).requires_grad_()
    fused = module.fuse(network, class_token / 4, registers / 4)
    outputs = {
        "fused": fused,
        "that of one image": module.fuse(network, fused[:1], registers[:, :1]),
    }
    return with_gradient(inputs, outputs, [class_token, registers, next(network.parameters())])

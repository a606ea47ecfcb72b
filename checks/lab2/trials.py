"""Lab 2's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from typing import Any

import torch
from torch import Tensor, nn

from cliplab.course.outputs import Roughly
from cliplab.course.trial_inputs import Outputs, SeededInputs, Unchanged, with_gradient

torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much, which no trial should time


def softmax(module: Any, inputs: SeededInputs) -> Outputs:
    shifts = torch.tensor([[0.0], [3.0], [512.0], [-512.0]])
    logits = inputs.normal("x", 4, inputs.classes) + shifts
    logits[1, :2] = torch.tensor([500.0, -500.0])
    given = Unchanged(logits)
    return {"probabilities": module.stable_softmax(logits), **given.outputs()}


def calibration(module: Any, inputs: SeededInputs) -> Outputs:
    """The first bin is empty, some answers lie on an edge, and the gaps have both signs."""
    confidence = 0.26 + 0.73 * inputs.uniform("confidence", 60).sqrt()
    confidence[:6] = torch.tensor([0.5, 0.5, 0.75, 1.0, 1.0, 0.3])
    correct = inputs.uniform("correct", 60) < 0.65
    correct[:6] = True
    error, counts, mean_confidence, accuracy = module.calibration(confidence, correct, 4)
    return {
        "counts": torch.as_tensor(counts).float(),
        "confidence": mean_confidence,
        "accuracy": accuracy,
        "error": float(error),
    }


def temperature(module: Any, inputs: SeededInputs) -> Outputs:
    """The labels are drawn from known probabilities, whose logits are then scaled."""
    logits = 2 * inputs.normal("logits", 300, inputs.classes)
    labels = (logits - (-inputs.uniform("draw", *logits.shape).log()).log()).argmax(dim=1)
    outputs = {}
    for name, factor in (("overconfident", 3.0), ("underconfident", 0.4)):
        found = float(module.fit_temperature(factor * logits, labels))
        outputs[f"the temperature for {name} logits"] = Roughly(found, 0.015 * abs(found))
    return outputs


def bootstrap(module: Any, inputs: SeededInputs) -> Outputs:
    first, luck = inputs.uniform("first", 1000) < 0.5, inputs.uniform("second", 1000)
    outputs = {}
    for name, second in (("similar", first | (luck < 0.1)), ("unlike", first ^ (luck < 0.8))):
        low, high = module.paired_bootstrap(first, second, 10_000)
        outputs[f"the lower end for {name} classifiers"] = Roughly(float(low), 0.55)
        outputs[f"the upper end for {name} classifiers"] = Roughly(float(high), 0.55)
    return outputs


def probe(module: Any, inputs: SeededInputs) -> Outputs:
    features = inputs.normal("x", 30, inputs.embed_dim)
    labels = torch.tensor([0] * 15 + [1] * 9 + [2] * 6)  # uneven classes need the bias
    prior = inputs.normal("prior", 30, 3)
    start = inputs.normal("weight", 3, inputs.embed_dim) / 3, inputs.normal("bias", 3) / 3
    given = Unchanged(features, prior, *start)
    weight, bias = module.fit_probe(features, labels, prior, *start, 0.1)
    probabilities = (prior + features @ weight.T + bias).softmax(dim=1)
    return {
        "the probe's probabilities": Roughly(probabilities, 0.012),
        "whether a result requires a gradient": weight.requires_grad or bias.requires_grad,
        **given.outputs(),
    }


def sinkhorn(module: Any, inputs: SeededInputs) -> Outputs:
    logits = 2 * inputs.normal("logits", 20, inputs.classes) + inputs.normal("bias", inputs.classes)
    given = Unchanged(logits)
    outputs = {f"the bias after {n} round(s)": module.sinkhorn_bias(logits, n) for n in (1, 3)}
    return outputs | given.outputs()


def prompt_logits(module: Any, inputs: SeededInputs) -> Outputs:
    def encode(prompts: Tensor) -> Tensor:
        """A tower in which every position has its own effect."""
        places = inputs.normal("places", 9, inputs.width)[: prompts.shape[1]]
        return (prompts * places).sum(dim=1) @ inputs.normal("out", inputs.width, inputs.embed_dim)

    context = inputs.normal("context", 2, inputs.width).requires_grad_()
    names = inputs.normal("names", inputs.classes, 5, inputs.width)
    images = inputs.unit("images", inputs.images, inputs.embed_dim)
    logits = module.prompt_logits(encode, context, names, images, 4.0)
    return with_gradient(inputs, {"logits": logits}, [context])


def learn_prompt(module: Any, inputs: SeededInputs) -> Outputs:
    tower = inputs.randomise(nn.Linear(2 * inputs.width, 8 * inputs.classes))
    context, labels = (
        inputs.normal("context", 2, inputs.width),
        inputs.labels("y", 8, inputs.classes),
    )
    given = Unchanged(context, *tower.parameters())
    learned, losses = module.learn_prompt(
        lambda x: tower(x.flatten()).view(8, -1), context, labels, 4, 0.05
    )
    return {
        "the losses": Roughly(losses, 1e-3),
        "the context": Roughly(learned, 1e-3),
        "whether the context requires a gradient": learned.requires_grad,
        **given.outputs(),
    }

"""Lab 6's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from typing import Any

from cliplab.course.trial_inputs import Outputs, SeededInputs


def beam(module: Any, inputs: SeededInputs) -> Outputs:
    beams = (inputs.images, inputs.texts)
    texts = inputs.labels("texts", inputs.images * inputs.texts * 2, inputs.width).view(*beams, 2)
    following = (2 * inputs.normal("next", *beams, inputs.width)).log_softmax(dim=2)
    scores = -inputs.normal("scores", *beams).abs()
    one, _ = module.extend(texts[:1, :1].clone(), scores[:1, :1].clone(), following[:1, :1].clone())
    texts, scores = module.extend(texts, scores, following)
    return {"scores": scores, "texts": texts, "texts for one image and one beam": one}


def guidance(module: Any, inputs: SeededInputs) -> Outputs:
    noise = inputs.normal("noise", 2 * inputs.images, inputs.texts, 1, 2)
    return {"guided": module.guide(noise, 4 + inputs.normal("scale").tanh().item())}

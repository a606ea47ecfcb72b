"""Lab 3's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from typing import Any

import torch

from cliplab.course.trial_inputs import Outputs, SeededInputs


def recall(module: Any, inputs: SeededInputs) -> Outputs:
    scores = inputs.normal("scores", 40, 23)
    queries, items = inputs.labels("queries", 40, inputs.classes), torch.arange(23) % inputs.classes
    return {f"found at k={k}": module.found_in_top_k(scores, queries, items, k) for k in (1, 3, 5)}

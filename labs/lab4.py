"""Lab 4: training. The lesson is docs/lab4.md.

Check your work: uv run python test.py --lab=4
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def contrastive_loss(logits: Tensor, positive: Tensor) -> Tensor:
    """Symmetric InfoNCE. Both are [images, texts], and positive marks the matching pairs.

    An image may match several texts, and a text several images. Each has at least one.
    """
    # Exercise contrastive: Each image (a row) chooses among the texts, and each text
    # (a column) among the images. The target of a choice is spread equally over its
    # matches. Set loss to the average of the two directions' mean cross-entropies.
    matches = positive.float()
    image_loss = F.cross_entropy(logits, matches / matches.sum(dim=1, keepdim=True))
    text_loss = F.cross_entropy(logits.T, matches.T / matches.T.sum(dim=1, keepdim=True))
    loss = (image_loss + text_loss) / 2
    # End of exercise.
    return loss


def training_step(compute_loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> float:
    """Take one step of gradient descent, and return the loss from before the step."""
    # Exercise step: Set loss to what compute_loss gives, and move the weights one
    # step down its gradient. The last step's gradient must play no part.
    optimizer.zero_grad()
    loss = compute_loss()
    loss.backward()
    optimizer.step()
    # End of exercise.
    return loss.item()

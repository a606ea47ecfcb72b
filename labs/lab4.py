"""Lab 4: training. The lesson is docs/lab4.md.

Each docstring says what its function must do. Your tensors may be on a GPU, so create any
new one on the device of those that you are given.
Check your work: uv run python test.py --lab=4
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def infonce(logits: Tensor) -> Tensor:
    """CLIP's loss, symmetric InfoNCE. logits is [images, texts], and image i matches text i."""
    # Exercise infonce: It must stay finite for logits of 100 and -100.
    own = torch.arange(len(logits), device=logits.device)
    image_loss = F.cross_entropy(logits, own)
    text_loss = F.cross_entropy(logits.T, own)
    return (image_loss + text_loss) / 2
    # End of exercise.


def contrastive_loss(logits: Tensor, positive: Tensor) -> Tensor:
    """Symmetric InfoNCE with several positives. Both are [images, texts], and need not be square.

    positive is True for each pair that matches. Every image and every text has at least one
    match, and each of them counts equally in its direction, however many matches it has.
    """
    # Exercise contrastive: With a diagonal `positive`, it equals infonce.
    matches = positive.float()
    image_loss = F.cross_entropy(logits, matches / matches.sum(dim=1, keepdim=True))
    text_loss = F.cross_entropy(logits.T, matches.T / matches.T.sum(dim=1, keepdim=True))
    return (image_loss + text_loss) / 2
    # End of exercise.


def sigmoid_loss(logits: Tensor, bias: Tensor) -> Tensor:
    """SigLIP's loss. logits is [images, texts], image i matches text i, and bias is one number."""
    # Exercise sigmoid: It must stay finite for logits of 200 and -200.
    signs = 2 * torch.eye(len(logits), device=logits.device) - 1
    log_likelihoods = F.logsigmoid(signs * (logits + bias))
    return -log_likelihoods.sum() / len(logits)
    # End of exercise.


def learning_rate(step: int, steps: int, warmup: float, peak: float) -> float:
    """The rate for a step, from 0 to steps - 1: a linear warm-up, times a cosine decay.

    warmup is a number of steps, above 0, and need not be whole.
    """
    # Exercise schedule: The lesson has the equation.
    rise = min(1, (step + 1) / warmup)
    decay = (1 + math.cos(math.pi * step / steps)) / 2
    return peak * rise * decay
    # End of exercise.


def clip_gradients(parameters: Sequence[Tensor], max_norm: float) -> float:
    """Shorten the whole gradient to at most max_norm, and keep its direction.

    All of the parameters' gradients count as one long vector, and are changed in place.
    Some parameters may have none, but not all. Returns the length from before.
    """
    # Exercise clipping: Do without torch.nn.utils.
    gradients = [p.grad for p in parameters if p.grad is not None]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm().item()
    if norm > max_norm:
        for gradient in gradients:
            gradient *= max_norm / norm
    return norm
    # End of exercise.


def train_epoch(
    batches: Sequence[Tensor],
    loss_of: Callable[[Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
    rate_at: Callable[[int], float],
    clip: Callable[[], object],
    first_step: int,
) -> float:
    """Take one step on each batch, in order. Returns the mean of the batches' losses.

    loss_of     gives a batch's loss; call it once for each batch
    optimizer   may have several groups of parameters, and may hold an old gradient
    rate_at     gives the learning rate for a step's number, for all groups
    clip        clips whatever gradient the parameters have at that moment
    first_step  is the first batch's number, as earlier epochs have taken some steps
    """
    # Exercise epoch: Each step follows the clipped gradient of its own batch alone.
    total = 0.0
    for step, batch in enumerate(batches, start=first_step):
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step)
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        clip()
        optimizer.step()
        total += loss.item()
    return total / len(batches)
    # End of exercise.


def cache_features(encode: Callable[[Tensor], Tensor], inputs: Tensor, micro_batch: int) -> Tensor:
    """Gradient caching, first pass: encode(inputs), without keeping any activations.

    encode may be given at most micro_batch consecutive inputs at once: the first micro_batch,
    then the next, and so on. After a loss's backward(), the result's .grad must hold its gradient.
    """
    # Exercise cache_features: The result is [inputs, embed_dim].
    with torch.no_grad():
        parts = [encode(part) for part in inputs.split(micro_batch)]
    return torch.cat(parts).requires_grad_()
    # End of exercise.


def backward_in_parts(
    encode: Callable[[Tensor], Tensor], inputs: Tensor, gradient: Tensor, micro_batch: int
) -> None:
    """Gradient caching, second pass: carry the features' gradient on into encode's parameters.

    gradient is [inputs, embed_dim]. The parameters' .grad must grow by what one backward pass
    through encode(inputs) would add. Use the micro-batches of the first pass, and keep the
    activations of only one at a time.
    """
    # Exercise cache_backward: There is no loss here, only its gradient.
    parts = zip(inputs.split(micro_batch), gradient.split(micro_batch), strict=True)
    for part, part_gradient in parts:
        features = encode(part)
        features.backward(part_gradient)
    # End of exercise.


class LoRALinear(nn.Module):
    """A frozen linear layer, plus a trained correction of low rank."""

    down: nn.Parameter  # [rank, inputs]; A in the lesson
    up: nn.Parameter  # [outputs, rank]; B in the lesson

    def __init__(self, linear: nn.Linear, rank: int, alpha: float):
        """Only `down` and `up` learn. At first, the layer must compute what `linear` does.

        Random starting values are normal, with a standard deviation of 1 / sqrt(inputs).
        """
        super().__init__()
        self.linear, self.scale = linear, alpha / rank
        # Exercise lora_start: Set self.down and self.up.
        linear.requires_grad_(False)
        outputs, inputs = linear.weight.shape
        device = linear.weight.device
        self.down = nn.Parameter(torch.randn(rank, inputs, device=device) / math.sqrt(inputs))
        self.up = nn.Parameter(torch.zeros(outputs, rank, device=device))
        # End of exercise.

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] -> [..., outputs], without ever forming an [outputs, inputs] correction."""
        # Exercise lora_forward: The lesson has the equation.
        narrow = x @ self.down.T  # [..., rank]
        correction = narrow @ self.up.T
        return self.linear(x) + self.scale * correction
        # End of exercise.

    def merged_weight(self) -> Tensor:
        """The weight [outputs, inputs] with which `linear` alone would compute the same."""
        # Exercise lora_merge: The layer itself stays as it is.
        return self.linear.weight + self.scale * self.up @ self.down
        # End of exercise.


def interpolate_weights(
    original: dict[str, Tensor], tuned: dict[str, Tensor], share: float
) -> dict[str, Tensor]:
    """The tuned weights, moved `share` of the way back to the original ones.

    Both are state dicts, and neither may change. A tuned weight that has no original stays
    as it is, and so does one of whole numbers, such as a counter.
    """
    # Exercise interpolate: The result has the keys of `tuned`.
    blended = dict(tuned)
    for name, weight in tuned.items():
        if name in original and weight.is_floating_point():
            blended[name] = weight + share * (original[name] - weight)
    return blended
    # End of exercise.

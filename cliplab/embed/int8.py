"""A linear layer with 8-bit matrix products, from oneDNN.

Plain rounding to 8 bits ruins CLIP, because a few channels and a few tokens are
far larger than the rest. So the channels are centred and evened out, as in
SmoothQuant (Xiao et al., 2023), and each token gets a scale of its own. That
also keeps an image's result independent of the rest of its batch.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

# A float32 of this size has no bits left for a fraction. So adding it rounds a small
# number, and leaves the result in the lowest byte: one pass, where round() takes two.
ROUNDER = 2.0**23


def input_statistics(x: Tensor, floor: float | None) -> Tensor:
    """What Int8Linear must know of inputs [tokens, inputs]: each channel's mean and magnitude."""
    mean = x.mean(dim=0)
    # The fourth power notices a channel's peaks, but no single token decides it.
    magnitude = (x - (mean if floor is None else floor)).square().square().mean(dim=0) ** 0.25
    return torch.stack([mean, magnitude])


class Int8Linear(nn.Module):
    """F.linear in 8 bits. Inputs with a known `floor` need no sign, which gains them a bit."""

    def __init__(self, weight: Tensor, bias: Tensor, statistics: Tensor, floor: float | None):
        super().__init__()
        mean, magnitude = statistics
        self.is_signed = floor is None
        offset = -mean if floor is None else torch.full_like(mean, -floor)
        column_norms = weight.square().sum(dim=0).sqrt()
        self.smoothing = (
            column_norms.clamp(min=1e-5) / magnitude.clamp(min=1e-5)
        ).sqrt()  # [inputs]
        self.shift = offset * self.smoothing
        integers, weight_step = round_weights(weight / self.smoothing, sums_can_saturate())
        # The bias takes back the offset, and what rounding does to the mean input.
        mean_product = weight_step * (integers @ (mean * self.smoothing + self.shift))
        self.bias = bias + weight @ mean - mean_product

        zero = 128 if self.is_signed else 0  # the byte that stands for 0
        self.rounder = torch.full_like(mean, ROUNDER + zero)
        self.product = integer_product(integers, weight_step, zero)

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.addcmul(
            self.shift, x.flatten(0, -2).float(), self.smoothing
        )  # [tokens, inputs]
        peak = rows.amax(dim=1, keepdim=True)
        if self.is_signed:
            peak = torch.maximum(peak, -rows.amin(dim=1, keepdim=True))
        step = peak.div_(127 if self.is_signed else 255).add_(1e-12)  # [tokens, 1]
        torch.addcmul(self.rounder, rows, 1 / step, out=rows)
        product = self.product(rows.view(torch.int32).to(torch.uint8))  # [tokens, outputs]
        return torch.addcmul(self.bias, product, step, out=product).unflatten(0, x.shape[:-1])


def integer_product(integers: Tensor, steps: Tensor, zero: int) -> Callable[[Tensor], Tensor]:
    """The function from bytes x to the floats (x - zero) @ integers.T * steps."""
    packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
    zeros = torch.zeros(len(steps), dtype=torch.int64)
    options: tuple = (None, 1.0, 0, torch.float32, "none", [], "")  # no bias and no activation
    return lambda x: torch.ops.onednn.qlinear_pointwise(
        x, 1.0, zero, packed, steps, zeros, *options
    )


def round_weights(weight: Tensor, can_saturate: bool) -> tuple[Tensor, Tensor]:
    """Whole numbers [outputs, inputs], and the size of one step for each output."""
    peak = torch.maximum(weight.amax(dim=1), -weight.amin(dim=1))
    if can_saturate:
        # A sum is safe if the two neighbouring weights add up to 128 at most.
        peak = torch.maximum(peak, (weight[:, 0:-1:2] + weight[:, 1::2]).abs().amax(dim=1))
    step = peak.clamp(min=1e-12) / 127
    return weight.div(step[:, None]).round_(), step


@functools.cache
def sums_can_saturate() -> bool:
    """Whether the kernel adds each two products in 16 bits, as it does without VNNI."""
    product = integer_product(
        torch.full([16, 64], 127), torch.ones(16, dtype=torch.float32), zero=0
    )
    return bool((product(torch.full([16, 64], 255, dtype=torch.uint8)) != 64 * 255 * 127).any())

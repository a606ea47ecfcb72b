"""Mixed precision: matrix products in 16 bits, and the weights and their updates in float32."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliplab.towers.devices import has_native_bfloat16

GROWTH_STEPS = 200  # without an overflow, before the loss scale is doubled


def best_precision(device: torch.device) -> str:
    """bfloat16 where the hardware has it, float16 on other GPUs, and float32 on other CPUs."""
    if has_native_bfloat16(device):
        return "bfloat16"
    return "float32" if device.type == "cpu" else "float16"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Within this context, PyTorch runs matrix products and convolutions in that precision."""
    dtype = torch.float16 if precision == "float16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "float32")


@dataclass
class LossScale:
    """Dynamic loss scaling, which float16 needs because small gradients would round to zero.

    bfloat16 has float32's range, and needs none. Unlike torch's GradScaler, this works around
    a plain `loss.backward()` and `optimizer.step()`, which are the student's.
    """

    factor: float = 2.0**16
    good_steps: int = 0

    def apply(self, loss: Tensor) -> Tensor:
        """The same loss, whose gradient will be `factor` times as large."""
        return loss.detach() + self.factor * (loss - loss.detach())

    def undo(self, parameters: Sequence[Tensor]) -> None:
        """Scale the gradients back. If they overflowed, drop them, so that the step is skipped."""
        gradients = [p.grad for p in parameters if p.grad is not None]
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            for gradient in gradients:
                gradient /= self.factor
            self.good_steps += 1
            self.factor *= 2 if self.good_steps % GROWTH_STEPS == 0 else 1
        elif self.factor > 1:
            for parameter in parameters:
                parameter.grad = None
            self.factor, self.good_steps = self.factor / 2, 0

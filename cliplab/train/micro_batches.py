"""Lab 4's gradient caching, made to look like an ordinary call of the network."""

from collections.abc import Callable

import torch
import xxhash
from torch import Tensor

from cliplab import labs


def with_gradient_caching(
    network: Callable[[Tensor], Tensor], rows: Tensor, micro_batch: int
) -> Tensor:
    """network(rows). When a gradient reaches the result, the second pass carries it on."""
    step_seed = torch.initial_seed()

    def encode(part: Tensor) -> Tensor:
        """Both passes must drop the same units, or the gradient is wrong."""
        with torch.random.fork_rng(devices=[]):  # all processes keep drawing the same batches
            torch.manual_seed(xxhash.xxh32_intdigest(repr((step_seed, part.tolist())).encode()))
            return network(part)

    features = labs.lab4.cache_features(encode, rows, micro_batch)
    device = features.device.type
    precision = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))

    def encode_as_before(part: Tensor) -> Tensor:
        with torch.autocast(*precision):
            return encode(part)

    @torch.enable_grad()
    def second_pass(gradient: Tensor) -> None:
        labs.lab4.backward_in_parts(encode_as_before, rows, gradient, micro_batch)

    features.register_hook(second_pass)
    return features

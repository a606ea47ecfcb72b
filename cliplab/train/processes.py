"""One batch over several processes and micro-batches, with the gradient of the whole batch."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from cliplab.errors import InputError
from cliplab.train.micro_batches import with_gradient_caching


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join torchrun's process group for the block. Without torchrun, do nothing."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def own_device(device: torch.device) -> torch.device:
    """Under torchrun, each process takes a GPU of its own."""
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
        if max(processes, 1 + int(os.environ["LOCAL_RANK"])) > gpus:
            raise InputError(
                f"There are more processes than GPUs, and each needs its own. "
                f"Start {gpus}, as with torchrun's --nproc_per_node={gpus}."
            )
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    return device


def is_leader() -> bool:
    """Whether this is the one process that prints and saves."""
    return os.environ.get("RANK", "0") == "0"


def forward_in_parts(
    network: Callable[[Tensor], Tensor],
    rows: Tensor,
    micro_batch: int | None,
) -> Tensor:
    """network(rows), of which each process computes a share, a micro-batch at a time."""
    rank, count = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    start, end = (len(rows) * i // count for i in (rank, rank + 1))
    mine = rows[start:end] if end > start else rows[:1]
    if micro_batch is None or len(mine) <= micro_batch:
        outputs = network(mine)
    else:
        outputs = with_gradient_caching(network, mine, micro_batch)
    outputs = outputs.float()[: end - start]
    if count == 1:
        return outputs

    whole = outputs.new_zeros(len(rows), outputs.shape[1])
    whole[start:end] = outputs.detach()
    dist.all_reduce(whole)
    # x - x.detach() is zero, but has x's gradient. It is multiplied by the number of
    # processes, because their gradients are averaged later.
    whole[start:end] += count * (outputs - outputs.detach())
    return whole


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Give every process the same gradient, so that all take the same step."""
    if dist.is_initialized():
        gradients = [p.grad for p in parameters if p.grad is not None]
        for pending in [dist.all_reduce(gradient, async_op=True) for gradient in gradients]:
            pending.wait()
        for gradient in gradients:
            gradient /= dist.get_world_size()

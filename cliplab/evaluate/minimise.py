"""SciPy's L-BFGS, for a loss that is written in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

MAX_STEPS = 200


def minimise(loss_of: Callable[[Tensor], Tensor], start: Tensor, tolerance: float = 1e-4) -> Tensor:
    """The vector with the lowest loss. It stops once a step gains under `tolerance` of the loss."""
    import scipy.optimize  # slow to import
    from threadpoolctl import threadpool_limits

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        x = torch.tensor(values, dtype=start.dtype, requires_grad=True)
        loss = loss_of(x)
        return loss.item(), torch.autograd.grad(loss, x)[0].double().numpy()

    losses = [np.inf]

    # SciPy's own ftol is absolute for a loss below 1, and would stop too early there.
    def stop_on_small_gain(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        losses.append(intermediate_result.fun)
        if losses[-2] - losses[-1] <= tolerance * losses[-1]:
            raise StopIteration

    # SciPy's idle threads would take the cores from PyTorch's.
    with threadpool_limits(1, user_api="blas"):
        result = scipy.optimize.minimize(
            loss_and_gradient,
            start.double().numpy(),
            method="L-BFGS-B",
            jac=True,
            callback=stop_on_small_gain,
            options={"maxiter": MAX_STEPS, "gtol": 1e-9},
        )
    return torch.tensor(result.x, dtype=start.dtype)

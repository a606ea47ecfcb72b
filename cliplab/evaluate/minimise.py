"""L-BFGS, for smooth convex losses. Importing PyTorch's own takes longer than a probe's fit."""

from collections import deque
from collections.abc import Callable

from torch import Tensor, autograd, enable_grad

MEMORY, MOST_STEPS = 10, 200


def minimise(loss_of: Callable[[Tensor], Tensor], x: Tensor, tolerance: float = 1e-4) -> Tensor:
    """The vector with the lowest loss, to within that share of the loss, starting from x."""

    def evaluate(x: Tensor) -> tuple[float, Tensor]:
        with enable_grad():
            loss = loss_of(x := x.detach().requires_grad_())
            return loss.item(), autograd.grad(loss, x)[0]

    history: deque[tuple[Tensor, Tensor]] = deque(maxlen=MEMORY)
    loss, gradient = evaluate(x)
    for _ in range(MOST_STEPS):
        step = -newton_direction(gradient, history)
        for _ in range(20):  # halve the step until it goes downhill
            new_loss, new_gradient = evaluate(x + step)
            if new_loss <= loss + 1e-4 * (gradient @ step):
                break
            step = step / 2
        else:
            return x
        if step @ (change := new_gradient - gradient) > 0:
            history.append((step, change))
        gain, x, loss, gradient = loss - new_loss, x + step, new_loss, new_gradient
        if gain <= tolerance * loss:
            break
    return x


def newton_direction(gradient: Tensor, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    """The gradient over the curvature, as told by how recent steps changed the gradient."""
    direction, shares = gradient, []
    for step, change in reversed(history):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    if history:
        step, change = history[-1]
        direction = direction * (step @ change) / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction = direction + step * (share - change @ direction / (step @ change))
    return direction

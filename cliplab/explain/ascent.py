"""Pictures made by gradient ascent on a network's input.

Ascent on bare pixels finds noise that fools the network. Two things prevent that
(Fort and Whitaker, 2025): the picture is a sum of coarse and fine layers, and the
network only ever sees it shifted, zoomed and under fresh noise.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cliplab.console import progress
from cliplab.data.preprocess import Preprocess

LEARNING_RATE = 0.02
NOISE = 0.2
SMOOTHNESS_WEIGHT = 2
SATURATION_WEIGHT = 0.1  # against blown-out whites and blacks


def render(layers: list[Tensor], size: int) -> Tensor:
    """Layers of [1, 3, side, side], summed into one picture with values from 0 to 1."""
    total = sum(F.interpolate(layer, size, mode="bilinear") for layer in layers)
    grey = total.mean(dim=1, keepdim=True)  # type: ignore[union-attr]
    return torch.sigmoid(2 * grey + 0.6 * (total - grey))  # photos vary less in hue than in light


def random_views(picture: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """[count, 3, size, size]: parts of the picture, enlarged, turned a little and noisy."""
    zoom, turn, right, down = torch.rand(4, count, generator=generator)
    zoom, turn = 1.05 - 0.4 * zoom, 0.2 * (turn - 0.5)
    right, down = ((2 * x - 1) * (1.15 - zoom) for x in (right, down))
    rows = [zoom, -turn * zoom, right, turn * zoom, zoom, down]
    shape = [count, *picture.shape[1:]]
    grid = F.affine_grid(torch.stack(rows, dim=1).view(-1, 2, 3), shape, align_corners=False)
    views = F.grid_sample(picture.expand(shape), grid, "bilinear", "reflection", False)
    return views + NOISE * torch.randn(shape, generator=generator)


@torch.enable_grad()
def paint(
    score: Callable[[Tensor], Tensor], preprocess: Preprocess, steps: int, views: int, seed: int = 0
) -> Image.Image:
    """A picture for which `score`, given a batch of the model's inputs, is high."""
    size, generator = preprocess.size, torch.Generator().manual_seed(seed)
    sides = [size >> halvings for halvings in range(size.bit_length())]
    layers = [(0.02 * torch.randn(1, 3, n, n, generator=generator)).requires_grad_() for n in sides]
    optimizer = torch.optim.Adam(layers)
    with progress("Painting", steps, "step") as bar:
        for step in range(steps):
            picture = render(layers, size)
            roughness = sum(picture.diff(dim=axis).square().mean() for axis in (2, 3))
            penalty = (
                SMOOTHNESS_WEIGHT * roughness + SATURATION_WEIGHT * (2 * picture - 1).pow(6).mean()
            )
            gain = score(preprocess.normalize(255 * random_views(picture, views, generator)))
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
            optimizer.zero_grad()
            (penalty - gain.cpu()).backward()
            optimizer.step()
            bar.update()
    pixels = (255 * render(layers, size)[0]).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())

"""Pictures -> the tensors that CLIP was trained on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliplab.data.images import ImageSource, read_image, read_resized

# Of the red, green and blue in OpenAI's training images.
MEAN = (0.48145466, 0.4578275, 0.40821073)
STD = (0.26862954, 0.26130258, 0.27577711)

PANORAMA = 20  # times as long as it is wide


@dataclass
class Preprocess:
    """An image -> [3, size, size]: scaled, cropped to its centre and normalised."""

    size: int
    mean: Sequence[float] = MEAN
    std: Sequence[float] = STD

    def __call__(self, image: ImageSource) -> Tensor:
        if "transforms" not in vars(self):
            return self.normalize(self.pixels(image))
        # The caller has seen the list, and may have changed it.
        x: Any = read_image(image)
        for step in self.transforms:
            x = step(x)
        return x

    @functools.cached_property
    def transforms(self) -> list[Callable[[Any], Any]]:
        """The same steps as torchvision's transforms, in the order of OpenAI's package."""
        from torchvision import transforms  # slow to import

        return [
            transforms.Resize(self.size, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(self.size),
            read_image,  # to RGB
            transforms.ToTensor(),
            transforms.Normalize(self.mean, self.std),
        ]

    def normalize(self, pixels: Tensor) -> Tensor:
        """Values from 0 to 255 -> the network's input. [..., 3, H, W]."""
        device = pixels.device
        mean, std = (torch.tensor(x, device=device).view(3, 1, 1) for x in (self.mean, self.std))
        return pixels.float().div(255).sub_(mean).div_(std)

    def pixels(self, image: ImageSource, reduced: bool = False) -> Tensor:
        """Bytes from 0 to 255. With `reduced`, a large JPEG is decoded at a smaller size."""
        at_least = round(1.5 * self.size) if reduced else None
        square = read_resized(image, lambda picture: centre_square(picture, self.size), at_least)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1).contiguous()


def centre_square(image: Image.Image, size: int) -> Image.Image:
    """The middle of the picture, after scaling its short side to `size`."""
    short = min(image.size)
    width, height = size * image.width // short, size * image.height // short
    left, top = round((width - size) / 2), round((height - size) / 2)
    if max(width, height) <= PANORAMA * size:
        scaled = image.resize((width, height), Image.Resampling.BICUBIC)
        return scaled.crop((left, top, left + size, top + size))
    # Scaling all of a long, thin picture could fill the memory, and only its middle is kept.
    x, y = image.width / width, image.height / height
    box = (left * x, top * y, (left + size) * x, (top + size) * y)
    return image.resize((size, size), Image.Resampling.BICUBIC, box)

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


@dataclass(frozen=True)
class Resizing:
    """How a picture becomes a square. The defaults are OpenAI's."""

    short_side: int | None = None  # before the crop; None means the square's own side
    squash: bool = False  # whether the long side is scaled to the same length
    resample: int = int(Image.Resampling.BICUBIC)
    round_down: bool = False  # half a pixel of margin; transformers does, and torchvision does not


@dataclass
class Preprocess:
    """An image -> [3, size, size]: scaled, cropped to its centre and normalised."""

    size: int
    mean: Sequence[float] = MEAN
    std: Sequence[float] = STD
    resizing: Resizing = Resizing()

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

        to_square = [
            transforms.Resize(self.size, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(self.size),
        ]
        return [
            *(to_square if self.resizing == Resizing() else [self.square]),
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
        square = read_resized(image, self.square, at_least)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1).contiguous()

    def square(self, image: Image.Image) -> Image.Image:
        """The middle of the picture, after scaling it."""
        size, how = self.size, self.resizing
        side, short = how.short_side or size, min(image.size)
        width, height = (side if how.squash else side * length // short for length in image.size)
        left, top = (
            (length - size) // 2 if how.round_down else round((length - size) / 2)
            for length in (width, height)
        )
        if max(width, height) <= PANORAMA * size:
            scaled = image.resize((width, height), how.resample)
            return scaled.crop((left, top, left + size, top + size))
        # Scaling all of a long, thin picture could fill the memory, and only its middle is kept.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, (left + size) * x, (top + size) * y)
        return image.resize((size, size), how.resample, box)

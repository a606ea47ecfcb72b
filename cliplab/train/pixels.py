"""Training images: decoded once, and augmented at each step."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.console import progress
from cliplab.data.images import ImageSource
from cliplab.data.preprocess import Preprocess
from cliplab.data.skipping import report_skipped
from cliplab.errors import InputError
from cliplab.train.processes import is_leader


def concatenate_on_disk(parts: Iterable[Tensor]) -> Tensor:
    """Join the parts along their first axis, in a memory-mapped temporary file."""
    with tempfile.TemporaryFile() as file:
        for part in parts:
            array = part.contiguous().numpy()
            file.write(array.data)
        file.flush()
        return torch.from_numpy(np.memmap(file, array.dtype, "r+")).view(-1, *array.shape[1:])


def decode_once(images: Sequence[ImageSource], preprocess: Preprocess) -> tuple[list[int], Tensor]:
    """Which of the images can be read, and their bytes as [images, 3, size, size]."""
    rows, faults = [], []

    def decode(image: ImageSource) -> Tensor | InputError:
        try:
            return preprocess.pixels(image)
        except InputError as error:
            return error

    def decoded() -> Iterator[Tensor]:
        bar = progress("Reading images", len(images), "image", show=is_leader())
        with bar, ThreadPoolExecutor(torch.get_num_threads()) as pool:
            # Threads cost more than they save on the tiny images within a data set's file.
            each = map if images and isinstance(images[0], bytes) else pool.map
            for start in range(0, len(images), 64):
                for row, pixels in enumerate(each(decode, images[start : start + 64]), start):
                    if isinstance(pixels, InputError):
                        faults.append(pixels.with_traceback(None))
                    else:
                        rows.append(row)
                        yield pixels[None]
                    bar.update()
        report_skipped(faults, len(images))

    return rows, concatenate_on_disk(decoded())


def augmentation_plan(rows: Tensor, augment: bool, mirror: bool = True) -> Tensor:
    """Each row with a random shift down, a shift right and a flip. [batch, 4].

    Drawing them for the whole batch keeps them the same however it is divided.
    """
    changes = torch.cat([torch.randint(-8, 9, (len(rows), 2)), torch.randint(2, (len(rows), 1))], 1)
    return torch.cat(
        [rows[:, None], changes * torch.tensor([augment, augment, augment and mirror])], dim=1
    )


def augmented(pixels: Tensor, plan: Tensor) -> Tensor:
    """The images that `augmentation_plan` chose. A shift of 8 is a sixteenth of the side."""
    batch, size = pixels[plan[:, 0]], pixels.shape[-1]
    margin = size // 16
    padded = F.pad(batch, [margin] * 4, mode="reflect")
    for image, wide, (_, down, right, flip) in zip(batch, padded, plan.tolist(), strict=True):
        top, left = margin + round(down * margin / 8), margin + round(right * margin / 8)
        crop = wide[:, top : top + size, left : left + size]
        image.copy_(crop.flip(2) if flip else crop)
    return batch

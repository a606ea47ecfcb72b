"""Running a tower over many inputs, a batch at a time."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import torch
from torch import Tensor

from cliplab.data.images import ImageSource
from cliplab.data.preprocess import Preprocess, normalize
from cliplab.embed import shortcuts
from cliplab.errors import InputError
from cliplab.model import CLIP, VisionTransformer

Tower = Callable[[Tensor], Tensor]
# The indexes of some inputs with their features, or of one input with its fault.
Batch = tuple[list[int], Tensor | InputError]

BATCH_TOKENS = 400  # enough for fast matrix products, and still within a core's cache
GPU_BATCH = 128
WORTH_A_SHORTCUT = 48  # inputs; with fewer, checking a shortcut costs more than it saves


def evaluating(model: CLIP) -> CLIP:
    """The model, or a twin of it if any part is in training mode."""
    return shortcuts.twin(model) if any(part.training for part in model.modules()) else model


def agrees(shortcut: Callable[[], Tower], plain: Tower, sample: Tensor) -> Tower | None:
    """The shortcut, if it gives the plain tower's features for the sample."""
    with torch.inference_mode():
        expected = plain(sample)
        try:
            tower = shortcut()
            error = (tower(sample) - expected).norm() / expected.norm()
        except Exception:  # an edited model may not fit the wrappers at all
            return None
    return tower if error < (1e-4 if expected.dtype == torch.float32 else 1e-2) else None


def exact_image_tower(model: CLIP, count: int) -> Tower:
    """The quickest way to get the model's own features for `count` images."""
    plain = evaluating(model).encode_image
    if count < WORTH_A_SHORTCUT or not isinstance(model.visual, VisionTransformer):
        return plain
    size = model.visual.input_resolution
    sample = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    sample = sample.to(model.logit_scale.device)
    return agrees(lambda: shortcuts.class_token_only(model).encode_image, plain, sample) or plain


def image_batches(
    model: CLIP, tower: Tower, images: Sequence[ImageSource], reduced: bool
) -> Iterator[Batch]:
    """The images' features. With `reduced`, large JPEGs are decoded at a smaller size.

    Each core decodes and encodes batches of its own. No core waits for another,
    which beats splitting every matrix product between them.
    """
    size, device = model.visual.input_resolution, model.logit_scale.device
    one_at_a_time = nullcontext() if device.type == "cpu" else threading.Lock()

    def encode(rows: range) -> list[Batch]:
        pixels: dict[int, Tensor] = {}
        results: list[Batch] = []
        for row in rows:
            try:
                pixels[row] = Preprocess(size).pixels(images[row], reduced)
            except InputError as error:
                results.append(([row], error.with_traceback(None)))
        if pixels:
            batch = torch.stack(list(pixels.values()))
            with one_at_a_time, torch.inference_mode():
                results.append((list(pixels), tower(normalize(batch.to(device))).float().cpu()))
        return results

    cores = torch.get_num_threads()
    everything = range(len(images))
    if len(images) < cores:
        yield from encode(everything)
        return
    # Equal shares, so that all cores finish together.
    rounds = math.ceil(len(images) / (cores * images_per_batch(model)))
    count = min(len(images), rounds * cores)
    jobs = [
        everything[len(images) * i // count : len(images) * (i + 1) // count] for i in range(count)
    ]
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for results in pool.map(encode, jobs):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def images_per_batch(model: CLIP) -> int:
    if model.logit_scale.device.type != "cpu":
        return GPU_BATCH
    if isinstance(model.visual, VisionTransformer):
        return math.ceil(BATCH_TOKENS / len(model.visual.positional_embedding))
    return 2


def text_batches(model: CLIP, texts: Sequence[tuple[int, ...]]) -> Iterator[Batch]:
    """The features of texts, given as token ids from start to end-of-text."""
    device = model.logit_scale.device
    plain = evaluating(model).encode_text
    by_length = sorted(range(len(texts)), key=lambda i: len(texts[i]))
    shortcut = None
    if len(texts) >= WORTH_A_SHORTCUT and device.type == "cpu":
        sample = padded([texts[by_length[0]], texts[by_length[len(texts) // 2]]], model)
        shortcut = agrees(lambda: shortcuts.shared_prefixes(model).encode_text, plain, sample)
    step = 64 if device.type == "cpu" else 4 * GPU_BATCH
    groups = [by_length[start : start + step] for start in range(0, len(texts), step)]
    for rows in shortcuts.packs(texts) if shortcut else groups:
        with torch.inference_mode():
            features = (shortcut or plain)(padded([texts[i] for i in rows], model)).float().cpu()
        yield rows, features


def padded(texts: Sequence[tuple[int, ...]], model: CLIP) -> Tensor:
    """Token ids as the model takes them. [texts, context_length]."""
    rows = [[*text, *[0] * (model.context_length - len(text))] for text in texts]
    return torch.tensor(rows, device=model.logit_scale.device)

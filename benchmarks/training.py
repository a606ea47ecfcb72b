"""Training steps per second, beside open_clip's model and loss on the same batches.

CLIPLAB_DATA=... uv run --group test python -m benchmarks.training
"""

import os
import statistics
from collections.abc import Callable
from pathlib import Path

import open_clip
import torch

import cliplab
from benchmarks.timing import timed
from cliplab.data.datasets import load_dataset
from cliplab.data.hub import MODELS
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.train.captioned import from_pairs
from cliplab.train.classifier import Classifier
from cliplab.train.contrastive import Contrastive
from cliplab.train.loop import Run
from cliplab.train.step import Recipe
from cliplab.train.supervised import PRESETS, Supervised


def seconds_per_step(step: Callable[[], object], repeats: int = 3) -> float:
    step()
    return statistics.median(timed(step)[0] for _ in range(repeats))


def compare(name: str, ours: CLIP, theirs: torch.nn.Module, batch_size: int) -> None:
    pairs = read_pairs(Path(os.environ["CLIPLAB_DATA"], "flickr8k/train.csv")).sample(batch_size)
    one_each = Pairs(pairs.images, pairs.captions[::5], pairs.image_ids[::5])
    data = from_pairs(one_each, ours)
    optimizer = torch.optim.AdamW(theirs.parameters(), 1e-6, fused=True)
    loaded = LoadedModel.of(ours)
    texts = loaded.tokenizer.pad([data.texts[own[0]] for own in data.texts_of.values()])

    def their_step() -> None:
        optimizer.zero_grad()
        open_clip.ClipLoss()(*theirs(loaded.preprocess.normalize(data.pixels), texts)).backward()
        optimizer.step()

    run = Run(Contrastive(ours, data), Recipe(1, batch_size, 1e-6), Path("unused"))
    base = seconds_per_step(their_step)
    own = seconds_per_step(lambda: run.take_step(torch.arange(batch_size)))
    print(f"{name}: open_clip {1 / base:.2f}, cliplab {1 / own:.2f} steps/s, {base / own:.2f}x")


def main() -> None:
    theirs = open_clip.create_model(f"hf-hub:{MODELS['ViT-B/32'].repository}")
    compare("ViT-B/32, whole, 16 pairs", cliplab.load()[0], theirs, 16)
    vision = {"layers": 3, "width": 128, "patch_size": 4, "image_size": 32}
    theirs = open_clip.CLIP(64, vision, {"width": 64, "heads": 2, "layers": 2}, quick_gelu=True)
    compare("A small CLIP, 128 pairs", CLIP(64, 32, 3, 128, 4, 77, 49408, 64, 2, 2), theirs, 128)

    classic, train = PRESETS["classic"], load_dataset("cifar10", "train").sample(128)
    run = Run(
        Supervised(Classifier(classic.design, train.classes), train), classic.recipe, Path("unused")
    )
    seconds = timed(run.take_step, torch.arange(128))[0]
    print(
        f"The classic ViT: {128 / seconds:.1f} images/s, {seconds * 3750 / 3600:.0f} hours in all"
    )


if __name__ == "__main__":
    main()

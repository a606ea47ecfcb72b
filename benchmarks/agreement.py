"""How far the features are from open_clip's, and those of --fast from float32.

CLIPLAB_DATA=... uv run --group benchmark python -m benchmarks.agreement [models | fast]
"""

import os
import sys
from pathlib import Path

import torch.nn.functional as F

import cliplab
from benchmarks.peers import load_peer
from cliplab.data.datasets import load_dataset
from cliplab.data.hub import MODELS
from cliplab.data.pairs import read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, fill
from cliplab.eval_cifar100 import zero_shot


def models() -> None:
    """The largest difference in any number of a unit feature."""
    photos = sorted(cliplab.ROOT.glob("photos/*.jpg"))
    texts = [f"a photo of {n} {thing}" for n in range(24) for thing in ("cats.", "naïve &amp; 🐕")]
    for name, file in MODELS.items():
        ours = cliplab.Encoder(cliplab.load(name)[0], cache=False)
        theirs = load_peer("open_clip", file.repository)
        images = F.normalize(ours.images(photos)) - F.normalize(theirs.images(photos, 4))
        words = F.normalize(ours.texts(texts))[:8] - F.normalize(theirs.texts(texts[:8], 8))
        print(
            f"{name:9} images {images.abs().max():.1e}, texts {words.abs().max():.1e}", flush=True
        )


def fast() -> None:
    model = cliplab.load()[0]
    exact, quick = cliplab.Encoder(model), cliplab.Encoder(model, fast=True)
    cifar = load_dataset("cifar100")
    flickr = read_pairs(Path(os.environ["CLIPLAB_DATA"], "flickr8k/test.csv"))
    for name, images in (("CIFAR-100", cifar.images), ("Flickr8k", flickr.images)):
        cosines = F.cosine_similarity(exact.images(images), quick.images(images))
        print(f"{name:9} mean cosine {cosines.mean():.4f}, worst {cosines.min():.4f}")
    print(f"top-1 {zero_shot(quick, cifar, fill(PAPER_TEMPLATES, cifar.classes)).top1:.2f}")


if __name__ == "__main__":
    for job in (models, fast):
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()

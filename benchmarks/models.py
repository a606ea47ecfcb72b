"""The table that helps to choose a model, and SigLIP's speed beside transformers'.

CLIPLAB_DATA=... uv run --group benchmark python -m benchmarks.models [accuracy | speed | siglip]
"""

import io
import sys
from functools import partial
from typing import Any

import torch
import transformers
from PIL import Image

import cliplab
from benchmarks.timing import processor_name, timed, timed_in_turns
from cliplab.data.datasets import load_dataset
from cliplab.data.pairs import read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, fill
from cliplab.defaults import WITH_IMAGES
from cliplab.eval_cifar100 import zero_shot
from cliplab.evaluate.retrieval import retrieve

SIGLIP = "google/siglip-base-patch16-224"
MODELS = ("RN50", "ViT-B/32", "ViT-B/16", SIGLIP, "ViT-L/14")
WITH_FAST = ("ViT-B/16", "ViT-L/14")  # for their accuracy, which would take 20 minutes without


def accuracy() -> None:
    test, pairs = load_dataset("cifar100").sample(1000), read_pairs("flickr8k")
    for name in MODELS:
        encoder = cliplab.Encoder(cliplab.load_model(name), fast=name in WITH_FAST)
        run = zero_shot(encoder, test, fill(PAPER_TEMPLATES, test.classes))
        recall = retrieve(encoder, pairs).text_to_image["r1"]
        print(f"{name}: top-1 {run.top1:.1f} +/- {run.error:.1f}, R@1 {recall:.1f}", flush=True)


def speed() -> None:
    images = load_dataset("cifar100").images
    for name in (*MODELS, "facebook/dinov2-small"):
        model = cliplab.load_model(name, types=WITH_IMAGES)
        count = 32 if name == "ViT-L/14" else 160
        seconds, _ = timed(cliplab.Encoder(model, cache=False).images, images[:count])
        megabytes = sum(weight.nbytes for weight in model.network.parameters()) / 1e6
        print(f"{name}: {count / seconds:.1f} images/s, {megabytes:.0f} MB", flush=True)


@torch.inference_mode()
def encode_in_transformers(model: Any, processor: Any, inputs: list[Any]) -> torch.Tensor:
    parts = []
    for batch in (inputs[start : start + 8] for start in range(0, len(inputs), 8)):
        if isinstance(batch[0], str):
            ids = processor(text=batch, padding="max_length", return_tensors="pt")
            parts.append(model.get_text_features(**ids).pooler_output)
        else:
            pixels = processor(
                images=[Image.open(io.BytesIO(x)) for x in batch], return_tensors="pt"
            )
            parts.append(model.get_image_features(**pixels).pooler_output)
    return torch.cat(parts)


def siglip() -> None:
    ours = cliplab.Encoder(cliplab.load_model(SIGLIP), cache=False)
    model = transformers.AutoModel.from_pretrained(SIGLIP)
    processor = transformers.AutoProcessor.from_pretrained(SIGLIP, backend="pil")
    pairs = read_pairs("flickr8k")
    images = [path.read_bytes() for path in pairs.images[:32]]
    jobs: dict[str, Any] = {
        "images": (ours.images, images),
        "texts": (ours.texts, pairs.captions[:64]),
    }
    for kind, (encode, inputs) in jobs.items():
        theirs = partial(encode_in_transformers, model, processor, inputs)
        results = timed_in_turns({"cliplab": partial(encode, inputs), "transformers": theirs})
        for name, (seconds, _) in results.items():
            print(f"SigLIP's {kind} in {name}: {len(inputs) / seconds:.1f} a second")
        first, second = (torch.nn.functional.normalize(x) for _, x in results.values())
        print(f"The largest difference between unit features: {(first - second).abs().max():.1e}")


if __name__ == "__main__":
    print(processor_name())
    for job in (accuracy, speed, siglip):
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()

"""Classifiers that start from pretrained weights: a CLIP's image tower, or an ImageNet ViT."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.data.checkpoints import Weights, read_weights
from cliplab.data.datasets import Dataset
from cliplab.data.images import read_image
from cliplab.data.repositories import TRANSFORMERS_CONFIG, read_json, reading
from cliplab.errors import InputError
from cliplab.model import CLIP, VisionTransformer
from cliplab.towers.build import SkipInitialisation, check_fit, count_blocks, vit_design
from cliplab.towers.transformers_config import read_preprocessor, require
from cliplab.towers.transformers_layout import VIT_NAMES, from_transformers
from cliplab.towers.variants import ACTIVATIONS, settings_of
from cliplab.train.classifier import Classifier, Design

MAX_ENLARGEMENT = 4  # more pixels than this cost time, and add no detail


def from_clip(clip: CLIP, classes: list[str], class_features: Tensor) -> Classifier:
    """CLIP's image tower, starting as its zero-shot classifier for these classes."""
    if not isinstance(clip.visual, VisionTransformer):
        raise InputError("--init needs one of the ViT models, such as ViT-B/32.")
    settings = settings_of(clip)
    tower = vit_design(clip.state_dict(), settings)
    sizes = (tower.resolution, tower.patch_size, tower.width, tower.layers, tower.heads)
    design = Design(*sizes, tower.activation, tower.stem, mean=settings.mean, std=settings.std)
    weights = clip.visual.state_dict()
    # CLIP scales unit features by 100. Unnormalised, its features are about 10 long.
    weights["proj"] = 10 * weights["proj"].cpu() @ (class_features - class_features.mean(dim=0)).T
    return with_weights(replace(design, resizing=settings.resizing), classes, weights, "the model")


def from_imagenet(path: Path, classes: list[str], largest_side: int | None = None) -> Classifier:
    """A ViT in transformers' layout, in model.py's ViT, with a new output layer of zeros.

    It reads images of at most `largest_side` pixels, if that is less than it was trained on.
    """
    saved = {key.removeprefix("vit."): value for key, value in read_weights(path).items()}
    body = {k: v for k, v in saved.items() if not k.startswith(("classifier.", "pooler."))}
    weights = from_transformers(body, VIT_NAMES)
    with reading(path):
        design = imagenet_design(path.parent, weights)
        positions = weights["positional_embedding"][0].clone()
        # model.py's patch embedding has no bias. Adding it to each patch's position is the same.
        positions[1:] += weights.pop("conv1.bias")
        weights["class_embedding"] = weights["class_embedding"].flatten()
    if largest_side and largest_side < design.image_size:
        grid = max(2, largest_side // design.patch_size)
        positions = resized_positions(positions, grid)
        resizing = replace(design.resizing, short_side=None)
        design = replace(design, image_size=grid * design.patch_size, resizing=resizing)
    weights |= {"positional_embedding": positions, "proj": torch.zeros(design.width, len(classes))}
    return with_weights(design, classes, weights, path)


def imagenet_design(folder: Path, weights: Weights) -> Design:
    """The fallback values are transformers' defaults, which a saved config may leave out."""
    file = folder / TRANSFORMERS_CONFIG
    config = read_json(file)
    require(file, "hidden_act", activation := config.get("hidden_act", "gelu"), *ACTIVATIONS)
    width, _, patch_size, _ = weights["conv1.weight"].shape
    side = patch_size * math.isqrt(weights["positional_embedding"].shape[1] - 1)
    pixels = read_preprocessor(folder, "vit", side)
    heads = config.get("num_attention_heads", 12)
    if heads < 1 or width % heads:
        raise ValueError("the attention heads in its config do not divide its width")
    depth = count_blocks(weights, "transformer.resblocks.")
    return Design(
        *(side, patch_size, width, depth, heads, activation),
        mean=pixels.mean,
        std=pixels.std,
        resizing=pixels.resizing,
        has_ln_pre=False,
        norm_eps=config.get("layer_norm_eps", 1e-12),
    )


def resized_positions(positions: Tensor, grid: int) -> Tensor:
    """Scale the patches' positions like a picture: [1 + patches, width] -> [1 + grid², width]."""
    side = math.isqrt(len(positions) - 1)
    picture = positions[1:].T.unflatten(1, (side, side))[None]  # [1, width, side, side]
    picture = F.interpolate(picture, (grid, grid), mode="bicubic")
    return torch.cat([positions[:1], picture[0].flatten(1).T])


def useful_side(dataset: Dataset) -> int | None:
    """The largest size that the data set's images are worth scaling to, judged on a sample."""
    sides = []
    for image in dataset.sample(15).images:
        with suppress(InputError):  # training reports the images that cannot be read
            sides.append(max(read_image(image, at_least=256).size))
    return MAX_ENLARGEMENT * statistics.median_high(sides) if sides else None


def with_weights(
    design: Design, classes: list[str], weights: Weights, source: object
) -> Classifier:
    with SkipInitialisation():
        classifier = Classifier(design, classes)
    vit = classifier.vit
    check_fit(vit, weights, source)
    vit.load_state_dict(weights)
    # The first third finds edges and textures, which serve any task. Freezing it saves time.
    vit.requires_grad_(False)
    for part in (*vit.transformer.resblocks[design.depth // 3 :], vit.ln_post, vit.proj):
        part.requires_grad_(True)
    return classifier

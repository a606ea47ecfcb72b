"""`cliplab compare`: one table of figures for several models."""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from cliplab import defaults, labs
from cliplab.clip_loader import find_checkpoint
from cliplab.commands import flags
from cliplab.commands.eval_multilabel import load_test
from cliplab.console import note, printable
from cliplab.data.datasets import Dataset, load_train_and_test
from cliplab.data.multilabel import MultiLabel, is_multilabel
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.gap import centred
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.multilabel import encode_crops, rankings
from cliplab.evaluate.probe import fit_probe
from cliplab.evaluate.retrieval import encode_pairs, measure_retrieval
from cliplab.evaluate.zero_shot import class_features, predict_classes
from cliplab.towers.registers import additions

Classes = tuple[Dataset, Dataset] | MultiLabel  # training and test images, or a multi-label test
Shift = Callable[[Tensor], Tensor]


def measure(
    encoder: Encoder, data: Classes, pairs: Pairs, centre_on: Pairs | None, seed: int
) -> dict[str, Any]:
    """One row of the table. A figure is left out until the lab that computes it is done."""
    other = encode_pairs(encoder, centre_on) if centre_on else None

    def shift_images(features: Tensor) -> Tensor:
        return centred(features, other.images) if other else features

    def shift_texts(features: Tensor) -> Tensor:
        return centred(features, other.captions) if other else features

    names = data.classes if isinstance(data, MultiLabel) else data[1].classes
    row = classify(encoder, data, shift_texts(class_features(encoder, names)), shift_images, seed)
    encoded = encode_pairs(encoder, pairs)
    images, captions = shift_images(encoded.images), shift_texts(encoded.captions)
    row |= {"images": len(images), "captions": len(captions)}
    with labs.optional("Recall", 3):
        row |= asdict(measure_retrieval(images, captions, encoded.image_ids))
    with labs.optional("The gap", 5):
        row["gap"] = labs.lab5.modality_gap(images, captions).item()
    return row


def classify(
    encoder: Encoder, data: Classes, classes: Tensor, shift: Shift, seed: int
) -> dict[str, Any]:
    """The mAP for multi-label data, and otherwise the accuracies of zero-shot and of the probe."""
    if isinstance(data, MultiLabel):
        data, crops = encode_crops(encoder, data)
        crops = shift(crops.flatten(0, 1)).view_as(crops)
        best, *_ = rankings(data, crops, classes, encoder.scale).values()
        return {"n": len(crops), "map": best.map}
    (train, seen), (test, images) = (labs.lab1.encode_images(encoder, each) for each in data)
    zero_shot = predict_classes(test, shift(images), classes, encoder.scale)
    row = {"n": len(test), "zero_shot_top1": zero_shot.top1}
    with labs.optional("The probe", 2):
        probe = fit_probe(shift(seen), torch.tensor(train.labels), classes, seed)
        row["probe_top1"] = probe.predictions(test, shift(images)).top1
    return row


def load_classes(args: argparse.Namespace, seen: set[str]) -> Classes:
    count = args.num_samples or defaults.COMPARED_IMAGES
    if is_multilabel(args.dataset):
        return load_test(args, seen, count)
    train, test = load_train_and_test(args.dataset, args.data_dir)
    return train.sample(args.num_train, args.seed), without_seen(test, seen).sample(
        count, args.seed
    )


def encoders(args: argparse.Namespace) -> Iterator[tuple[str, Encoder]]:
    for name in args.model:
        model = flags.load_model(args, name, additions=True)
        yield name, Encoder(model, args.fast)
        if additions(model.network):
            model = flags.load_model(args, name, additions=False)
            yield f"{name}, no additions", Encoder(model, args.fast)


def cell(figure: float | None, decimals: int) -> str:
    return f"{'-':>8}" if figure is None else f"{figure:8.{decimals}f}"


def print_table(rows: list[dict[str, Any]], dataset: str) -> None:
    width = max(len(printable(row["model"])) for row in rows)
    measure, first = ("mAP", "map") if "map" in rows[0] else ("Top-1", "zero_shot_top1")
    print(f"{'':{width}}    Zero-           Text to image   Image to text")
    print(f"{'':{width}}     shot   Probe     R@1     R@5     R@1     R@5     Gap")
    for row in rows:
        ways = ("text_to_image", "image_to_text")
        recalls = [row.get(way, {}).get(k) for way in ways for k in ("r1", "r5")]
        percentages = (row[first], row.get("probe_top1"), *recalls)
        cells = "".join(cell(figure, 1) for figure in percentages) + cell(row.get("gap"), 3)
        print(f"{printable(row['model']):{width}} {cells}")
    print(
        "{} on {n:,} images of {}; recall among {images:,} images and {captions:,} "
        "captions.".format(measure, printable(dataset), **rows[0])
    )


def main(args: argparse.Namespace) -> None:
    seen = trained_on(args.model)  # all models are tested on the same images
    pairs = without_seen(read_pairs(args.pairs, "test", args.data_dir), seen)
    centre_on = read_pairs(args.centre_on, "train", args.data_dir) if args.centre_on else None
    data = load_classes(args, seen)
    for name in args.model:  # a misspelt name should not wait for the others
        find_checkpoint(name, args.data_dir)

    rows: list[dict[str, Any]] = []
    for name, encoder in encoders(args):
        note(f"Measuring {name}")
        rows.append({"model": name, **measure(encoder, data, pairs, None, args.seed)})
        if centre_on and len(rows) == 1:
            figures = measure(encoder, data, pairs, centre_on, args.seed)
            rows.append({"model": f"{name}, centred", **figures})
    if args.json:
        print(json.dumps(rows))
    else:
        print_table(rows, args.dataset)

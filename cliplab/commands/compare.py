"""`cliplab compare`: one table of figures for several models."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from cliplab import defaults, labs
from cliplab.clip_loader import find_checkpoint
from cliplab.commands import flags
from cliplab.console import note, printable
from cliplab.data.datasets import Dataset, load_train_and_test
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.gap import centred
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.probe import fit_probe
from cliplab.evaluate.retrieval import encode_pairs, measure_retrieval
from cliplab.evaluate.zero_shot import class_features, predict_classes
from cliplab.towers.registers import additions


def measure(
    encoder: Encoder,
    train: Dataset,
    test: Dataset,
    pairs: Pairs,
    centre_on: Pairs | None,
    seed: int,
) -> dict[str, Any]:
    """One row of the table. A figure is left out until the lab that computes it is done."""
    test, test_images = labs.lab1.encode_images(encoder, test)
    train, train_images = labs.lab1.encode_images(encoder, train)
    classes = class_features(encoder, test.classes)
    encoded = encode_pairs(encoder, pairs)
    images, captions = encoded.images, encoded.captions
    if centre_on:
        other = encode_pairs(encoder, centre_on)
        train_images, test_images, images = (
            centred(features, other.images) for features in (train_images, test_images, images)
        )
        classes, captions = (centred(features, other.captions) for features in (classes, captions))

    zero_shot = predict_classes(test, test_images, classes, encoder.scale)
    row: dict[str, Any] = {"n": len(test), "zero_shot_top1": zero_shot.top1}
    with labs.optional("The probe", 2):
        probe = fit_probe(train_images, torch.tensor(train.labels), classes, seed)
        row["probe_top1"] = probe.predictions(test, test_images).top1
    row |= {"images": len(images), "captions": len(captions)}
    with labs.optional("Recall", 3):
        row |= asdict(measure_retrieval(images, captions, encoded.image_ids))
    with labs.optional("The gap", 5):
        row["gap"] = labs.lab5.modality_gap(images, captions).item()
    return row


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
    print(f"{'':{width}}    Zero-           Text to image   Image to text")
    print(f"{'':{width}}     shot   Probe     R@1     R@5     R@1     R@5     Gap")
    for row in rows:
        ways = ("text_to_image", "image_to_text")
        recalls = [row.get(way, {}).get(k) for way in ways for k in ("r1", "r5")]
        percentages = (row["zero_shot_top1"], row.get("probe_top1"), *recalls)
        cells = "".join(cell(figure, 1) for figure in percentages) + cell(row.get("gap"), 3)
        print(f"{printable(row['model']):{width}} {cells}")
    print(
        "Top-1 on {n:,} images of {}; recall among {images:,} images and {captions:,} "
        "captions.".format(printable(dataset), **rows[0])
    )


def main(args: argparse.Namespace) -> None:
    seen = trained_on(args.model)  # all models are tested on the same images
    pairs = without_seen(read_pairs(args.pairs, "test", args.data_dir), seen)
    centre_on = read_pairs(args.centre_on, "train", args.data_dir) if args.centre_on else None
    train, test = load_train_and_test(args.dataset, args.data_dir)
    train = train.sample(args.num_train, args.seed)
    test = without_seen(test, seen).sample(args.num_samples or defaults.COMPARED_IMAGES, args.seed)
    for name in args.model:  # a misspelt name should not wait for the others
        find_checkpoint(name, args.data_dir)

    rows: list[dict[str, Any]] = []
    for name, encoder in encoders(args):
        note(f"Measuring {name}")
        rows.append({"model": name, **measure(encoder, train, test, pairs, None, args.seed)})
        if centre_on and len(rows) == 1:
            figures = measure(encoder, train, test, pairs, centre_on, args.seed)
            rows.append({"model": f"{name}, centred", **figures})
    if args.json:
        print(json.dumps(rows))
    else:
        print_table(rows, test.name)

"""One table for several models: zero-shot, linear probe, retrieval and the modality gap.

    cliplab compare --model=ViT-B/32 --model=runs/tuned --pairs=test.csv

A model with registers gets a second row, without its additions.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from cliplab.clip_loader import find_checkpoint, load
from cliplab.commands import flags
from cliplab.commands.shell import command, printable
from cliplab.console import note
from cliplab.data.datasets import Dataset, load_train_and_test
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, fill
from cliplab.embed.encoder import Encoder
from cliplab.eval_cifar100 import encode_images, encode_prompts, ensemble, predict, score
from cliplab.evaluate.gap import centred, modality_gap
from cliplab.evaluate.predictions import Predictions
from cliplab.evaluate.probe import fit_probe
from cliplab.evaluate.retrieval import encode_pairs, measure_retrieval
from cliplab.towers.registers import additions

IMAGES = 1000


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("--model", action="append", required=True, help="a name, a file or a run; repeat it")
    flags.add_pairs_flag(parser)
    add("--centre_on", type=flags.path, help="add the first model, less the means of these pairs")
    flags.add_dataset_flag(parser, "cifar100")
    add(
        "--num_train",
        type=flags.positive,
        default=IMAGES,
        help=f"for the probe (default: {IMAGES})",
    )
    flags.add_sample_flags(parser, f"{IMAGES} of --dataset")
    flags.add_fast_flag(parser)
    flags.add_run_flags(parser)
    return parser.parse_args()


def measure(
    encoder: Encoder,
    train: Dataset,
    test: Dataset,
    pairs: Pairs,
    centre_on: Pairs | None,
    seed: int,
) -> dict[str, Any]:
    """One row of the table."""
    train, seen = encode_images(encoder, train)
    test, unseen = encode_images(encoder, test)
    classes = ensemble(encode_prompts(encoder, fill(PAPER_TEMPLATES, test.classes)))
    images, captions, image_ids = encode_pairs(encoder, pairs)
    if centre_on:
        other_images, other_texts, _ = encode_pairs(encoder, centre_on)
        seen, unseen, images = (centred(x, other_images) for x in (seen, unseen, images))
        classes, captions = (centred(x, other_texts) for x in (classes, captions))
    logits = score(unseen, classes, encoder.scale)
    probe = fit_probe(seen, torch.tensor(train.labels), classes, seed)
    return {
        "n": len(test),
        "zero_shot_top1": Predictions(test, unseen, logits, predict(logits)).top1,
        "probe_top1": probe.predictions(test, unseen).top1,
        **asdict(measure_retrieval(images, captions, image_ids)),
        "gap": modality_gap(images, captions).item(),
    }


def encoders(args: argparse.Namespace) -> Iterator[tuple[str, Encoder]]:
    for name in args.model:
        model = load(name, args.device, download_root=args.data_dir)[0]
        yield name, Encoder(model, args.fast)
        if additions(model):
            model = load(name, args.device, download_root=args.data_dir, additions=False)[0]
            yield f"{name}, no additions", Encoder(model, args.fast)


def print_table(rows: list[dict[str, Any]], dataset: str) -> None:
    width = max(len(printable(row["model"])) for row in rows)
    print(f"{'':{width}}    Zero-           Text to image   Image to text")
    print(f"{'':{width}}     shot   Probe     R@1     R@5     R@1     R@5     Gap")
    for row in rows:
        recalls = [row[way][k] for way in ("text_to_image", "image_to_text") for k in ("r1", "r5")]
        cells = "".join(f"{x:8.1f}" for x in (row["zero_shot_top1"], row["probe_top1"], *recalls))
        print(f"{printable(row['model']):{width}} {cells}{row['gap']:8.3f}")
    print(
        "Top-1 on {n:,} images of {}; recall among {images:,} images and {captions:,} "
        "captions.".format(printable(dataset), **rows[0])
    )


@command
def main() -> None:
    args = parse_flags()
    pairs = read_pairs(args.pairs)
    centre_on = read_pairs(args.centre_on) if args.centre_on else None
    train, test = load_train_and_test(args.dataset, args.data_dir)
    train = train.sample(args.num_train, args.seed)
    test = test.sample(args.num_samples or IMAGES, args.seed)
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

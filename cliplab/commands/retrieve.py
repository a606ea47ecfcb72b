"""`cliplab retrieve`: recall at K in both directions."""

import argparse
import json
from dataclasses import asdict

from cliplab.commands import flags
from cliplab.data.pairs import read_pairs
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.retrieval import Retrieval, retrieve


def print_recalls(result: Retrieval) -> None:
    print(f"{'':15}{'R@1':>6}{'R@5':>7}{'R@10':>7}")
    for name, recalls, gallery in (
        ("Text to image", result.text_to_image, f"{result.images:,} images"),
        ("Image to text", result.image_to_text, f"{result.captions:,} captions"),
    ):
        print(f"{name:14}{''.join(f'{r:7.1f}' for r in recalls.values())}  among {gallery}")


def main(args: argparse.Namespace) -> None:
    pairs = without_seen(read_pairs(args.pairs, "test", args.data_dir), trained_on([args.model]))
    pairs = pairs.sample(args.num_samples, args.seed)
    result = retrieve(flags.load_encoder(args), pairs)
    if args.json:
        print(json.dumps(asdict(result)))
    else:
        print_recalls(result)

"""`cliplab explain gap` and `map`: where images and texts lie in CLIP's space."""

import argparse
import json
from dataclasses import asdict

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.commands.pictures import add_picture_flag, picture_path, save_picture
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.errors import InputError
from cliplab.evaluate.gap import COSINE_NAMES, Gap, measure_gap, similarities
from cliplab.evaluate.retrieval import EncodedPairs, encode_pairs

MAPPED_IMAGES = 300


def parse_flags(parser: flags.Parser, samples: int | None) -> tuple[argparse.Namespace, Pairs]:
    flags.add_pairs_flag(parser)
    add_picture_flag(parser)
    flags.add_sample_flags(parser, str(samples or "all"))
    flags.add_model_flags(parser)
    args = parser.parse_args()
    return args, read_pairs(args.pairs).sample(args.num_samples or samples, args.seed)


def encode_at_least_two(args: argparse.Namespace, pairs: Pairs) -> EncodedPairs:
    encoded = encode_pairs(flags.load_encoder(args), pairs)
    if len(encoded.images) < 2:
        raise InputError("At least two readable images with captions are needed. Give more.")
    return encoded


def print_gap(gap: Gap) -> None:
    print(f"Modality gap             {gap.gap:.3f}")
    print(f"Jensen-Shannon distance  {gap.jensen_shannon:.3f}")
    print(f"Wasserstein distance     {gap.wasserstein:.3f}")
    for key, name in COSINE_NAMES.items():
        spread = getattr(gap, key)
        print(f"Cosine of {name:26} {spread.mean:6.3f}, standard deviation {spread.std:.3f}")


@command
def gap() -> None:
    """Measure how far apart images and texts lie, and draw histograms of their cosines."""
    args, pairs = parse_flags(flags.Parser(gap.__doc__), samples=None)
    path = picture_path(args.out, "gap") if args.out or not args.json else None
    encoded = encode_at_least_two(args, pairs)
    images, captions = encoded.images, encoded.captions
    cosines = similarities(images, captions, encoded.image_ids)
    result = measure_gap(images, captions, cosines)
    if args.json:
        print(json.dumps({"images": len(images), "captions": len(captions), **asdict(result)}))
    else:
        print_gap(result)
    if path:
        from cliplab.explain.charts import gap_histograms  # Matplotlib is slow to import

        save_picture(gap_histograms(cosines, result), path)


@command
def draw_map() -> None:
    """Draw images and their captions in one plane."""
    parser = flags.Parser(draw_map.__doc__)
    parser.add_argument("--method", choices=["tsne", "pca"], default="tsne", help="default: tsne")
    args, pairs = parse_flags(parser, MAPPED_IMAGES)
    path = picture_path(args.out, "map")
    encoded = encode_at_least_two(args, pairs)
    from cliplab.explain.charts import embedding_map  # Matplotlib is slow to import

    points = (encoded.images, encoded.captions, encoded.image_ids, encoded.pairs.captions)
    path = save_picture(embedding_map(*points, args.method, args.seed), path)
    if args.json:
        print(json.dumps({"picture": str(path)}))

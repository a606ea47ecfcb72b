"""`cliplab explain gap` and `map`: where images and texts lie in CLIP's space."""

import argparse
import json
from dataclasses import asdict

from cliplab.commands import flags
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.data.pairs import read_pairs
from cliplab.errors import InputError
from cliplab.evaluate.gap import COSINE_NAMES, Gap, measure_gap, similarities
from cliplab.evaluate.retrieval import EncodedPairs, encode_pairs


def encode_at_least_two(args: argparse.Namespace) -> EncodedPairs:
    pairs = read_pairs(args.pairs, "test", args.data_dir).sample(args.num_samples, args.seed)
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


def gap(args: argparse.Namespace) -> None:
    path = picture_path(args.out, "gap") if args.out or not args.json else None
    encoded = encode_at_least_two(args)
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


def draw_map(args: argparse.Namespace) -> None:
    path = picture_path(args.out, "map")
    encoded = encode_at_least_two(args)
    from cliplab.explain.charts import embedding_map  # Matplotlib is slow to import

    points = (encoded.images, encoded.captions, encoded.image_ids, encoded.pairs.captions)
    path = save_picture(embedding_map(*points, args.method, args.seed), path)
    if args.json:
        print(json.dumps({"picture": str(path)}))

"""`cliplab caption train`, `eval` and `predict`."""

import argparse
import json
from dataclasses import asdict

from cliplab.commands import flags
from cliplab.commands.train_flags import train_head
from cliplab.console import printable
from cliplab.data.folders import find_files
from cliplab.data.pairs import read_pairs
from cliplab.defaults import CLIP_ONLY
from cliplab.errors import require_extra
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.generate.beam import write_captions
from cliplab.generate.captioner import RECIPE, Captioning, load_captioner
from cliplab.generate.scores import nearest_captions, score_captions


def train(args: argparse.Namespace) -> None:
    train_head(args, read_pairs(args.pairs, "train", args.data_dir), Captioning, RECIPE)


def evaluate(args: argparse.Namespace) -> None:
    require_extra("generate", "pycocoevalcap")
    pairs = without_seen(
        read_pairs(args.pairs, "test", args.data_dir), trained_on([args.checkpoint])
    )
    pairs = pairs.sample(args.num_samples, args.seed)
    known = read_pairs(args.copy_from, "train", args.data_dir).captions if args.copy_from else None
    encoder = flags.load_encoder(args, CLIP_ONLY)
    captioner = load_captioner(args.checkpoint, encoder.model)
    pairs, images = encoder.pairs(pairs)

    scores = {"captioner": score_captions(write_captions(captioner, images, args.beams), pairs)}
    if known:
        copied = nearest_captions(images, encoder.texts(known, truncate=True), known)
        scores["nearest"] = score_captions(copied, pairs)
    if args.json:
        figures = {name: asdict(each) for name, each in scores.items()}
        print(json.dumps({"n": len(images), **figures.pop("captioner"), **figures}))
    else:
        print(f"{f'{len(images):,} images':14}  BLEU-1  BLEU-4   CIDEr")
        for name, each in scores.items():
            print(f"{name:14}{each.bleu1:8.1f}{each.bleu4:8.1f}{each.cider:8.1f}")


def predict(args: argparse.Namespace) -> None:
    files, encoder = find_files(args.image_path), flags.load_encoder(args, CLIP_ONLY)
    captioner = load_captioner(args.checkpoint, encoder.model)
    found = encoder.readable_images(files)
    captions = write_captions(captioner, found.features, args.beams)
    rows = [(str(files[row]), caption) for row, caption in zip(found.rows, captions, strict=True)]
    if args.json:
        print(json.dumps([{"image": image, "caption": caption} for image, caption in rows]))
    else:
        print("\n".join(printable(f"{image}: {caption}") for image, caption in rows))

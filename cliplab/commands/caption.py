"""`cliplab caption train`, `eval` and `predict`."""

import json
from dataclasses import asdict

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.commands.train_flags import add_head_flags, train_head
from cliplab.console import printable
from cliplab.data.folders import find_files
from cliplab.data.pairs import read_pairs
from cliplab.errors import require_extra
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.generate.beam import BEAMS, write_captions
from cliplab.generate.captioner import RECIPE, Captioning, load_captioner
from cliplab.generate.scores import nearest_captions, score_captions


def add_captioner_flags(parser: flags.Parser) -> None:
    add = parser.add_argument
    add("--checkpoint", type=flags.path, required=True, help="a run of `cliplab caption train`")
    add("--beams", type=flags.whole_number(1, 100), default=BEAMS, help="default: %(default)s")
    flags.add_model_flags(parser)


@command
def train() -> None:
    """Train a small decoder to write captions from frozen CLIP features.

    cliplab caption train --pairs=train.csv --out=runs/captioner
    """
    parser = flags.Parser(train.__doc__)
    flags.add_pairs_flag(parser)
    add_head_flags(parser)
    args = parser.parse_args()
    train_head(args, read_pairs(args.pairs), Captioning, RECIPE)


@command
def evaluate() -> None:
    """Score a captioner with BLEU and CIDEr, against each image's own captions."""
    parser = flags.Parser(evaluate.__doc__)
    flags.add_pairs_flag(parser)
    parser.add_argument(
        "--copy_from", type=flags.path, help="also score copying the nearest caption of these pairs"
    )
    flags.add_sample_flags(parser)
    add_captioner_flags(parser)
    args = parser.parse_args()
    require_extra("generate", "pycocoevalcap")
    pairs = without_seen(read_pairs(args.pairs), trained_on([args.checkpoint]))
    pairs = pairs.sample(args.num_samples, args.seed)
    known = read_pairs(args.copy_from).captions if args.copy_from else None
    encoder = flags.load_encoder(args)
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


@command
def predict() -> None:
    """Caption a photo, or a folder of them."""
    parser = flags.Parser(predict.__doc__)
    flags.add_images_flag(parser)
    add_captioner_flags(parser)
    args = parser.parse_args()
    files, encoder = find_files(args.image_path), flags.load_encoder(args)
    captioner = load_captioner(args.checkpoint, encoder.model)
    found = encoder.readable_images(files)
    captions = write_captions(captioner, found.features, args.beams)
    rows = [(str(files[row]), caption) for row, caption in zip(found.rows, captions, strict=True)]
    if args.json:
        print(json.dumps([{"image": image, "caption": caption} for image, caption in rows]))
    else:
        print("\n".join(printable(f"{image}: {caption}") for image, caption in rows))

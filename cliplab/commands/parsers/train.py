"""The flags of the commands that train CLIP or a ViT."""

from argparse import Namespace

from cliplab import defaults
from cliplab.commands import flags


def add_training_flags(parser: flags.Parser) -> None:
    add = parser.add_argument
    add("--out", type=flags.path, help="a new folder for the checkpoints and curves.png")
    add("--resume", action="store_true", help="carry on with the run in --out, after a kill")
    add("--num_train", type=flags.positive, help="train on this many images")
    add = parser.add_argument_group("recipe (the defaults are the recommended one)").add_argument
    add("--epochs", type=flags.positive)
    add("--batch_size", type=flags.whole_number(2), help="examples per step, over all processes")
    add("--micro_batch", type=flags.positive, help="examples at once, for less memory")
    add("--lr", type=flags.number(0, 1e6), help="the highest learning rate")
    add("--weight_decay", type=flags.number(0, 10))
    add("--optimizer", choices=["adamw", "sgd"])
    add("--schedule", choices=["cosine", "halve"])
    add("--precision", choices=["float32", "bfloat16", "float16"], help="default: the fastest")
    add("--patience", type=flags.positive, help="stop after this many epochs without a gain")


def add_head_flags(parser: flags.Parser) -> None:
    """For the commands that train a small network on frozen CLIP features."""
    add_training_flags(parser)
    flags.add_seed_flag(parser)
    flags.add_model_flags(parser)


def train() -> Namespace:
    """Train CLIP on images with captions, and measure it before and after.

        cliplab train --from_scratch --dataset=cifar10 --out=runs/scratch
        cliplab train --pairs=train.csv --test_pairs=test.csv --out=runs/tuned

    Then pass --model=runs/tuned to any command.
    """
    parser = flags.Parser(train.__doc__)
    add = parser.add_argument
    add("--pairs", type=flags.path, help="train on flickr8k, or on a CSV: image, caption")
    add("--dataset", help="train on these classes; with --pairs, only test on them (or: none)")
    add("--prompt_template", action="append", help="captions for classes (default: the paper's)")
    add("--test_pairs", type=flags.path, help="for retrieval (default: the validation pairs)")
    add("--from_scratch", action="store_true", help="train a small new model, not --model")
    add(
        "--last_blocks",
        type=lambda text: text if text == "all" else flags.positive(text),
        help=f"blocks of each tower to fine-tune, or all (default: {defaults.LAST_BLOCKS})",
    )
    add(
        "--interpolate",
        type=flags.number(0, 1),
        help=f"share of the original weights in the result (default: {defaults.INTERPOLATE})",
    )
    add = parser.add_argument_group("changes to the model (see docs/lab5.md)").add_argument
    add("--registers", type=flags.whole_number(1, 32), help="add this many register tokens")
    add("--gated", action="store_true", help="add gates as well (and 4 registers by default)")
    add(
        "--gap_weight",
        type=flags.number(0, 1000),
        help=f"of the modality gap in the loss (default: 0, or {defaults.GAP_WEIGHT} with --gated)",
    )
    add("--geometric", action="store_true", help="train MLP rows as a length and a direction")
    add(
        "--long_text", action="store_true", help="stretch to 248 tokens (--last_blocks becomes all)"
    )
    add_training_flags(parser)
    flags.add_sample_flags(parser, "all, but 1000 of --dataset with --pairs")
    flags.add_model_flags(parser)
    args = parser.parse_args()
    if not (args.pairs or args.dataset):
        parser.error("give --pairs or --dataset to train on")
    if args.from_scratch and (args.last_blocks or args.interpolate or args.model != "ViT-B/32"):
        parser.error("--from_scratch does not go with --model, --last_blocks or --interpolate")
    if args.gap_weight is None:
        args.gap_weight = defaults.GAP_WEIGHT if args.gated else 0
    if args.long_text:
        if args.last_blocks not in (None, "all"):
            parser.error("--long_text must train the positions, so leave out --last_blocks")
        args.last_blocks = "all"
    return args


def train_vit() -> Namespace:
    """Train a supervised ViT and test it, or test and compare saved ones.

    cliplab train-vit --out=runs/small
    cliplab train-vit --init=ViT-B/32 --out=runs/transfer
    cliplab train-vit --checkpoint=runs/small --checkpoint=runs/transfer --out=runs/both
    """
    parser = flags.Parser(train_vit.__doc__)
    flags.add_dataset_flag(parser, "cifar10")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--preset", choices=["default", "classic"], help="which new ViT to train")
    start("--init", help="a CLIP or an ImageNet ViT: ViT-B/32, google/vit-base-patch16-224")
    start("--checkpoint", type=flags.path, action="append", help="only test; repeat to compare")
    add_training_flags(parser)
    flags.add_sample_flags(parser)
    flags.add_run_flags(parser)
    return parser.parse_args()

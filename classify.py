"""Label a photo, or a folder of them, with any labels you like.

    python classify.py --image_path=photos/cat.jpg --labels="a cat, a dog, a car"

Each label becomes a sentence. The best label is the one whose sentence has the
highest cosine with the image. cliplab/classify.py has these steps, one by one.
"""

import argparse

from cliplab import defaults
from cliplab.commands import flags
from cliplab.commands.error_handling import command, quick_imports

SHOWN_LABELS = 10


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    flags.add_images_flag(parser)
    add("--labels", help='"a cat, a dog", or a file with one a line (default: ten common things)')
    add("--prompt_template", action="append", help='default: "a photo of {}"; repeat to average')
    add("--top_k", type=flags.positive, help="labels to print (default: 10, or all with --json)")
    add("--probe", type=flags.path, help="use what `cliplab probe` saved, in place of labels")
    flags.add_model_flags(parser)
    args = parser.parse_args()
    if args.probe and (args.labels or args.prompt_template):
        parser.error("a probe has its own classes, so leave out --labels and --prompt_template")
    return args


@command
def main() -> None:
    args = parse_flags()
    with quick_imports():  # imported here, so that --help does not wait for PyTorch
        from cliplab.classify import classify, classify_with_probe, print_json, print_tables
        from cliplab.data.folders import find_files
        from cliplab.data.labels import parse_labels
        from cliplab.data.prompts import check_template

    images = find_files(args.image_path)
    labels = parse_labels(defaults.LABELS if args.labels is None else args.labels)
    templates = [check_template(text) for text in args.prompt_template or [defaults.LABEL_TEMPLATE]]
    top_k = args.top_k or (None if args.json else SHOWN_LABELS)

    encoder = flags.load_encoder(args)  # OpenAI's weights in your model.py, unless --model is given
    if args.probe:
        results = classify_with_probe(encoder, images, args.probe, top_k)
    else:
        results = classify(encoder, images, labels, templates, top_k)
    (print_json if args.json else print_tables)(results)


if __name__ == "__main__":
    main()

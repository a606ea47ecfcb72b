"""Label a photo, or a folder of them, with any labels you like.

    python classify.py --image_path=photos/cat.jpg --labels="a cat, a dog, a car"

Each label becomes a sentence. The best label is the one whose sentence has the
highest cosine with the image.
"""

import argparse
import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # until main(): importing PyTorch makes a million objects and no garbage

import torch.nn.functional as F
from torch import Tensor

from cliplab.commands import flags
from cliplab.commands.shell import bar, command, printable
from cliplab.data.folders import find_files
from cliplab.data.labels import distinct_labels, parse_labels
from cliplab.data.prompts import check_template, fill
from cliplab.embed.encoder import Encoder
from cliplab.eval_cifar100 import encode_prompts, ensemble
from cliplab.evaluate.probe_file import load_probe

DEFAULT_LABELS = (
    "a cat, a dog, a bird, a person, a car, a bicycle, an airplane, a building, a flower, food"
)
DEFAULT_TEMPLATE = "a photo of {}"
SHOWN_LABELS = 10


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float | None  # None for a lone label, which has nothing to compete with
    cosine: float


@dataclass(frozen=True)
class Labelled:
    image: str
    predictions: list[Prediction]  # best first


def classify(
    encoder: Encoder,
    images: Sequence[Path | str],
    labels: Sequence[str],
    templates: Sequence[str] = (DEFAULT_TEMPLATE,),
    top_k: int | None = None,
) -> Iterator[Labelled]:
    """The labels in order of their match, for each image that can be read."""
    labels = distinct_labels(labels)
    prompts = fill(templates, labels)
    if len(templates) == 1:
        label_features = F.normalize(encoder.texts([prompt for (prompt,) in prompts]))
    else:
        label_features = ensemble(encode_prompts(encoder, prompts))  # [labels, embed_dim]

    for image, feature in unit_features(encoder, images):
        cosines = label_features @ feature  # [labels]
        yield Labelled(image, rank(labels, encoder.scale * cosines, cosines, top_k))


def classify_with_probe(
    encoder: Encoder, images: Sequence[Path | str], file: Path, top_k: int | None = None
) -> Iterator[Labelled]:
    """Like `classify`, with the classes and the weights that `cliplab probe` saved."""
    probe, classes = load_probe(file, encoder.model)
    directions = F.normalize(probe.weight)
    for image, feature in unit_features(encoder, images):
        yield Labelled(image, rank(classes, probe.logits(feature), directions @ feature, top_k))


def unit_features(encoder: Encoder, images: Sequence[Path | str]) -> Iterator[tuple[str, Tensor]]:
    """Each image that can be read, with its feature of length 1."""
    found = encoder.readable_images(images)
    return zip((str(images[row]) for row in found.rows), F.normalize(found.features), strict=True)


def rank(labels: list[str], logits: Tensor, cosines: Tensor, k: int | None) -> list[Prediction]:
    """The k best labels. The probabilities are shared among all of the labels."""
    best = logits.argsort(descending=True, stable=True)[:k]
    probabilities = logits.softmax(dim=0)[best].tolist() if len(labels) > 1 else [None]
    rows = zip(best.tolist(), probabilities, cosines[best].tolist(), strict=True)
    return [Prediction(labels[i], probability, cosine) for i, probability, cosine in rows]


def print_tables(results: Iterable[Labelled]) -> None:
    for result in results:
        print(printable(result.image))
        width = max(len(printable(p.label)) for p in result.predictions)
        for p in result.predictions:
            share = "" if p.probability is None else f"{p.probability:6.1%}  "
            row = f"  {printable(p.label):{width}}  {share}cosine {p.cosine:6.3f}"
            print(f"{row}  {bar(p.probability or 0)}".rstrip())


def print_json(results: Iterable[Labelled]) -> None:
    """One list, written an image at a time: with many labels it is larger than the memory."""
    opening = "["
    for result in results:
        print(opening + json.dumps(result, default=vars), end="")
        opening = ",\n"
    print("]")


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
    images = find_files(args.image_path)
    labels = parse_labels(DEFAULT_LABELS if args.labels is None else args.labels)
    templates = [check_template(text) for text in args.prompt_template or [DEFAULT_TEMPLATE]]
    top_k = args.top_k or (None if args.json else SHOWN_LABELS)
    encoder = flags.load_encoder(args)
    if args.probe:
        results = classify_with_probe(encoder, images, args.probe, top_k)
    else:
        results = classify(encoder, images, labels, templates, top_k)
    (print_json if args.json else print_tables)(results)


if __name__ == "__main__":
    main()

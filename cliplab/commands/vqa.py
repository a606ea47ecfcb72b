"""`cliplab vqa train`, `eval` and `predict`."""

import argparse
import json

from torch import Tensor

from cliplab.commands import flags
from cliplab.commands.train_flags import train_head
from cliplab.console import printable, share_bar
from cliplab.data.folders import find_files
from cliplab.data.labels import parse_labels
from cliplab.data.questions import read_questions
from cliplab.defaults import CLIP_ONLY
from cliplab.errors import InputError
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.generate.answerer import RECIPE, Answering, load_answerer
from cliplab.generate.answers import Answer, accuracy, by_answerer, by_candidates


class QuestionAnswering:
    """Answers with a trained answerer or by choosing among candidates, as the flags say."""

    def __init__(self, args: argparse.Namespace):
        self.candidates = [] if args.checkpoint else parse_labels(args.answers)
        if len(self.candidates) == 1:
            raise InputError('--answers needs at least two candidates, as in "red, blue".')
        self.encoder = encoder = flags.load_encoder(args, CLIP_ONLY)
        self.answerer = load_answerer(args.checkpoint, encoder.model) if args.checkpoint else None

    def ask(
        self, images: Tensor, questions: list[str], hide_images: bool = False
    ) -> list[list[Answer]]:
        if self.answerer:
            return by_answerer(self.encoder, self.answerer, images, questions, hide_images)
        return by_candidates(self.encoder, self.candidates, images, questions)


def train(args: argparse.Namespace) -> None:
    train_head(args, read_questions(args.questions, "train", args.data_dir), Answering, RECIPE)


def evaluate(args: argparse.Namespace) -> None:
    pairs = without_seen(
        read_questions(args.questions, "test", args.data_dir),
        trained_on([args.checkpoint or args.model]),
    )
    pairs = pairs.sample(args.num_samples, args.seed)
    system = QuestionAnswering(args)
    pairs, images = system.encoder.pairs(pairs)
    asked = (images[pairs.image_ids], pairs.captions)
    found = system.ask(*asked)
    figures = {f"top{k}": accuracy(found, pairs.answers, k) for k in (1, 5)}
    if system.answerer:
        figures["question_only_top1"] = accuracy(
            system.ask(*asked, hide_images=True), pairs.answers
        )
    if args.json:
        print(json.dumps({"n": len(found), **figures}))
        return
    print(f"{len(found):,} questions on {len(images):,} images")
    print("  image and question   top-1 {top1:5.2f}%   top-5 {top5:5.2f}%".format(**figures))
    if system.answerer:
        print(f"  question only        top-1 {figures['question_only_top1']:5.2f}%")


def predict(args: argparse.Namespace) -> None:
    files = find_files(args.image_path)
    system = QuestionAnswering(args)
    readable = system.encoder.readable_images(files)
    found = system.ask(readable.features, [args.question] * len(readable.rows))
    rows = [(str(files[row]), best) for row, best in zip(readable.rows, found, strict=True)]
    if args.json:
        print(json.dumps([{"image": image, "answers": best} for image, best in rows], default=vars))
        return
    for image, best in rows:
        print(printable(image))
        width = max(len(printable(each.answer)) for each in best)
        for each in best:
            line = f"  {printable(each.answer):{width}}  {each.probability:6.1%}"
            print(f"{line}  {share_bar(each.probability)}".rstrip())

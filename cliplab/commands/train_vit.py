"""`cliplab train-vit`: training and testing a supervised ViT."""

import argparse
import dataclasses
import json
import math
import time

import torch

from cliplab.clip_loader import find_checkpoint
from cliplab.commands import flags
from cliplab.commands.results import print_accuracies, summary
from cliplab.commands.train_flags import check_out, train
from cliplab.console import note
from cliplab.data.datasets import Dataset, cifar_named, load_dataset, load_train_and_test
from cliplab.data.repositories import model_type
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.held_out import trained_on, training_record, without_seen
from cliplab.evaluate.predictions import Cost, Predictions
from cliplab.evaluate.report import write_report
from cliplab.evaluate.zero_shot import class_features
from cliplab.files import check_new_folder
from cliplab.towers.devices import check_device
from cliplab.train.classifier import Classifier, load_classifier
from cliplab.train.pretrained import from_clip, from_imagenet, useful_side
from cliplab.train.processes import is_leader
from cliplab.train.step import Recipe
from cliplab.train.supervised import FROM_CLIP, FROM_IMAGENET, PRESETS, Supervised

TRANSFER_IMAGES = 6000  # seen in all; a smaller data set gets more epochs, up to 10


def pretrained_start(args: argparse.Namespace, dataset: Dataset) -> tuple[Classifier, Recipe]:
    path = find_checkpoint(args.init, args.data_dir, types=("clip", "vit"))
    if model_type(path) == "vit":
        return from_imagenet(path, dataset.classes, useful_side(dataset)), FROM_IMAGENET
    clip = flags.load_clip(args, args.init, additions=False)
    names = class_features(Encoder(clip), dataset.classes)
    return from_clip(clip, dataset.classes, names), FROM_CLIP


def train_classifier(args: argparse.Namespace, device: torch.device, dataset: Dataset) -> None:
    torch.manual_seed(args.seed)
    if args.init:
        (classifier, recipe), augment = pretrained_start(args, dataset), True
        dataset = dataset.sample(args.num_train or TRANSFER_IMAGES, args.seed)
        epochs = min(10, math.ceil(TRANSFER_IMAGES / len(dataset)))
        recipe = dataclasses.replace(recipe, epochs=epochs)
    else:
        preset = PRESETS[args.preset or "default"]
        classifier, augment = Classifier(preset.design, dataset.classes), preset.augment
        dataset, recipe = dataset.sample(args.num_train, args.seed), preset.recipe
    classifier.vit.to(device)
    objective = Supervised(classifier, dataset, augment, args.seed)
    train(args, device, recipe, objective, training_record(dataset.images, args.init))


def timed_test(classifier: Classifier, test: Dataset) -> tuple[Predictions, Cost]:
    start = time.perf_counter()
    run = classifier.predictions(test)
    parameters = sum(parameter.numel() for parameter in classifier.vit.parameters())
    return run, Cost(len(run.dataset) / (time.perf_counter() - start), parameters)


def main(args: argparse.Namespace) -> None:
    device = check_device(args.device) if args.checkpoint else check_out(args)
    if args.checkpoint and args.out:
        check_new_folder(args.out)
    if args.checkpoint and cifar_named(args.dataset):  # needs no training images
        test = load_dataset(args.dataset, "test", args.data_dir)
    else:
        training_set, test = load_train_and_test(args.dataset, args.data_dir)
    if not args.checkpoint:
        train_classifier(args, device, training_set)
    if not is_leader():
        return

    classifiers = {str(path): load_classifier(path) for path in args.checkpoint or [args.out]}
    test = without_seen(test, trained_on(classifiers)).sample(args.num_samples, args.seed)
    runs, costs = {}, {}
    for name, classifier in classifiers.items():
        classifier.vit.to(device)
        runs[name], costs[name] = timed_test(classifier, test)
    title = f"Supervised ViT on {test.name}"
    if args.json:
        each = {
            name: {"top1": run.top1, "top5": run.top5, "loss": run.loss, **vars(costs[name])}
            for name, run in runs.items()
        }
        print(json.dumps({**summary(next(iter(runs.values()))), "checkpoints": each}))
    else:
        remarks = {name: f"loss {run.loss:.3f}, {costs[name]}" for name, run in runs.items()}
        print_accuracies(title, runs, remarks)
    if args.out:
        note(f"Report: {write_report(args.out, title, runs, costs=costs)}")

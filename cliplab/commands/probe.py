"""`cliplab probe`: a linear probe beside zero-shot, and its report."""

import argparse
import json

import torch

from cliplab import labs
from cliplab.commands import flags
from cliplab.commands.results import print_accuracies, summary
from cliplab.console import note
from cliplab.data.datasets import load_train_and_test
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.probe import few_shot_probes, fit_probe
from cliplab.evaluate.probe_file import save_probe
from cliplab.evaluate.zero_shot import class_features, predict_classes
from cliplab.files import check_new_folder


def main(args: argparse.Namespace) -> None:
    if args.out:
        check_new_folder(args.out)
    train, test = load_train_and_test(args.dataset, args.data_dir)
    test = without_seen(test, trained_on([args.model]))
    encoder = flags.load_encoder(args)
    classes = class_features(encoder, train.classes)
    train, train_features = labs.lab1.encode_images(
        encoder, train.sample(args.num_train, args.seed)
    )
    test, features = labs.lab1.encode_images(encoder, test.sample(args.num_samples, args.seed))

    examples = (train_features, torch.tensor(train.labels), classes, args.seed)
    probe = fit_probe(*examples)
    curve = {n: p.predictions(test, features).top1 for n, p in few_shot_probes(*examples).items()}
    zero_shot = predict_classes(test, features, classes, encoder.scale)
    runs = {"probe": probe.predictions(test, features), "zero-shot": zero_shot}

    title = f"{args.model} linear probe on {test.name}"
    if args.json:
        extras = {"num_train": len(train), "penalty": probe.penalty, "few_shot": curve}
        print(json.dumps({**summary(runs["probe"]), "zero_shot_top1": zero_shot.top1, **extras}))
    else:
        remark = f"{len(train):,} training images, penalty {probe.penalty}"
        print_accuracies(title, runs, {"probe": remark})
        print("Top-1 by images per class:", ", ".join(f"{n}: {x:.1f}%" for n, x in curve.items()))
    if args.out:
        from cliplab.evaluate.charts import few_shot_curve  # Matplotlib is slow to import
        from cliplab.evaluate.report import write_report

        path, name = args.out / "best.safetensors", flags.model_as_typed(args)
        save_probe(path, probe, train.classes, encoder.loaded.network.visual, name)
        curve[max(1, round(len(train) / len(train.classes)))] = runs["probe"].top1
        figures = {"Few-shot curve": few_shot_curve(dict(sorted(curve.items())), zero_shot.top1)}
        note(f"Report: {write_report(args.out, title, runs, figures)}")

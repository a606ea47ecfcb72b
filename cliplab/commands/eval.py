"""`cliplab eval`, which eval_cifar100.py runs too: zero-shot accuracy and its report."""

import argparse
import dataclasses
import json
from typing import Any

from cliplab import labs
from cliplab.commands import eval_multilabel, flags
from cliplab.commands.results import gains_over_first, print_accuracies, summary
from cliplab.console import note
from cliplab.data.class_names import class_words, renamed
from cliplab.data.datasets import load_dataset, load_train_and_test
from cliplab.data.multilabel import is_multilabel
from cliplab.data.prompts import prompt_sets
from cliplab.defaults import WITH_IMAGES
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.adapt import adapt, without_margin
from cliplab.evaluate.confidence import calibration_of, fit_temperature
from cliplab.evaluate.expected import expected_top1
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.predictions import Predictions
from cliplab.files import check_new_folder


def verdict(run: Predictions, expected: tuple[float, float] | None) -> str:
    """The known figure, and whether sampling alone explains the distance to it."""
    if expected is None:
        return ""
    low, high = expected
    figure = f"expected {low:.2f}" if low == high else f"published {low} to {high}"
    distance = max(low - run.top1, run.top1 - high)
    if distance <= run.error:
        return f"{figure}: agrees"
    if distance <= 1.5 * run.error:
        return f"{figure}: unusual, try more images"
    return f"{figure}: too far for chance, check with uv run python test.py"


def main(args: argparse.Namespace) -> None:
    if args.out:
        check_new_folder(args.out)
    if is_multilabel(args.dataset):
        return eval_multilabel.main(args)
    if args.calibrate or args.adapt or args.adapt_with:
        labs.load_lab(2)  # if it is missing, say so before the wait
    if args.calibrate:
        train, test = load_train_and_test(args.dataset, args.data_dir)
    else:
        test = load_dataset(args.dataset, "test", args.data_dir)
    models = [args.model, args.adapt_with] if args.adapt_with else [args.model]
    test = without_seen(test, trained_on(models)).sample(args.num_samples, args.seed)
    words = class_words(test.classes, args.class_names)
    sets = prompt_sets(args.prompt_template, args.prompts, test.classes, words)
    has_own_names = words == test.classes  # the expected figures hold only for those
    test = renamed(test, words)
    encoder = flags.load_encoder(args)
    helper = args.adapt_with and flags.load_model(args, args.adapt_with, types=WITH_IMAGES)

    runs, remarks, compared = {}, {}, {}
    for name, prompts in sets.items():
        runs[name] = labs.lab1.zero_shot(encoder, test, prompts)
        test = runs[name].dataset  # without what could not be read
        expected = expected_top1(args.model, test.name, name) if has_own_names else None
        remarks[name] = verdict(runs[name], expected)
        compared[name] = {"top1": runs[name].top1, "top5": runs[name].top5}
    name, plain = next(iter(runs.items()))
    figures: dict[str, Any] = {"expected": remarks[name] or None, "prompts": compared}

    if args.adapt or helper:
        looks = Encoder(without_margin(helper), args.fast).images(test.images) if helper else None
        label = f"{name}, adapted with {args.adapt_with}" if helper else f"{name}, adapted"
        adapted = runs[label] = adapt(plain, looks)
        figures |= {"adapted_top1": adapted.top1, "adapted_top5": adapted.top5}
    gains = gains_over_first(runs)
    if args.calibrate:
        seen = labs.lab1.zero_shot(encoder, train.sample(args.num_train, args.seed), sets[name])
        temperature = fit_temperature(seen.logits, seen.labels)
        scaled = dataclasses.replace(plain, logits=plain.logits / temperature)
        before, error = (float(calibration_of(run).error) for run in (plain, scaled))
        figures |= {"temperature": temperature, "calibrated_error": error}
        runs[f"{name}, calibrated"] = scaled
        remarks[f"{name}, calibrated"] = (
            f"calibration error {before:.3f} -> {error:.3f} "
            f"at scale {encoder.scale / temperature:.0f}"
        )

    title = f"{args.model} zero-shot on {test.name}"
    if args.json:
        print(json.dumps({**summary(plain), **figures, "gains": gains}))
    else:
        print_accuracies(title, runs, remarks, gains)
    if args.out:
        from cliplab.evaluate.report import write_report  # Matplotlib is slow to import

        note(f"Report: {write_report(args.out, title, runs)}")

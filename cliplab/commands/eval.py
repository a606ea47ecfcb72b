"""Zero-shot accuracy: classify a data set by the names of its classes alone.

cliplab eval --num_samples=1000
cliplab eval --num_samples=1000 --prompt_template="a photo of a {}."
"""

import argparse
import dataclasses
import json

from cliplab import labs
from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.commands.results import print_accuracies, summary
from cliplab.console import note
from cliplab.data.datasets import load_dataset, load_train_and_test
from cliplab.data.labels import distinct_labels
from cliplab.data.prompts import check_template, fill, prompt_set
from cliplab.evaluate.adapt import adapt
from cliplab.evaluate.confidence import calibration_error, fit_temperature
from cliplab.evaluate.expected import expected_top1
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.predictions import Predictions
from cliplab.files import check_new_folder

Prompts = list[list[str]]


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    flags.add_dataset_flag(parser, "cifar100")
    add("--prompt_template", action="append", help='such as "a photo of a {}."; repeat to average')
    add(
        "--prompts",
        action="append",
        help="paper (default), superclass, a template, or a file of them; repeat to compare",
    )
    add("--adapt", action="store_true", help="also learn from the images, without their labels")
    add("--calibrate", action="store_true", help="also fit a temperature on training images")
    add("--num_train", type=flags.positive, default=2000, help="for --calibrate (default: 2000)")
    add("--out", type=flags.path, help="a new folder for report.html and predictions.csv")
    flags.add_sample_flags(parser)
    flags.add_model_flags(parser)
    return parser.parse_args()


def prompt_sets(args: argparse.Namespace, classes: list[str]) -> dict[str, Prompts]:
    """The prompts to compare, by name. The first set is the main one."""
    sets = {}
    if args.prompt_template:
        templates = distinct_labels(map(check_template, args.prompt_template))
        name = templates[0] if len(templates) == 1 else f"{len(templates)} templates"
        sets[name] = fill(templates, classes)
    for name in args.prompts or ([] if sets else ["paper"]):
        sets[name] = prompt_set(name, classes)
    return sets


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


@command
def main() -> None:
    args = parse_flags()
    if args.out:
        check_new_folder(args.out)
    if args.calibrate:
        train, test = load_train_and_test(args.dataset, args.data_dir)
    else:
        test = load_dataset(args.dataset, "test", args.data_dir)
    test = without_seen(test, trained_on([args.model])).sample(args.num_samples, args.seed)
    sets = prompt_sets(args, test.classes)
    encoder = flags.load_encoder(args)

    runs, remarks, compared = {}, {}, {}
    for name, prompts in sets.items():
        runs[name] = labs.lab1.zero_shot(encoder, test, prompts)
        test = runs[name].dataset  # without what could not be read
        remarks[name] = verdict(runs[name], expected_top1(args.model, test.name, name))
        compared[name] = {"top1": runs[name].top1, "top5": runs[name].top5}
    name, plain = next(iter(runs.items()))
    figures = {**summary(plain), "expected": remarks[name] or None, "prompts": compared}

    if args.adapt:
        adapted = runs[f"{name}, adapted"] = adapt(plain)
        figures |= {"adapted_top1": adapted.top1, "adapted_top5": adapted.top5}
    if args.calibrate:
        seen = labs.lab1.zero_shot(encoder, train.sample(args.num_train, args.seed), sets[name])
        temperature = fit_temperature(seen.logits, seen.labels)
        scaled = dataclasses.replace(plain, logits=plain.logits / temperature)
        error = calibration_error(scaled.confidence, scaled.correct)
        figures |= {"temperature": temperature, "calibrated_error": error}
        runs[f"{name}, calibrated"] = scaled
        remarks[f"{name}, calibrated"] = (
            f"calibration error {figures['calibration_error']:.3f} -> {error:.3f} "
            f"at scale {encoder.scale / temperature:.0f}"
        )

    title = f"{args.model} zero-shot on {test.name}"
    if args.json:
        print(json.dumps(figures))
    else:
        print_accuracies(title, runs, remarks)
    if args.out:
        from cliplab.evaluate.report import write_report  # Matplotlib is slow to import

        note(f"Report: {write_report(args.out, title, runs)}")

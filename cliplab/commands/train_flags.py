"""The flags and the start of a run, for every command that trains."""

import argparse
import dataclasses
import json
from collections.abc import Callable

import torch

from cliplab.commands import flags
from cliplab.console import note
from cliplab.course.failing_checks import warn_about_wrong_answers
from cliplab.data.pairs import Pairs
from cliplab.embed.encoder import Encoder
from cliplab.errors import InputError
from cliplab.evaluate.held_out import training_record
from cliplab.files import check_new_folder
from cliplab.project import LABS
from cliplab.towers.devices import check_device
from cliplab.train.loop import Objective, Run
from cliplab.train.processes import is_leader, own_device, process_group
from cliplab.train.step import Recipe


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
    add("--patience", type=flags.positive, help="stop after this many epochs without a gain")


def check_out(args: argparse.Namespace) -> torch.device:
    """Refuse early what would fail late. Returns this process's device."""
    if args.out is None:
        raise InputError("Name a folder for the checkpoints, as in --out=runs/first.")
    if not (args.out / "last.safetensors").exists():
        check_new_folder(args.out)
    elif not args.resume:
        raise InputError(f"{args.out} holds a run. Pass --resume, or name a new folder.")
    return own_device(check_device(args.device))


def train(
    args: argparse.Namespace,
    device: torch.device,
    recipe: Recipe,
    objective: Objective,
    seen: list[str],
) -> list[dict[str, float]]:
    """Run with the recipe, as far as no flag changes it. Returns the history.

    `seen` is the record of the training images, which goes into the checkpoints.
    """
    warn_about_wrong_answers(also=LABS[4].files)  # before the wait, and not only after it
    objective.metadata["trained_on"] = seen
    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Recipe)}
    recipe = dataclasses.replace(recipe, **{k: v for k, v in given.items() if v is not None})
    run = Run(objective, recipe, args.out)
    if args.resume:
        run.resume()
    with process_group(device):
        history = run.train()
    if is_leader():
        note(f"Wrote best.safetensors, last.safetensors and curves.png in {args.out}.")
    return history


def add_head_flags(parser: flags.Parser) -> None:
    """For the commands that train a small network on frozen CLIP features."""
    add_training_flags(parser)
    flags.add_seed_flag(parser)
    flags.add_model_flags(parser)


def train_head(
    args: argparse.Namespace,
    pairs: Pairs,
    objective: Callable[[Encoder, Pairs, str, int], Objective],
    recipe: Recipe,
) -> None:
    args.device = check_out(args)
    pairs = pairs.sample(args.num_train, args.seed)
    encoder = flags.load_encoder(args)
    name = flags.model_as_typed(args)
    seen = training_record(pairs.images, args.model)
    history = train(args, args.device, recipe, objective(encoder, pairs, name, args.seed), seen)
    if args.json and is_leader():
        print(json.dumps({"history": history}))

"""Turns the training flags into a run, for every command that trains."""

import argparse
import dataclasses
import json
from collections.abc import Callable

import torch

from cliplab.commands import flags
from cliplab.console import note
from cliplab.course.failing_checks import warn_about_wrong_answers
from cliplab.data.pairs import Pairs
from cliplab.defaults import CLIP_ONLY
from cliplab.embed.encoder import Encoder
from cliplab.errors import InputError
from cliplab.evaluate.held_out import training_record
from cliplab.files import check_new_folder, newest
from cliplab.labs import load_lab
from cliplab.project import LABS
from cliplab.towers.devices import check_device
from cliplab.train.loop import Objective, Run
from cliplab.train.processes import is_leader, own_device, process_group
from cliplab.train.step import Recipe

RUN_FILES = ("best.safetensors", "last.safetensors", "curves.png")


def check_out(args: argparse.Namespace) -> torch.device:
    """Refuse early what would fail late. Returns this process's device."""
    load_lab(4)  # `train-vit` needs it only to train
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
        for path in (args.out / name for name in RUN_FILES):
            if newest(path) != path:
                note(f"{path} is open in another program, so cliplab uses {newest(path).name}.")
    return history


def train_head(
    args: argparse.Namespace,
    pairs: Pairs,
    objective: Callable[[Encoder, Pairs, str, int], Objective],
    recipe: Recipe,
) -> None:
    args.device = check_out(args)
    pairs = pairs.sample(args.num_train, args.seed)
    encoder = flags.load_encoder(args, CLIP_ONLY)
    name = flags.model_as_typed(args)
    seen = training_record(pairs.images, args.model)
    history = train(args, args.device, recipe, objective(encoder, pairs, name, args.seed), seen)
    if args.json and is_leader():
        print(json.dumps({"history": history}))

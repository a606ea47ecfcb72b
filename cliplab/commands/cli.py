"""The `cliplab` command. It imports only the subcommand that was asked for."""

import argparse
import gc
import importlib
import sys
from pathlib import Path

from cliplab import ROOT

COMMANDS = {
    "classify": ("classify", "label a photo, or a folder of them"),
    "search": ("commands.search", "find photos by a description or an example"),
    "eval": ("eval_cifar100", "zero-shot accuracy, with error analysis"),
    "probe": ("commands.probe", "fit a linear classifier on image features"),
    "retrieve": ("commands.retrieve", "recall at K on images with captions"),
    "train": ("commands.train", "train or fine-tune CLIP on images with captions"),
    "train-vit": ("commands.train_vit", "train or evaluate a supervised ViT"),
    "handout": ("commands.handout", "write the students' project, with TODOs"),
    "grade": ("commands.grade", "grade a class's submissions"),
    "download": ("commands.download", "fetch weights and data for use offline"),
    "cache": ("commands.cache", "show or clear the embedding cache"),
}


def main() -> None:
    listing = "\n".join(f"  {name:10} {job}" for name, (_, job) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="cliplab",
        usage="cliplab COMMAND [--help] ...",
        description=f"A CLIP course and toolkit.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    refuse_other_project()
    gc.disable()  # importing PyTorch makes a million objects and no garbage
    module = importlib.import_module(f"cliplab.{COMMANDS[name][0]}")
    sys.argv[:2] = [f"cliplab {name}"]
    module.main()


def refuse_other_project() -> None:
    """Inside a student's project, a cliplab from elsewhere would run the wrong model.py."""
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        if (folder / "model.py").is_file() and (folder / "cliplab/commands/cli.py").is_file():
            if folder != ROOT:
                sys.exit(
                    f"Error: this cliplab is installed elsewhere, and would ignore "
                    f"{folder / 'model.py'}. Use: uv run cliplab {sys.argv[1]} ..."
                )
            return

"""The `cliplab` command. It imports only the subcommand that was asked for."""

import gc
import pkgutil
import sys
from pathlib import Path
from typing import NoReturn

from cliplab import ROOT

COMMANDS = {
    "classify": ("classify:main", "label a photo, or a folder of them"),
    "search": ("commands.search:main", "find photos by a description or an example"),
    "eval": ("eval_cifar100:main", "zero-shot accuracy, with error analysis"),
    "probe": ("commands.probe:main", "fit a linear classifier on image features"),
    "retrieve": ("commands.retrieve:main", "recall at K on images with captions"),
    "train": ("commands.train:main", "train or fine-tune CLIP on images with captions"),
    "train-vit": ("commands.train_vit:main", "train or evaluate a supervised ViT"),
    "compare": ("commands.compare:main", "one table of results for several models"),
    "explain heatmap": ("commands.heatmap:main", "draw where an image matches a text"),
    "explain gap": ("commands.gap:gap", "measure how far apart images and texts lie"),
    "explain map": ("commands.gap:draw_map", "draw images and texts in one plane"),
    "explain feature": ("commands.inside:feature", "draw what excites a unit of an MLP"),
    "explain words": ("commands.inside:words", "find the words that match an image best"),
    "explain gates": ("commands.inside:gates", "plot the class token against the registers"),
    "caption train": ("commands.caption:train", "train a decoder on captioned images"),
    "caption eval": ("commands.caption:evaluate", "score it with BLEU and CIDEr"),
    "caption predict": ("commands.caption:predict", "caption a photo, or a folder of them"),
    "vqa train": ("commands.vqa:train", "learn to answer questions about images"),
    "vqa eval": ("commands.vqa:evaluate", "measure how many answers are right"),
    "vqa predict": ("commands.vqa:predict", "answer a question about a photo"),
    "generate": ("commands.generate:main", "make an image from a text"),
    "export": ("commands.export:main", "write the text tower for transformers"),
    "handout": ("commands.handout:main", "write the students' project, with TODOs"),
    "grade": ("commands.grade:main", "grade a class's submissions"),
    "download": ("commands.download:main", "fetch weights and data for use offline"),
    "cache": ("commands.cache:main", "show or clear the embedding cache"),
}


def main() -> None:
    name = next((name for n in (1, 2) if (name := " ".join(sys.argv[1 : 1 + n])) in COMMANDS), None)
    if name is None:
        list_commands(sys.argv[1:])
    refuse_other_project()
    gc.disable()  # importing PyTorch makes a million objects and no garbage
    run = pkgutil.resolve_name(f"cliplab.{COMMANDS[name][0]}")
    sys.argv[: 1 + len(name.split())] = [f"cliplab {name}"]
    run()


def list_commands(words: list[str]) -> NoReturn:
    """Help on all commands or on a group such as explain, or an error for an unknown one."""
    group = [name for name in COMMANDS if name.split()[:1] == words[:1]]
    names, rest = (group, words[1:]) if group else (list(COMMANDS), words)
    if rest and rest[0] not in ("-h", "--help"):
        choices = dict.fromkeys(name.split()[bool(group)] for name in names)
        print(f"Error: {rest[0]!r} is not a command. Use {', '.join(choices)}.", file=sys.stderr)
        sys.exit(2)
    print("usage: cliplab COMMAND [--help] ...\n\nA CLIP course and toolkit.\n\ncommands:")
    print("\n".join(f"  {name:16} {COMMANDS[name][1]}" for name in names))
    sys.exit(0)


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

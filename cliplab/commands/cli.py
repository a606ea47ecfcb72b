"""The `cliplab` command. It imports only the subcommand that was asked for."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from cliplab.commands.error_handling import command, quick_imports
from cliplab.labs import load_lab
from cliplab.project import ROOT, import_file, is_project


@dataclass(frozen=True)
class Command:
    target: str  # "module:function" in this folder, or "script.py:function" in the project
    summary: str
    lab: int | None = None  # a lab that it cannot run without, which is looked for first


COMMANDS = {
    "classify": Command("classify.py:main", "label a photo, or a folder of them"),
    "search": Command("search:main", "find photos by a description or an example"),
    "eval": Command("eval:main", "zero-shot accuracy, with error analysis", 1),
    "probe": Command("probe:main", "fit a linear classifier on image features", 2),
    "retrieve": Command("retrieve:main", "recall at K on images with captions", 3),
    "train": Command("train:main", "train or fine-tune CLIP on images with captions", 4),
    "train-vit": Command("train_vit:main", "train or evaluate a supervised ViT"),
    "compare": Command("compare:main", "one table of results for several models"),
    "explain heatmap": Command("explain_heatmap:main", "draw where an image matches a text"),
    "explain gap": Command("explain_gap:gap", "measure how far apart images and texts lie", 5),
    "explain map": Command("explain_gap:draw_map", "draw images and texts in one plane"),
    "explain feature": Command("explain_units:feature", "draw what excites a unit of an MLP"),
    "explain words": Command("explain_units:words", "find the words that match an image best"),
    "explain gates": Command("explain_units:gates", "plot the class token against the registers"),
    "caption train": Command("caption:train", "train a decoder on captioned images", 4),
    "caption eval": Command("caption:evaluate", "score it with BLEU and CIDEr", 6),
    "caption predict": Command("caption:predict", "caption a photo, or a folder of them", 6),
    "vqa train": Command("vqa:train", "learn to answer questions about images", 4),
    "vqa eval": Command("vqa:evaluate", "measure how many answers are right"),
    "vqa predict": Command("vqa:predict", "answer a question about a photo"),
    "generate": Command("generate:main", "make an image from a text"),
    "export": Command("export:main", "write the text tower for transformers"),
    "handout": Command("handout:main", "write the students' project, with TODOs"),
    "grade": Command("grade:main", "grade a class's submissions"),
    "download": Command("download:main", "fetch weights and data for use offline"),
    "cache": Command("cache:main", "show or clear the embedding cache"),
}


def main() -> None:
    name = next((name for n in (1, 2) if (name := " ".join(sys.argv[1 : 1 + n])) in COMMANDS), None)
    if name is None:
        list_commands(sys.argv[1:])
    refuse_other_project()
    sys.argv[: 1 + len(name.split())] = [f"cliplab {name}"]
    run_command(name)


def run_command(name: str) -> None:
    """Run one of COMMANDS on the flags in sys.argv."""

    @command
    def run() -> None:
        chosen = COMMANDS[name]
        place, function = chosen.target.split(":")
        with quick_imports():
            if chosen.lab and not {"-h", "--help"} & set(sys.argv):
                load_lab(chosen.lab)
            if place.endswith(".py"):
                module = import_file(place)
            else:
                module = importlib.import_module(f"cliplab.commands.{place}")
        getattr(module, function)()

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
    print("\n".join(f"  {name:16} {COMMANDS[name].summary}" for name in names))
    sys.exit(0)


def refuse_other_project() -> None:
    """Inside a student's project, a cliplab from elsewhere would run the wrong model.py."""
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        if is_project(folder):
            if folder != ROOT:
                sys.exit(
                    f"Error: this cliplab is installed elsewhere, and would ignore "
                    f"{folder / 'model.py'}. Use: uv run cliplab {sys.argv[1]} ..."
                )
            return

"""The flags that mean the same in every command."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from cliplab.files import user_path

if TYPE_CHECKING:
    from cliplab.embed.encoder import Encoder


class Parser(argparse.ArgumentParser):
    """Reports a wrong flag in one line."""

    def __init__(self, doc: str | None):
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See {self.prog} --help.\n")


def whole_number(low: int, high: int = 2**32 - 1) -> Callable[[str], int]:
    """A flag's type."""

    def parse(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            limits = (
                f"of {low} or more" if not text.isdecimal() or int(text) < low else f"to {high}"
            )
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {limits}")
        return int(text)

    return parse


positive = whole_number(1)


def path(text: str) -> Path:
    """A flag's type."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return user_path(text)


def number(low: float, high: float) -> Callable[[str], float]:
    """A flag's type."""

    def parse(text: str) -> float:
        with suppress(ValueError):
            if low <= float(text) <= high:
                return float(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")

    return parse


def add_run_flags(parser: Parser) -> None:
    """For every command that runs a network."""
    add = parser.add_argument
    add("--device", default="cpu", help="cpu (default), cuda or mps")
    add("--data_dir", type=path, help="a folder from `cliplab download` (or set CLIPLAB_DATA)")
    add("--json", action="store_true", help="print one JSON document")


def add_model_flags(parser: Parser) -> None:
    """For every command that runs a CLIP."""
    add = parser.add_argument
    add("--model", default="ViT-B/32", help="ViT-B/32 (default), ViT-B/16, ViT-L/14, RN50, a file")
    add("--fast", action="store_true", help="about twice the images per second, nearly exact")
    add_run_flags(parser)


def add_sample_flags(parser: Parser, default: str = "all") -> None:
    """For every command that measures on a data set."""
    add = parser.add_argument
    add("--num_samples", type=positive, help=f"test on this many images (default: {default})")
    add("--seed", type=whole_number(0), default=0, help="decides all that is random (default: 0)")


def load_encoder(args: argparse.Namespace) -> "Encoder":
    """The encoder that the model flags describe."""
    from cliplab.clip_loader import load
    from cliplab.embed.encoder import Encoder

    model, _preprocess = load(args.model, args.device, download_root=args.data_dir)
    return Encoder(model, fast=args.fast)


def add_labs_flag(parser: Parser, purpose: str) -> None:
    from cliplab.course.exercises import LABS

    def parse(text: str) -> list[int]:
        names = text.replace(",", " ").split()
        if text.lower() != "all" and not (names and set(names) <= set(map(str, LABS))):
            raise argparse.ArgumentTypeError(f"use numbers from 1 to {len(LABS)}, as in 1,2")
        return [lab for lab in LABS if text.lower() == "all" or str(lab) in names]

    parser.add_argument(
        "--labs", type=parse, default="all", help=f"{purpose}, as 1,2 (default: all)"
    )

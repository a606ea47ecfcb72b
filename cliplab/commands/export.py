"""`cliplab export`: the text tower for transformers."""

import argparse

from cliplab.commands import flags
from cliplab.console import note
from cliplab.generate.export import export_text_tower


def main(args: argparse.Namespace) -> None:
    export_text_tower(flags.load_clip(args, additions=False), args.out)
    note(f"Wrote {args.out}, for CLIPTextModel, CLIPTextModelWithProjection and CLIPTokenizer.")

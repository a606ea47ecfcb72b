"""`cliplab search`: the best photos, and their contact sheet."""

import argparse
import json
import os
import sys
from pathlib import Path

from PIL import Image

from cliplab.commands import flags
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.console import note, printable
from cliplab.data.folders import find_files
from cliplab.data.images import IMAGE_SUFFIXES, RAW_SUFFIXES
from cliplab.embed.cache import SHEET_NAME, limit_bytes
from cliplab.evaluate.search import Match, Part, search
from cliplab.evaluate.sheet import contact_sheet
from cliplab.files import cache_folder, private_cache_folder, user_path


def names_an_image(query: str) -> bool:
    """Whether the query is the path of an example, and not a description."""
    if Path(query).suffix.lower() in IMAGE_SUFFIXES | RAW_SUFFIXES:
        return True
    # A bare word stays a description, even if some file is called that.
    return any(mark in query for mark in "./\\") and os.path.isfile(user_path(query))


def draw(matches: list[Match]) -> Image.Image:
    matches = matches[: flags.MAX_ON_A_SHEET]
    captions = [f"{m.cosine:.3f}  {Path(m.image).name}" for m in matches]
    return contact_sheet([match.image for match in matches], captions)


def keep_in_cache(matches: list[Match]) -> None:
    """Save the contact sheet where only this user can open it, unless the cache is off."""
    try:
        (cache_folder() / SHEET_NAME).unlink(missing_ok=True)
        if limit_bytes() == 0:
            note("No contact sheet, as the cache is off. Name a place for it with --out.")
        else:
            save_picture(draw(matches), private_cache_folder() / SHEET_NAME).chmod(0o600)
    except OSError as error:
        note(f"No contact sheet ({error.strerror}). Name a place for it with --out.")


def as_part(typed: str | Path) -> Part:
    return user_path(typed) if isinstance(typed, Path) or names_an_image(typed) else typed


def print_paths(matches: list[Match]) -> None:
    """Each path exactly as the file system has it, for another program to read."""
    for match in matches:
        if "\n" in match.image:  # the reader would take it for two paths
            note(f"Left out, as its name has a line break: {printable(match.image)}")
        else:
            sys.stdout.buffer.write(os.fsencode(match.image + os.linesep))


def main(args: argparse.Namespace) -> None:
    path = args.out and picture_path(args.out, "search")
    words = [" ".join(args.words)] if args.words else []
    query, *plus = map(as_part, [*words, *filter(None, [args.image_path]), *args.plus])
    minus = [as_part(each) for each in args.minus]
    photos = find_files(args.folder)
    matches = search(flags.load_encoder(args), photos, query, args.top_k, plus, minus)
    if args.json:
        print(json.dumps(matches, default=vars))
    elif args.paths:
        print_paths(matches)
    else:
        for match in matches:
            print(f"{match.cosine:6.3f}  {printable(match.image)}")

    if path:
        save_picture(draw(matches), path)
    elif not (args.json or args.paths):
        keep_in_cache(matches)

"""`cliplab search`: the best photos, and their contact sheet."""

import argparse
import json
from pathlib import Path

from PIL import Image

from cliplab.commands import flags
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.console import note, printable
from cliplab.data.folders import find_files
from cliplab.embed.cache import SHEET_NAME, limit_bytes
from cliplab.evaluate.search import Match, search
from cliplab.evaluate.sheet import contact_sheet
from cliplab.files import cache_folder, private_cache_folder, user_path

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".webp")  # such a query is an example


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


def main(args: argparse.Namespace) -> None:
    path = args.out and picture_path(args.out, "search")
    query = args.image_path or " ".join(args.words)
    if str(query).lower().endswith(PHOTO_SUFFIXES):
        query = user_path(query)
    photos = find_files(args.folder)
    matches = search(flags.load_encoder(args), photos, query, args.top_k)
    if args.json:
        print(json.dumps(matches, default=vars))
    else:
        for match in matches:
            print(f"{match.cosine:6.3f}  {printable(match.image)}")

    if path:
        save_picture(draw(matches), path)
    elif not args.json:
        keep_in_cache(matches)

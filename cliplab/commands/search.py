"""Find photos by a description, or by an example.

    cliplab search ~/Pictures "a dog in the snow"
    cliplab search ~/Pictures --image_path=example.jpg

The first search reads every photo. Later ones read only what is new or changed.
"""

import argparse
import json
from pathlib import Path

from cliplab.commands import flags
from cliplab.commands.shell import command, printable
from cliplab.console import note
from cliplab.data.folders import find_files
from cliplab.errors import InputError
from cliplab.evaluate.search import Match, search
from cliplab.evaluate.sheet import contact_sheet
from cliplab.files import atomic, cache_folder, refuse_existing, user_path

MOST_ON_A_SHEET = 100
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".webp")  # such a query is an example


def save_sheet(matches: list[Match], path: Path) -> None:
    matches = matches[:MOST_ON_A_SHEET]
    captions = [f"{m.cosine:.3f}  {Path(m.image).name}" for m in matches]
    sheet = contact_sheet([match.image for match in matches], captions)
    with atomic(path) as draft:
        sheet.save(draft, quality=90)
    note(f"Contact sheet: {path}")


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("folder", type=flags.path, help="the photos, with all subfolders")
    add("words", nargs="*", help="what to look for")
    add("--image_path", type=flags.path, help="an example to look for instead")
    add("--top_k", type=flags.positive, default=12, help="photos to show (default: 12)")
    add("--out", type=flags.path, help="a .jpg or .png for the sheet (default: in the cache)")
    flags.add_model_flags(parser)
    args = parser.parse_intermixed_args()
    if bool(args.words) == bool(args.image_path):
        parser.error("give either a description or --image_path")
    return args


@command
def main() -> None:
    args = parse_flags()
    if args.out:
        if args.out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            raise InputError(f"{args.out} is not a picture's name. End it in .jpg or .png.")
        refuse_existing(args.out)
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

    if args.out:
        save_sheet(matches, args.out)
    elif not args.json:
        try:
            save_sheet(matches, cache_folder() / "last-search.jpg")
        except OSError as error:
            note(f"No contact sheet ({error.strerror}). Name a place for it with --out.")

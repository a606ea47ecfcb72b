"""Feed a reader mutated files, and keep those that give a traceback or a hang.

    uv run python benchmarks/fuzz.py labels|tables|images SECONDS [--seed N]

A reader may accept a file or raise InputError. Anything else gives the exit status 1.
"""

import argparse
import contextlib
import faulthandler
import io
import json
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, PngImagePlugin

from cliplab import ROOT
from cliplab.data.icc import adobe_rgb_profile
from cliplab.data.labels import parse_labels
from cliplab.data.pairs import read_pairs
from cliplab.data.preprocess import Preprocess
from cliplab.data.prompts import prompt_set
from cliplab.data.questions import read_questions
from cliplab.errors import InputError

HANG_SECONDS = 60
TEXT_PIECES = [
    *"\"',;|\t\n\r []{}():#\\/~.-0é“”\0\ufeff\u2028",
    "\\ud800",
    "label\n",
    "&#1;",
    "1e999",
]
BINARY_PIECES = [b"\0", b"\xff", b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff", b"\0\1", b"\0\2"]


@dataclass(frozen=True)
class Reader:
    samples: Callable[[], list[bytes]]  # makes the valid files to start from
    pieces: list[bytes]  # what a mutation may insert
    functions: list[Callable[[Path], object]]  # each is called on every mutated file


def label_samples() -> list[bytes]:
    texts = [
        "cat\ndog\ntench, Tinca tinca\n",
        'sep=,\n# Exported\nMy things\n\nLabel\n"a, b";;\ncafé',
        "['a dog's toy', “café”]",
        "'cat,dog'",
        "data/coco.names",
        "1. a photo of a {}.\n2. {}, up close\n",
        "{0: 'cat',\n 1: 'dog'}",
        json.dumps({"id2label": {"0": "cat", "1": "dog"}}, indent=1),
        json.dumps({"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"]}),
        json.dumps({"cat": 0, "dog": 1}),
        json.dumps([{"id": 1, "name": "a {}"}]),
    ]
    return [text.encode() for text in texts]


def table_samples() -> list[bytes]:
    return [
        b'image,caption\ncat.jpg,"one, two"\nmissing.jpg,three\n./cat.jpg,"four\nfive, six"\n',
        b"Title\r\n\r\nid;Text;File name\r\n1;a cat;cat.jpg\r\n;;\r\n2;a pet;a\\..\\cat.jpg",
        b'image\tquestion\tanswer\ncat.jpg\twhat is it\t"cat, pet_animal"\ncat.jpg\twhere\tbed',
    ]


def image_samples() -> list[bytes]:
    photo = Image.open(ROOT / "photos/cat.jpg").resize((48, 32))
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Camera", 0x011A: 72.0, 0x8769: {0xA005: {1: "R03"}}})
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    tags = [{}, {"exif": exif.tobytes(), "pnginfo": chunks}, {"icc_profile": adobe_rgb_profile()}]
    modes = {
        "JPEG": "RGB L CMYK", "PNG": "RGB RGBA P LA I;16", "TIFF": "RGB CMYK F", "WEBP": "RGB RGBA",
        "HEIF": "RGB RGBA", "AVIF": "RGB RGBA", "GIF": "P", "BMP": "RGB", "JPEG2000": "RGB",
        "PPM": "RGB", "ICO": "RGBA",
    }  # fmt: skip
    samples = []
    for kind, names in modes.items():
        for mode in names.split():
            for options in tags:
                file = io.BytesIO()
                photo.convert(mode).save(file, kind, **options)  # type: ignore[arg-type]
                samples.append(file.getvalue())
    return list(dict.fromkeys(samples))


def mutate(content: bytes, pieces: list[bytes], rng: random.Random) -> bytes:
    """Make a few random edits. Half of them are near the start, where headers are."""
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        start = rng.randint(0, rng.choice([len(data), min(len(data), 300)]))
        stop, piece = start + rng.randint(1, 16), rng.choice(pieces)
        match rng.randrange(8):
            case 0:
                del data[start : rng.choice([stop, stop, len(data)])]
            case 1:
                data[start:start] = data[start:stop] * rng.choice([1, 1, 2, 20, 500])
            case 2 | 3:
                data[start:start] = piece
            case 4 | 5:
                data[start : start + len(piece)] = piece
            case _:
                data[start : start + 1] = rng.randbytes(1)
    return bytes(data)


TEXT = [piece.encode() for piece in TEXT_PIECES]
READERS: dict[str, Reader] = {
    "labels": Reader(
        label_samples,
        TEXT,
        [
            lambda path: parse_labels(str(path)),
            lambda path: parse_labels(path.read_text("utf-8", "surrogateescape")),
            lambda path: prompt_set(str(path), ["cat"]),
        ],
    ),
    "tables": Reader(table_samples, TEXT, [read_pairs, read_questions]),
    "images": Reader(
        image_samples,
        BINARY_PIECES,
        [Preprocess(32).pixels, lambda path: Preprocess(8).pixels(path, reduced=True)],
    ),
}


def fuzz(reader: Reader, seconds: float, seed: int, folder: Path) -> Counter[str]:
    """Count the inputs and their outcomes. After a hang, the input is still in `folder`."""
    rng, samples = random.Random(seed), reader.samples()
    counts: Counter[str] = Counter()
    path, deadline = folder / "input", time.monotonic() + seconds
    while time.monotonic() < deadline:
        path.write_bytes(mutate(rng.choice(samples), reader.pieces, rng))
        counts["inputs"] += 1
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.stdout)
        for read in reader.functions:
            try:
                read(path)
                counts["accepted"] += 1
            except InputError:
                counts["refused"] += 1
            except Exception:
                counts["failed"] += 1
                kept = shutil.copy(path, folder / f"failure-{counts['inputs']}")
                print(f"{kept}:\n{traceback.format_exc()}")
    faulthandler.cancel_dump_traceback_later()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description="Fuzz one of the readers.")
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    shutil.copy(ROOT / "photos/cat.jpg", folder)
    print(f"The inputs are written to {folder}.", flush=True)
    with open(os.devnull, "w", errors="replace") as nowhere, contextlib.redirect_stderr(nowhere):
        counts = fuzz(READERS[args.reader], args.seconds, args.seed, folder)
    print(dict(counts))
    if counts["failed"]:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

"""Runs every command of the lessons as printed, in a fresh handout, on a few real images.

CLIPLAB_DATA=... uv run --group benchmark python -m benchmarks.lessons [PIPELINE]

CLIPLAB_DATA needs CIFAR, Flickr8k, DAQUAR, and voc2007/test.csv or coco/test.csv. PIPELINE is a
folder that stands in for Stable Diffusion, which is otherwise downloaded.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet

from cliplab.course.handout import write_handout
from cliplab.data.named.find import SOURCES
from cliplab.defaults import STABLE_DIFFUSION
from cliplab.project import LABS

CIFAR_IMAGES, TABLE_ROWS = 64, {"flickr8k": 100, "daquar": 100, "voc2007": 4}


def write_small_data(source: Path, folder: Path) -> None:
    for file in source.glob("cifar*/*.parquet"):
        table = pyarrow.parquet.read_table(file)
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        rows = list(range(0, len(table), len(table) // CIFAR_IMAGES))
        pyarrow.parquet.write_table(table.take(rows), folder / file.relative_to(source))
    for name, count in TABLE_ROWS.items():
        own = source / name if (source / name).is_dir() else source / "coco"
        (folder / name / "images").mkdir(parents=True)
        for file in (own / f"{split}.csv" for split in SOURCES[name].files):
            header, *lines = file.read_text(encoding="utf-8-sig").splitlines()[: 1 + count]
            (folder / name / file.name).write_text("\n".join([header, *lines]), encoding="utf-8")
            for image in {line.split(",")[0].strip('"') for line in lines}:
                shutil.copyfile(own / image, folder / name / image)


def main(folder: Path) -> int:
    handout, failures = folder / "handout", 0
    write_handout(handout, LABS, solved=LABS)
    write_small_data(Path(os.environ["CLIPLAB_DATA"]), folder / "data")
    if sys.argv[1:]:
        shutil.copytree(sys.argv[1], handout / STABLE_DIFFUSION)
    places = {"CLIPLAB_DATA": str(folder / "data"), "CLIPLAB_CACHE": str(folder / "cache")}
    environment = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"} | places
    for lab in LABS:
        lesson = (handout / f"docs/lab{lab}.md").read_text(encoding="utf-8")
        for line in re.findall(r"(?m)^uv run .*", lesson):
            start = time.perf_counter()
            done = subprocess.run(
                line, shell=True, cwd=handout, env=environment, capture_output=True
            )
            failures += done.returncode != 0
            outcome = done.stderr.decode(errors="replace")[-600:] if done.returncode else "ok"
            print(f"{time.perf_counter() - start:5.0f} s  {line}: {outcome}", flush=True)
    print(f"{failures} failed")
    return failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))

"""Fetch weights and data into a folder that can be copied to machines without a network.

There, pass --data_dir=FOLDER, or set CLIPLAB_DATA to the folder.
"""

import shutil
from pathlib import Path

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.console import note
from cliplab.data.checksums import sha256_of, verify
from cliplab.data.cifar import CIFAR
from cliplab.data.hub import MODELS, HubFile, model_name
from cliplab.errors import InputError
from cliplab.files import atomic


def wanted_files(models: list[str], datasets: list[str]) -> list[HubFile]:
    files = []
    for model in models:
        name = model_name(model)
        if name is None:
            raise InputError(f"{model} is not a model. The models are {', '.join(MODELS)}.")
        files.append(MODELS[name])
    cifars = [CIFAR[name] for name in datasets if name != "none"]
    return files + [cifar.hub_file(split) for cifar in cifars for split in ("test", "train")]


def download(file: HubFile, folder: Path) -> Path:
    """Put the file at its place in the folder. An intact copy that is there already is kept."""
    path = folder / file.place
    if path.exists():
        if file.is_intact(path):
            return path
        note(f"{path} is damaged, so it is replaced.")
        path.unlink()
    source = file.fetch()
    with atomic(path) as draft:
        shutil.copyfile(source, draft)
    # This also records the hash in the folder, so that other machines can check their copy.
    if not verify(path, file.sha256 or sha256_of(source)):
        path.unlink()
        raise InputError(f"{path} was damaged while it was written. Try another disk.")
    return path


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=flags.path, default="cliplab-data", help="default: cliplab-data")
    add("--model", action="append", help="repeat for several (default: ViT-B/32)")
    add("--dataset", action="append", choices=[*CIFAR, "none"], help="default: both")
    args = parser.parse_args()
    for file in wanted_files(args.model or ["ViT-B/32"], args.dataset or list(CIFAR)):
        path = download(file, args.folder)
        print(f"{path.stat().st_size / 1e6:6.0f} MB  {path}")

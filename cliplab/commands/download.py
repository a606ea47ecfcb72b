"""`cliplab download`: weights and data for use offline."""

import argparse

from cliplab.data.cifar import CIFAR
from cliplab.data.hub import MODELS, HubFile, model_name
from cliplab.errors import InputError


def wanted_files(models: list[str], datasets: list[str]) -> list[HubFile]:
    files = []
    for model in models:
        name = model_name(model)
        if name is None:
            raise InputError(f"{model} is not a model. The models are {', '.join(MODELS)}.")
        files.append(MODELS[name])
    cifars = [CIFAR[name] for name in datasets if name != "none"]
    return files + [cifar.hub_file(split) for cifar in cifars for split in ("test", "train")]


def main(args: argparse.Namespace) -> None:
    for file in wanted_files(args.model or ["ViT-B/32"], args.dataset or list(CIFAR)):
        path = file.copy_into(args.folder)
        print(f"{path.stat().st_size / 1e6:6.0f} MB  {path}")

"""`cliplab explain feature`, `words` and `gates`: what single parts of a model do."""

import argparse
import json

import torch

from cliplab.commands import flags
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.console import progress
from cliplab.data.folders import find_files, picture_batches
from cliplab.embed.batches import images_per_batch
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.sheet import contact_sheet
from cliplab.explain import feature as features
from cliplab.explain import words as search
from cliplab.explain.gates import trace_gates
from cliplab.loaded_model import LoadedModel


def feature(args: argparse.Namespace) -> None:
    path = picture_path(args.out, "features")
    model = flags.load_clip(args)
    features.check_units(model, args.layers, args.features)

    units = [(layer, unit) for unit in args.features for layer in args.layers]
    pictures = []
    with progress("Units", len(units), "picture") as bar:
        for layer, unit in units:
            pictures.append(features.feature_picture(model, layer, unit, args.steps, args.seed))
            bar.update()
    titles = [f"layer {layer}, feature {unit}" for layer, unit in units]
    columns = len(args.layers) if len(args.layers) > 1 else 0
    path = save_picture(contact_sheet(pictures, titles, 224, columns), path)
    if args.json:
        print(json.dumps({"picture": str(path)}))


def words(args: argparse.Namespace) -> None:
    model = flags.load_clip(args)
    image = Encoder(model).images([args.image_path])[0]
    phrases = search.find_words(model, image, args.steps, args.seed)
    if args.json:
        print(json.dumps(phrases, default=vars))
    else:
        print("\n".join(f"{phrase.cosine:6.3f}  {phrase.text}" for phrase in phrases))


def gates(args: argparse.Namespace) -> None:
    path = picture_path(args.out, "gates") if args.out or not args.json else None
    files, model = find_files(args.image_path), flags.load_clip(args)
    preprocess = LoadedModel.of(model).preprocess
    batches = picture_batches(files, images_per_batch(model.visual), 2 * preprocess.size)
    trace = trace_gates(model, (torch.stack([*map(preprocess, b.values())]) for b in batches))
    if args.json:
        print(json.dumps(trace))
    if path:
        from cliplab.explain.charts import gate_curves  # Matplotlib is slow to import

        save_picture(gate_curves(trace), path)

"""`cliplab eval` on a multi-label data set: the mean average precision."""

import argparse
import json
from collections.abc import Collection
from dataclasses import replace

from cliplab import labs
from cliplab.commands import flags
from cliplab.console import note, printable
from cliplab.data.class_names import class_words
from cliplab.data.multilabel import MultiLabel, read_multilabel
from cliplab.data.prompts import prompt_sets
from cliplab.data.tables import write_table
from cliplab.errors import InputError
from cliplab.evaluate.held_out import trained_on, without_seen
from cliplab.evaluate.multilabel import encode_crops, rankings


def load_test(args: argparse.Namespace, seen: Collection[str], count: int | None) -> MultiLabel:
    labs.load_lab(3)  # if it is missing, say so before the wait
    data = read_multilabel(args.dataset, args.data_dir)
    return replace(data, pairs=without_seen(data.pairs, seen).sample(count, args.seed))


def main(args: argparse.Namespace) -> None:
    if args.adapt or args.adapt_with or args.calibrate:
        raise InputError("--adapt and --calibrate need one label for each image. Leave them out.")
    data = load_test(args, trained_on([args.model]), args.num_samples)
    words = class_words(data.classes, args.class_names)
    sets = prompt_sets(args.prompt_template, args.prompts, data.classes, words)
    encoder = flags.load_encoder(args)
    classes = {k: labs.lab1.ensemble(labs.lab1.encode_prompts(encoder, v)) for k, v in sets.items()}
    data, crops = encode_crops(encoder, data)
    results = {name: rankings(data, crops, each, encoder.scale) for name, each in classes.items()}
    best = next(iter(next(iter(results.values())).values()))

    maps = {name: {way: each.map for way, each in ways.items()} for name, ways in results.items()}
    if args.json:
        figures = {"n": len(crops), "map": best.map, "per_class": best.per_class}
        print(json.dumps({**figures, "prompts": maps}))
    else:
        title = printable(f"{args.model} zero-shot on {args.dataset}")
        print(f"{title}, {len(crops):,} images, {len(best.per_class):,} classes")
        for name, ways in maps.items():
            for way, figure in ways.items():
                print(f"  mAP {figure:5.2f}%   {printable(name)}, {way}")
        worst = [f"{name} {figure:.0f}%" for name, figure in list(best.per_class.items())[:5]]
        print(printable(f"Worst classes: {', '.join(worst)}"))
    if args.out:
        rows = zip(data.pairs.images, best.scores.tolist(), strict=True)
        cells = ([str(image), *scores] for image, scores in rows)
        write_table(args.out / "scores.csv", ["image", *data.classes], cells)
        note(f"Scores: {args.out / 'scores.csv'}")

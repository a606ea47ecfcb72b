"""`cliplab train`: contrastive training, measured before and after."""

import argparse
import json
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from cliplab import defaults, labs
from cliplab.clip_loader import load
from cliplab.commands import flags
from cliplab.commands.train_flags import check_out, train
from cliplab.console import printable
from cliplab.data.datasets import Dataset, load_dataset, load_train_and_test
from cliplab.data.labels import distinct_labels
from cliplab.data.pairs import Pairs, read_pairs
from cliplab.data.prompts import PAPER_TEMPLATES, check_template, fill
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.held_out import training_record, without_seen
from cliplab.evaluate.retrieval import encode_pairs, measure_retrieval
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.towers.convert import check_room_for_registers, with_long_text, with_registers
from cliplab.towers.registers import GATED_BLOCKS, additions, high_norm_patches
from cliplab.train import captioned, contrastive
from cliplab.train.processes import is_leader

TOKENS_AT_ONCE = 1100  # 20 images for ViT-B/32 with four registers, which keeps it under 4 GB
MAX_IMAGES_TO_TUNE = 10_000  # of a class data set, unless --num_train says more


def add_registers(model: CLIP, args: argparse.Namespace, pixels: Tensor) -> CLIP:
    """The model with registers, which start from the patches of the first training images."""
    loaded = LoadedModel.of(model)
    images = loaded.preprocess.normalize(pixels[:32].to(loaded.device))
    torch.manual_seed(args.seed)
    tokens, positions = high_norm_patches(model.visual, images, args.registers or 4)
    return with_registers(model, tokens, positions, GATED_BLOCKS if args.gated else None)


def measure(
    encoder: Encoder, test: Dataset | None, templates: list[str], pairs: Pairs | None, gap: bool
) -> dict[str, Any]:
    """Zero-shot accuracy, retrieval and perhaps the gap, as far as there is data for them."""
    figures = {}
    if pairs:
        encoded = encode_pairs(encoder, pairs)
        with labs.optional("Recall", 3):
            figures = asdict(measure_retrieval(encoded.images, encoded.captions, encoded.image_ids))
        if gap:
            figures["gap"] = labs.lab5.modality_gap(encoded.images, encoded.captions).item()
    if test:
        run = labs.lab1.zero_shot(encoder, test, fill(templates, test.classes))
        figures |= {"dataset": test.name, "n": len(run.dataset), "top1": run.top1, "top5": run.top5}
    return figures


def print_change(before: dict[str, Any], after: dict[str, Any]) -> None:
    print("before   after")
    if "top1" in after:
        where = f"{printable(after['dataset'])}, {after['n']:,} images"
        print(f"{before['top1']:6.1f}  {after['top1']:6.1f}  zero-shot top-1 on {where}")
    for direction, gallery in (("text_to_image", "images"), ("image_to_text", "captions")):
        for k, recall in after.get(direction, {}).items():
            what = f"{direction.replace('_', ' ')} R@{k[1:]}, among {after[gallery]:,} {gallery}"
            print(f"{before[direction][k]:6.1f}  {recall:6.1f}  {what}")
    if "gap" in after:
        print(f"{before['gap']:6.3f}  {after['gap']:6.3f}  modality gap")


def main(args: argparse.Namespace) -> None:
    device = check_out(args)
    templates = distinct_labels(map(check_template, args.prompt_template or PAPER_TEMPLATES))
    test_pairs = args.test_pairs and read_pairs(args.test_pairs, "test", args.data_dir)
    model = contrastive.small_clip(args.seed) if args.from_scratch else flags.load_clip(args)
    Encoder(model.to(device), args.fast)  # refuses --fast now, if it is going to
    if args.registers or args.gated:
        check_room_for_registers(model)
    original = model  # it shares the weights that are trained, so it is measured first
    if args.long_text:
        model = with_long_text(model)

    test = None
    if args.pairs:
        pairs = read_pairs(args.pairs, "train", args.data_dir).sample(args.num_train, args.seed)
        if args.dataset != "none":
            test = load_dataset(args.dataset or "cifar100", "test", args.data_dir)
        seen, data = training_record(pairs.images, args.model), captioned.from_pairs(pairs, model)
    else:
        classes, test = load_train_and_test(args.dataset, args.data_dir)
        count = args.num_train or (None if args.from_scratch else MAX_IMAGES_TO_TUNE)
        classes = classes.sample(count, args.seed)
        seen = training_record(classes.images, args.model)
        data = captioned.from_classes(classes, templates, model)
    if test:
        count = args.num_samples or (1000 if args.pairs else None)
        test = without_seen(test, set(seen)).sample(count, args.seed)
    if test_pairs:
        test_pairs = without_seen(test_pairs, set(seen)).sample(args.num_samples, args.seed)

    if args.from_scratch:
        recipe, last_blocks, interpolate = contrastive.FROM_SCRATCH, None, 0.0
    else:
        last_blocks = (
            None if args.last_blocks == "all" else args.last_blocks or defaults.LAST_BLOCKS
        )
        recipe = contrastive.LAST_BLOCKS if last_blocks else contrastive.WHOLE
        interpolate = defaults.INTERPOLATE if args.interpolate is None else args.interpolate
    if args.registers or args.gated:
        model = add_registers(model, args, data.pixels)
    if last_blocks and additions(model):  # every block then keeps its activations
        at_once = max(1, TOKENS_AT_ONCE // len(model.visual.positional_embedding))
        recipe = replace(recipe, micro_batch=at_once)
    objective = contrastive.Contrastive(
        model, data, last_blocks, interpolate, args.seed, args.gap_weight, args.geometric
    )
    if args.pairs and not test_pairs:
        test_pairs = pairs.select([data.sources[row] for row in objective.validation_rows])
    tests = (test, templates, test_pairs, bool(args.gap_weight))
    before = measure(Encoder(original, args.fast), *tests) if is_leader() else {}
    history = train(args, device, recipe, objective, seen)
    if not is_leader():
        return

    after = measure(Encoder(load(args.out, device)[0], args.fast), *tests)
    if args.json:
        print(json.dumps({**after, "before": before, "history": history}))
    else:
        print_change(before, after)

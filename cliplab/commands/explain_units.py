"""`cliplab explain feature`, `words` and `gates`: what single parts of a model do."""

import json

import torch

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.commands.pictures import add_picture_flag, check_sheet, picture_path, save_picture
from cliplab.console import progress
from cliplab.data.folders import find_files, picture_batches
from cliplab.embed.batches import images_per_batch
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.sheet import contact_sheet
from cliplab.explain import feature as features
from cliplab.explain import words as search
from cliplab.explain.gates import trace_gates
from cliplab.loaded_model import LoadedModel


@command
def feature() -> None:
    """Draw the pictures that most excite units of the image tower's MLPs.

    cliplab explain feature --layers=8-11 --features=42,1000
    """
    parser = flags.Parser(feature.__doc__)
    add = parser.add_argument
    add("--layers", type=flags.ranges, required=True, help="blocks, from 0, as in 2,8-11")
    add("--features", type=flags.ranges, required=True, help="units of each block's MLP, from 0")
    add("--steps", type=flags.positive, default=features.STEPS, help="default: %(default)s")
    add_picture_flag(parser)
    flags.add_seed_flag(parser)
    flags.add_model_flags(parser, fast=False)
    args = parser.parse_args()
    check_sheet(parser, len(args.layers) * len(args.features))
    path = picture_path(args.out, "features")
    model = flags.load_model(args).network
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


@command
def words() -> None:
    """Find the words that match an image best. They come from the web, and may be offensive."""
    parser = flags.Parser(words.__doc__)
    add = parser.add_argument
    add("--image_path", type=flags.path, required=True, help="an image")
    add("--steps", type=flags.positive, default=search.STEPS, help="default: %(default)s")
    flags.add_seed_flag(parser)
    flags.add_model_flags(parser, fast=False)
    args = parser.parse_args()
    if args.image_path.is_dir():
        parser.error(f"{args.image_path} is a folder, and this takes one image")
    model = flags.load_model(args).network
    image = Encoder(model).images([args.image_path])[0]
    phrases = search.find_words(model, image, args.steps, args.seed)
    if args.json:
        print(json.dumps(phrases, default=vars))
    else:
        print("\n".join(f"{phrase.cosine:6.3f}  {phrase.text}" for phrase in phrases))


@command
def gates() -> None:
    """Plot the class token against the registers, by layer, as a mean over images."""
    from cliplab.explain.charts import gate_curves  # Matplotlib is slow to import

    parser = flags.Parser(gates.__doc__)
    flags.add_images_flag(parser)
    add_picture_flag(parser)
    flags.add_model_flags(parser, fast=False)
    args = parser.parse_args()
    path = picture_path(args.out, "gates") if args.out or not args.json else None
    files, model = find_files(args.image_path), flags.load_model(args).network
    preprocess = LoadedModel.of(model).preprocess
    batches = picture_batches(files, images_per_batch(model), 2 * preprocess.size)
    trace = trace_gates(model, (torch.stack([*map(preprocess, b.values())]) for b in batches))
    if args.json:
        print(json.dumps(trace))
    if path:
        save_picture(gate_curves(trace), path)

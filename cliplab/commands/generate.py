"""Make an image from a text, with CLIP alone or with Stable Diffusion.

    cliplab generate "a cabin in the snow"
    cliplab generate "a cabin in the snow" --method=diffusion --guidance=1,7.5,15 --steps=10,25

Several values of --guidance or --steps give a grid. --model scores the images.
"""

import argparse
import json

import torch.nn.functional as F
from PIL import Image

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.commands.pictures import add_picture_flag, check_sheet, picture_path, save_picture
from cliplab.console import progress
from cliplab.embed.encoder import Encoder
from cliplab.errors import require_extra
from cliplab.evaluate.sheet import contact_sheet
from cliplab.generate import clip_only, diffusion
from cliplab.generate.pipeline import STABLE_DIFFUSION, load_pipeline, own_text_tower

Made = list[tuple[Image.Image, dict]]  # each image with its settings


def parse_flags() -> argparse.Namespace:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("words", nargs="+", type=flags.text, help="the prompt")
    add("--method", choices=["clip", "diffusion"], help="default: clip, unless --pipeline is given")
    add("--negative_prompt", default="", help="what the image should not show")
    add(
        "--steps",
        type=flags.listed(flags.whole_number(1, 999)),
        help=f"default: {clip_only.STEPS}, or {diffusion.STEPS} for diffusion",
    )
    add_picture_flag(parser)
    flags.add_seed_flag(parser)
    flags.add_model_flags(parser, fast=False)
    add = parser.add_argument_group("diffusion").add_argument
    add("--pipeline", help=f"a Hugging Face name or a folder (default: {STABLE_DIFFUSION})")
    add("--guidance", type=flags.listed(flags.number(1, 15)), help="from 1 to 15 (default: 7.5)")
    add("--text_model", help="read the prompt with this CLIP's weights, not the pipeline's")
    args = parser.parse_intermixed_args()
    args.prompt = " ".join(args.words)
    args.method = args.method or ("diffusion" if args.pipeline else "clip")
    if args.method == "clip" and (args.pipeline or args.guidance or args.text_model):
        parser.error("--pipeline, --guidance and --text_model need --method=diffusion")
    args.guidance = args.guidance or [diffusion.GUIDANCE]
    args.steps = args.steps or [clip_only.STEPS if args.method == "clip" else diffusion.STEPS]
    check_sheet(parser, len(args.guidance) * len(args.steps))
    if args.method == "diffusion":
        require_extra("generate", "diffusers", "transformers")
    return args


def by_clip(args: argparse.Namespace, encoder: Encoder) -> Made:
    prompts = (args.prompt, args.negative_prompt)
    return [
        (clip_only.paint_text(encoder, *prompts, steps, args.seed), {"steps": steps})
        for steps in args.steps
    ]


def by_diffusion(args: argparse.Namespace, encoder: Encoder) -> Made:
    device = encoder.model.logit_scale.device
    tower = args.text_model and flags.load_model(args, args.text_model, additions=False).network
    pipeline = load_pipeline(args.pipeline or STABLE_DIFFUSION, device)
    tower = tower or own_text_tower(pipeline.text_encoder)
    prompts = diffusion.encode_prompts(pipeline, tower, args.prompt, args.negative_prompt)
    grid = [(guidance, steps) for steps in args.steps for guidance in args.guidance]
    made = []
    with progress("Images", len(grid), "image", show=len(grid) > 1) as bar:
        for guidance, steps in grid:
            sample = diffusion.diffuse(pipeline, prompts, guidance, steps, args.seed)
            made.append((sample.image, {k: v for k, v in vars(sample).items() if k != "image"}))
            bar.update()
    return made


def title(row: dict) -> str:
    guidance = f"guidance {row['guidance']:g}, " if "guidance" in row else ""
    result = "blocked as unsafe" if row.get("blocked") else f"CLIP {row['cosine']:.3f}"
    return f"{guidance}steps {row['steps']}: {result}"


@command
def main() -> None:
    args = parse_flags()
    path = picture_path(args.out, "generated")
    encoder = Encoder(flags.load_model(args))
    text = encoder.texts([args.prompt], truncate=bool(args.text_model))
    made = (by_clip if args.method == "clip" else by_diffusion)(args, encoder)

    images = [image for image, _ in made]
    cosines = F.cosine_similarity(encoder.images(images), text).tolist()
    rows = [row | {"cosine": cosine} for (_, row), cosine in zip(made, cosines, strict=True)]
    titles = [title(row) for row in rows]
    columns = len(args.guidance) if len(args.guidance) > 1 else 0
    if len(images) > 1:
        images = [contact_sheet(images, titles, max(288, images[0].width), columns)]
    path = save_picture(images[0], path)
    print(json.dumps({"picture": str(path), "images": rows}) if args.json else "\n".join(titles))

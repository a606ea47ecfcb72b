"""`cliplab generate`: an image from a text, or a grid of them."""

import argparse
import json

import torch.nn.functional as F
from PIL import Image

from cliplab import defaults
from cliplab.commands import flags
from cliplab.commands.pictures import picture_path, save_picture
from cliplab.console import progress
from cliplab.embed.encoder import Encoder
from cliplab.evaluate.sheet import contact_sheet
from cliplab.generate import clip_only, diffusion
from cliplab.generate.pipeline import load_pipeline, own_text_tower

Made = list[tuple[Image.Image, dict]]  # each image with its settings


def by_clip(args: argparse.Namespace, encoder: Encoder) -> Made:
    prompts = (args.prompt, args.negative_prompt)
    return [
        (clip_only.paint_text(encoder, *prompts, steps, args.seed), {"steps": steps})
        for steps in args.steps
    ]


def by_diffusion(args: argparse.Namespace, encoder: Encoder) -> Made:
    device = encoder.model.logit_scale.device
    tower = args.text_model and flags.load_clip(args, args.text_model, additions=False)
    pipeline = load_pipeline(args.pipeline or defaults.STABLE_DIFFUSION, device)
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


def main(args: argparse.Namespace) -> None:
    path = picture_path(args.out, "generated")
    encoder = Encoder(flags.load_clip(args))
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

"""An image from a text with CLIP alone: gradient ascent on their cosine."""

import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cliplab.defaults import PAINT_STEPS
from cliplab.embed.encoder import Encoder
from cliplab.explain.ascent import paint
from cliplab.towers.copies import frozen_copy

VIEWS = 3
NEGATIVE_WEIGHT = 0.3
LETTERING = "text, letters, words"  # CLIP can read, and would gladly just write the prompt


def paint_text(
    encoder: Encoder,
    prompt: str,
    negative_prompt: str = "",
    steps: int = PAINT_STEPS,
    seed: int = 0,
) -> Image.Image:
    """A square picture of the model's own resolution."""
    device = encoder.model.logit_scale.device
    wanted, *unwanted = F.normalize(encoder.texts([prompt, LETTERING, negative_prompt])).to(device)
    goal = wanted - NEGATIVE_WEIGHT * sum(unwanted[: 2 if negative_prompt else 1])  # [embed_dim]
    tower = frozen_copy(encoder.model.visual)

    def match(images: Tensor) -> Tensor:
        return (F.normalize(tower(images.to(device))) @ goal).mean()

    return paint(match, encoder.loaded.preprocess, steps, VIEWS, seed)

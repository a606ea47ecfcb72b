"""Stable Diffusion, with the prompt read by model.py and the guidance written here."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliplab import labs
from cliplab.console import progress
from cliplab.defaults import DIFFUSION_STEPS, GUIDANCE
from cliplab.errors import InputError
from cliplab.generate.pipeline import hidden_states
from cliplab.model import CLIP


@dataclass(frozen=True)
class Sample:
    image: Image.Image
    guidance: float
    steps: int
    blocked: bool  # by the safety checker, which leaves a black image


def encode_prompts(pipeline: Any, tower: CLIP, prompt: str, negative_prompt: str = "") -> Tensor:
    """What the UNet attends to, the negative prompt first. [2, context_length, width]."""
    config, length = pipeline.text_encoder.config, tower.context_length
    if tower.token_embedding.weight.shape != (config.vocab_size, config.hidden_size):
        raise InputError(
            f"This pipeline needs a text tower of width {config.hidden_size}. "
            "For Stable Diffusion 1.5, that is ViT-L/14's."
        )
    rows = pipeline.tokenizer(
        [negative_prompt, prompt], padding="max_length", max_length=length, verbose=False
    ).input_ids
    if (count := max(map(len, rows))) > length:
        raise InputError(f"A prompt has {count - 2} tokens, and {length - 2} fit. Shorten it.")
    return hidden_states(tower, torch.tensor(rows))


def diffuse(
    pipeline: Any,
    prompts: Tensor,
    guidance: float = GUIDANCE,
    steps: int = DIFFUSION_STEPS,
    seed: int = 0,
) -> Sample:
    """One image. The pipeline's own guidance is off, and two hooks on its UNet do the work."""

    def predict_for_both_prompts(_unet: object, inputs: tuple, options: dict) -> tuple[tuple, dict]:
        latents, *others = inputs
        return (latents.repeat(2, 1, 1, 1), *others), options | {"encoder_hidden_states": prompts}

    def apply_guidance(_unet: object, _inputs: object, outputs: tuple[Tensor]) -> tuple[Tensor]:
        bar.update()
        return (labs.lab6.guide(outputs[0], guidance),)

    with (
        progress(f"Guidance {guidance:g}", steps, "step") as bar,
        pipeline.unet.register_forward_pre_hook(predict_for_both_prompts, with_kwargs=True),
        pipeline.unet.register_forward_hook(apply_guidance),
    ):
        result = pipeline(
            prompt_embeds=prompts[1:],
            guidance_scale=1,
            num_inference_steps=steps,
            generator=torch.Generator().manual_seed(seed),
        )
    return Sample(result.images[0], guidance, steps, any(result.nsfw_content_detected or ()))

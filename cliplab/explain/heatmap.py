"""Heatmaps: a number for each patch of an image, found by watching the image tower run."""

from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from cliplab.data.preprocess import Preprocess
from cliplab.embed.shortcuts import frozen_twin
from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.registers import leading_tokens, require_vit

METHODS = ("gradient", "attention", "cosine", "norm")
NEED_A_TEXT = ("gradient", "cosine")
TEMPER = 0.25  # a few outlier tokens draw much attention, and this root evens it out


def weighted_attention(attention: Tensor, gradient: Tensor) -> Tensor:
    """How much each token helps the match: two of [batch, heads, seq, seq] -> [batch, seq].

    attention[b, h, i, j] is how much token i looks at token j. The gradient says how
    fast the match with the text would rise if it looked more (Chefer et al., 2021).
    """
    # Exercise heatmap: Multiply the two, and keep what the class token looks at. Set
    # negative products to zero, and only then set relevance to the mean over the heads.
    relevance = (attention * gradient)[:, :, 0].clamp(min=0).mean(dim=1)
    # End of exercise.
    return relevance


class Watched(nn.Module):
    """Stands in for an attention layer, and keeps its weights where a gradient can reach them."""

    def __init__(self, inner: nn.MultiheadAttention):
        super().__init__()
        self.inner = inner

    def forward(self, query: Tensor, key: Tensor, value: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
        inner = self.inner
        weights = inner(query, key, value, average_attn_weights=False)[1]
        self.weights = weights.requires_grad_()  # [batch, heads, seq, seq]
        values = F.linear(value, inner.in_proj_weight.chunk(3)[2], inner.in_proj_bias.chunk(3)[2])
        values = values.unflatten(2, (inner.num_heads, -1))  # [seq, batch, heads, head width]
        mixed = torch.einsum("bhij,jbhw->ibhw", weights, values)
        return inner.out_proj(mixed.flatten(2)), weights


class Watcher:
    """A twin of a model's image tower, which shows its last attention and its last tokens."""

    def __init__(self, model: CLIP):
        self.vit = frozen_twin(require_vit(model.visual, "A heatmap"))
        last: Any = self.vit.transformer.resblocks[-1]
        self.attention = last.attn = Watched(last.attn)
        last.register_forward_hook(lambda _, __, output: setattr(self, "tokens", output))
        self.tokens = torch.empty(0)  # [seq, batch, width]

    def pixels(self, picture: Image.Image) -> Tensor:
        """The whole picture, squeezed into the model's square: a crop would hide its sides."""
        size = self.vit.input_resolution
        return Preprocess(size)(picture.resize((size, size), Image.Resampling.BICUBIC))

    @torch.enable_grad()
    def look(self, images: Tensor) -> "Watcher":
        """Run on [batch, 3, H, W]. Any number of heatmaps can then be had from this one run."""
        self.features = self.vit(images.to(self.vit.proj.device))  # [batch, embed_dim]
        return self

    @torch.enable_grad()
    def heatmaps(self, method: str, texts: Tensor | None = None) -> Tensor:
        """[batch, rows, columns]. `texts` holds one text's feature, or one for each image."""
        attention, device = self.attention.weights, self.features.device
        if method == "attention":
            heat = attention[:, :, 0].mean(dim=1)
        elif method == "norm":
            heat = self.tokens.norm(dim=2).T
        elif method == "cosine" and texts is not None:
            patches = self.vit.ln_post(self.tokens) @ self.vit.proj  # as if each were the class
            heat = F.cosine_similarity(patches, texts.to(device), dim=2).T
        elif method == "gradient" and texts is not None:
            match = F.cosine_similarity(self.features, texts.to(device)).sum()
            (gradient,) = torch.autograd.grad(match, attention, retain_graph=True)
            heat = weighted_attention(attention**TEMPER, gradient)
        else:
            raise InputError(f"Name one of {METHODS}, and for {NEED_A_TEXT} give texts too.")
        heat = heat[:, leading_tokens(self.vit) :].detach().cpu()  # [batch, patches]
        return heat.unflatten(1, (round(heat.shape[1] ** 0.5), -1))

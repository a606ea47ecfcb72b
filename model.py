"""CLIP: two towers that map images and texts to the same space.

    image -> patches -> Transformer -> class token       -> image features
    text  -> tokens  -> Transformer -> end-of-text token -> text features

An image and a text match when their features point the same way. Both towers
are stacks of one block, so the file starts there and builds up to CLIP.

Parameters are named as in OpenAI's checkpoints, which load without renaming.
The shapes in comments use these words:

    batch      how many images or texts    width      numbers per token
    seq        tokens in one of them       embed_dim  numbers per final feature
"""

import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class QuickGELU(nn.Module):
    """The activation that CLIP was trained with: close to GELU, but not equal."""

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class ResidualAttentionBlock(nn.Module):
    """Tokens exchange information (attention), then each is refined alone (MLP)."""

    def __init__(self, d_model: int, n_head: int, attn_mask: Tensor | None = None):
        super().__init__()
        self.attn = nn.MultiheadAttention(d_model, n_head)
        self.attn_mask = attn_mask
        self.ln_1 = nn.LayerNorm(d_model)
        self.ln_2 = nn.LayerNorm(d_model)

        # Exercise mlp: Make the MLP's two linear layers. c_fc widens a token to
        # four times d_model, and c_proj brings it back to d_model.
        c_fc = nn.Linear(d_model, 4 * d_model)
        c_proj = nn.Linear(4 * d_model, d_model)
        # End of exercise.

        self.mlp = nn.Sequential(OrderedDict(c_fc=c_fc, gelu=QuickGELU(), c_proj=c_proj))

    def attention(self, x: Tensor) -> Tensor:
        """Self-attention under the block's mask. [seq, batch, d_model] in and out."""
        mask = self.attn_mask
        if mask is not None:
            seq = x.shape[0]
            mask = mask[:seq, :seq].to(x.device, x.dtype)
        return self.attn(x, x, x, attn_mask=mask, need_weights=False)[0]

    def forward(self, x: Tensor) -> Tensor:
        """The tokens after one block. [seq, batch, d_model] in and out."""
        # Exercise residual: Update x twice: by attention, then by the MLP. Each
        # reads x through its own layer norm, and its result is added to x.
        x = x + self.attention(self.ln_1(x))
        x = x + self.mlp(self.ln_2(x))
        # End of exercise.
        return x


class Transformer(nn.Module):
    """A stack of blocks. [seq, batch, width] in and out."""

    def __init__(self, width: int, layers: int, heads: int, attn_mask: Tensor | None = None):
        super().__init__()
        self.width, self.layers = width, layers
        blocks = [ResidualAttentionBlock(width, heads, attn_mask) for _ in range(layers)]
        self.resblocks = nn.Sequential(*blocks)

    def forward(self, x: Tensor) -> Tensor:
        return self.resblocks(x)


class VisionTransformer(nn.Module):
    """The image tower: it reads an image as a sequence of square patches."""

    def __init__(
        self,
        input_resolution: int,
        patch_size: int,
        width: int,
        layers: int,
        heads: int,
        output_dim: int,
    ):
        super().__init__()
        self.input_resolution = input_resolution
        self.output_dim = output_dim
        patches = (input_resolution // patch_size) ** 2
        scale = width**-0.5

        # With a stride as long as its kernel, a convolution sees each patch once.
        self.conv1 = nn.Conv2d(3, width, patch_size, stride=patch_size, bias=False)
        self.class_embedding = nn.Parameter(random_normal(scale, width))
        self.positional_embedding = nn.Parameter(random_normal(scale, 1 + patches, width))
        self.ln_pre = nn.LayerNorm(width)
        self.transformer = Transformer(width, layers, heads)
        self.ln_post = nn.LayerNorm(width)
        self.proj = nn.Parameter(random_normal(scale, width, output_dim))

    def forward(self, x: Tensor) -> Tensor:
        """One feature per image: [batch, 3, H, W] -> [batch, output_dim]."""
        x = self.embed(x)  # [batch, seq, width]
        x = x.transpose(0, 1)  # [seq, batch, width], as the blocks expect
        x = self.transformer(x)
        x = x.transpose(0, 1)  # [batch, seq, width]
        return self.pool(x)

    def embed_patches(self, images: Tensor) -> Tensor:
        """One token per patch: [batch, 3, H, W] -> [batch, patches, width]."""
        x = self.conv1(images)  # [batch, width, rows, columns]
        return x.flatten(2).transpose(1, 2)

    def embed(self, images: Tensor) -> Tensor:
        """The tokens that enter the blocks: [batch, 3, H, W] -> [batch, seq, width]."""
        x = self.embed_patches(images)  # [batch, patches, width]

        # Exercise vit_tokens: Put class_embedding in front of each image's patches,
        # then tell every token where it is. x becomes [batch, 1 + patches, width].
        class_token = self.class_embedding.expand(x.shape[0], 1, -1)  # [batch, 1, width]
        x = torch.cat([class_token, x], dim=1)
        x = x + self.positional_embedding
        # End of exercise.
        return self.ln_pre(x)

    def pool(self, x: Tensor) -> Tensor:
        """One feature from the last block's tokens: [batch, seq, width] -> [batch, output_dim]."""
        # Exercise vit_output: The class token now sums up the image. Keep it alone,
        # apply the final layer norm, and project. x becomes [batch, output_dim].
        x = self.ln_post(x[:, 0])  # [batch, width]
        x = x @ self.proj
        # End of exercise.
        return x


class CLIP(nn.Module):
    """The image tower, the text tower, and the comparison of their features."""

    def __init__(
        self,
        embed_dim: int,
        image_resolution: int,
        vision_layers: int,
        vision_width: int,
        vision_patch_size: int,
        context_length: int,
        vocab_size: int,
        transformer_width: int,
        transformer_heads: int,
        transformer_layers: int,
    ):
        super().__init__()
        self.context_length = context_length
        self.vocab_size = vocab_size

        self.visual = VisionTransformer(
            input_resolution=image_resolution,
            patch_size=vision_patch_size,
            width=vision_width,
            layers=vision_layers,
            heads=max(1, vision_width // 64),  # OpenAI's heads are 64 numbers wide
            output_dim=embed_dim,
        )

        width = transformer_width
        self.token_embedding = nn.Embedding(vocab_size, width)
        nn.init.normal_(self.token_embedding.weight, std=0.02)
        self.positional_embedding = nn.Parameter(random_normal(0.01, context_length, width))
        self.transformer = Transformer(
            width, transformer_layers, transformer_heads, causal_mask(context_length)
        )
        self.ln_final = nn.LayerNorm(width)
        self.text_projection = nn.Parameter(random_normal(width**-0.5, width, embed_dim))

        # Cosines lie in [-1, 1], too narrow for a confident softmax, so CLIP learns
        # a factor for them. Storing its logarithm keeps the factor positive.
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    @property
    def dtype(self) -> torch.dtype:
        """The number type of the weights."""
        return self.visual.conv1.weight.dtype

    def encode_image(self, image: Tensor) -> Tensor:
        """One feature per image: [batch, 3, H, W] -> [batch, embed_dim]."""
        return self.visual(image.to(self.dtype))

    def encode_text(self, text: Tensor) -> Tensor:
        """One feature per row of token ids: [batch, context_length] -> [batch, embed_dim].

        A row is a start token, the words, an end-of-text token, then zeros.
        The end-of-text token has the highest id of all.
        """
        x = self.embed_text(text)  # [batch, seq, width]
        x = self.text_states(x)  # [batch, seq, width]
        return self.pool_text(x, text)

    def embed_text(self, text: Tensor) -> Tensor:
        """The tokens that enter the blocks: [batch, context_length] -> [batch, seq, width]."""
        x = self.token_embedding(text)  # [batch, context_length, width]

        # Exercise text_positions: Tell every token where it is. x keeps its shape.
        x = x + self.positional_embedding
        # End of exercise.
        return x

    def text_states(self, x: Tensor) -> Tensor:
        """The tokens after the blocks and the final norm. [batch, seq, width] in and out."""
        x = x.transpose(0, 1)  # [seq, batch, width], as the blocks expect
        x = self.transformer(x)
        x = x.transpose(0, 1)  # [batch, seq, width]
        return self.ln_final(x)

    def pool_text(self, x: Tensor, text: Tensor) -> Tensor:
        """One feature from the states x [batch, seq, width] and the ids `text` [batch, seq]."""
        # Exercise text_output: Only the end-of-text token has seen the whole text.
        # Pick it from each row, and project. x becomes [batch, embed_dim].
        end = text.argmax(dim=1)  # [batch]
        x = x[torch.arange(x.shape[0]), end]  # [batch, width]
        x = x @ self.text_projection
        # End of exercise.
        return x

    def forward(self, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """How well each image matches each text: [images, texts] and [texts, images]."""
        image_features = self.encode_image(image)  # [images, embed_dim]
        text_features = self.encode_text(text)  # [texts, embed_dim]

        # Exercise logits: Give every feature length 1. Then set logits_per_image and
        # logits_per_text to the cosine of each pair, times the learned factor.
        image_features = image_features / image_features.norm(dim=1, keepdim=True)
        text_features = text_features / text_features.norm(dim=1, keepdim=True)
        logits_per_image = self.logit_scale.exp() * image_features @ text_features.T
        logits_per_text = logits_per_image.T
        # End of exercise.
        return logits_per_image, logits_per_text


def causal_mask(seq: int) -> Tensor:
    """Added to attention scores: 0 where a token may look, -inf at later tokens."""
    return torch.full((seq, seq), -math.inf).triu(diagonal=1)


def random_normal(std: float, *shape: int) -> Tensor:
    """Starting values for a parameter. Training or a checkpoint replaces them."""
    return nn.init.normal_(torch.empty(shape), std=std)

"""CLIP's towers as functions of example numbers, doing no more work than training needs."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from cliplab.console import progress
from cliplab.data.preprocess import normalize
from cliplab.embed.batches import agrees, padded
from cliplab.embed.shortcuts import finish_only, twin
from cliplab.errors import InputError
from cliplab.model import CLIP, VisionTransformer
from cliplab.towers.registers import additions, leading_tokens
from cliplab.train.pixels import moved, spool
from cliplab.train.processes import is_leader

TEXTS_AT_ONCE = 64  # of about one length, so that little of the work is on padding


def lean(vit: nn.Module) -> nn.Module:
    """A twin of an image tower whose last block skips the patches, if it may."""
    plain, short = twin(vit), twin(vit)
    if not isinstance(short, VisionTransformer):
        return plain
    finish_only(short.transformer, torch.arange(leading_tokens(short)))
    size = short.input_resolution
    sample = torch.linspace(-2, 2, 3 * size * size, device=short.proj.device).view(1, 3, size, size)
    return short if agrees(lambda: short, plain, sample) else plain


class SplitTransformer(nn.Module):
    """Stands in for a Transformer, and runs its frozen blocks once for each example."""

    def __init__(self, blocks: nn.Sequential, trained: int):
        super().__init__()
        self.frozen, self.trained = blocks[:-trained], blocks[-trained:]
        self.given: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.given is None:
            self.output = self.frozen(x)
            return self.output
        return self.trained(self.given.to(x.device))

    def record(self, run: Callable[[Tensor], object], lengths: Tensor, unit: str) -> None:
        """Store the frozen blocks' output for every example's tokens, less the padding."""
        order = lengths.argsort(stable=True)
        self.lengths, self.starts = lengths, torch.empty_like(lengths)
        self.starts[order] = lengths[order].cumsum(0) - lengths[order]

        def outputs() -> Iterator[Tensor]:
            with progress("Frozen blocks", len(order), unit, show=is_leader()) as bar:
                for rows in order.split(max(1, 1600 // int(lengths.max()))):
                    with torch.no_grad():
                        run(rows)
                    real = torch.arange(len(self.output)) < lengths[rows, None]  # [batch, seq]
                    yield self.output.transpose(0, 1).cpu()[real]
                    bar.update(len(rows))

        self.tokens = spool(outputs())  # [all tokens, width]

    def recall(self, rows: Tensor) -> None:
        """Have the next call start from these examples' stored tokens."""
        lengths = self.lengths[rows]
        positions = torch.arange(int(lengths.max()))[:, None].minimum(lengths - 1)  # [seq, batch]
        self.given = self.tokens[self.starts[rows] + positions]


class Towers:
    """Features of stored images and texts. With `last_blocks`, all before those is frozen."""

    def __init__(
        self, model: CLIP, pixels: Tensor, texts: Sequence[tuple[int, ...]], last_blocks: int | None
    ):
        if last_blocks:
            freeze_all_but(model, last_blocks)
        self.pixels, self.texts = pixels, texts
        self.lengths = torch.tensor([len(text) for text in texts])
        self.device = model.logit_scale.device
        # Twins are in evaluation mode, so a ResNet's batch norms stay as they are.
        self.clip = twin(model)
        self.visual = lean(model.visual)
        self.image_split = self.text_split = None
        if last_blocks:
            text_split = SplitTransformer(self.clip.transformer.resblocks, last_blocks)
            self.clip.transformer = text_split  # type: ignore[assignment]
            text_split.record(self.read, self.lengths, "text")
            self.text_split = text_split
        # Registers pass through the frozen blocks too, whose output then changes at each step.
        if last_blocks and not additions(model.visual):
            image_split = SplitTransformer(self.visual.transformer.resblocks, last_blocks)  # type: ignore[union-attr,arg-type]
            self.visual.transformer = image_split
            seq = torch.full([len(pixels)], len(model.visual.positional_embedding))
            image_split.record(lambda rows: self.see(pixels[rows]), seq, "image")
            self.image_split = image_split

    def images(self, plan: Tensor) -> Tensor:
        """[batch, embed_dim] for a plan from `with_moves`. Stored tokens cannot be moved."""
        if self.image_split is None:
            return self.see(moved(self.pixels, plan))
        self.image_split.recall(plan[:, 0])
        return self.see(self.pixels[:1])  # any image will do: the stored tokens replace it

    def captions(self, rows: Tensor) -> Tensor:
        """[batch, embed_dim]."""
        order = self.lengths[rows].argsort(stable=True)
        features = [self.read(part) for part in rows[order].split(TEXTS_AT_ONCE)]
        return torch.cat(features)[order.argsort()]

    def see(self, pixels: Tensor) -> Tensor:
        return self.visual(normalize(pixels.to(self.device)))

    def read(self, rows: Tensor) -> Tensor:
        if self.text_split:
            self.text_split.recall(rows)
        return self.clip.encode_text(padded([self.texts[i] for i in rows.tolist()], self.clip))


def freeze_all_but(model: CLIP, last_blocks: int) -> None:
    """Leave to training the last blocks of both towers, what follows them, and any additions."""
    vit = model.visual
    if not isinstance(vit, VisionTransformer):
        raise InputError("A ResNet can only be trained whole. Pass --last_blocks=all.")
    model.requires_grad_(False)
    blocks = [
        *vit.transformer.resblocks[-last_blocks:],
        *model.transformer.resblocks[-last_blocks:],
    ]
    for part in (*blocks, vit.ln_post, vit.proj, model.ln_final, model.text_projection):
        part.requires_grad_(True)
    for parameter in (model.logit_scale, *additions(vit)):
        parameter.requires_grad_(True)

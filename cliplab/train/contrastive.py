"""CLIP's own objective: in a batch, images pick their captions, and captions their images."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs
from cliplab.clip_loader import architecture
from cliplab.data.checkpoints import Weights, weights_digest
from cliplab.data.datasets import hold_out
from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.convert import with_stem
from cliplab.towers.geometric import fold_geometric, with_geometric_mlps
from cliplab.towers.registers import additions
from cliplab.train.captioned import Captioned
from cliplab.train.frozen_blocks import TrainingTowers
from cliplab.train.pixels import augmentation_plan
from cliplab.train.processes import forward_in_parts
from cliplab.train.step import Recipe

MAX_LOGIT_SCALE = 100  # as in the paper: beyond it, training becomes unstable
VALIDATION_SHARE = 0.04

FROM_SCRATCH = Recipe(epochs=4, batch_size=64, lr=5e-4)
LAST_BLOCKS = Recipe(epochs=2, batch_size=100, lr=5e-5, weight_decay=0.1)
WHOLE = Recipe(epochs=1, batch_size=100, lr=1e-5, weight_decay=0.1, micro_batch=25)


def small_clip(seed: int = 0) -> CLIP:
    """An untrained CLIP for 32-pixel images, small enough for a laptop to train."""
    torch.manual_seed(seed)
    return with_stem(CLIP(64, 32, 3, 128, 8, 77, 49408, 64, 2, 2))


class Contrastive:
    """The objective for the training loop. An example is an image with its captions.

    `interpolate` is the share of the starting weights in the finished model. Going part
    of the way back restores much of what fine-tuning forgets (Wortsman et al., 2022).
    `gap_weight` times the square of the batch's modality gap is added to the loss.
    """

    def __init__(
        self,
        model: CLIP,
        data: Captioned,
        last_blocks: int | None = None,
        interpolate: float = 0,
        seed: int = 0,
        gap_weight: float = 0,
        geometric: bool = False,
    ):
        images = list(data.texts_of)
        groups = [data.groups[image] for image in images]
        if len(set(groups)) < 4 or len(data.texts) < 2:
            raise InputError("Training needs at least four different images and two captions.")
        share = max(VALIDATION_SHARE, 2 / len(set(groups)))
        kept, held = hold_out([0] * len(images), share, seed, groups)
        self.train_rows = [images[i] for i in kept]
        self.validation_rows = [images[i] for i in held]
        self.model, self.data, self.interpolate = model, data, interpolate
        self.gap_weight, self.augment = gap_weight, not last_blocks
        self.metadata = architecture(model)
        self.settings = {
            "data": data.digest,
            "model": weights_digest(model.visual),
            "last_blocks": last_blocks,
            "interpolate": interpolate,
            "gap_weight": gap_weight or None,
            "geometric": geometric or None,
            "long_text": model.context_length > 77 or None,
        }
        if geometric:
            self.model = model = with_geometric_mlps(model, last_blocks)
        self.new_parameters: Sequence[Tensor] = additions(model)
        self.towers = TrainingTowers(model, data.pixels, data.texts, last_blocks)
        if interpolate:  # if this exercise is open, say so now, and not after the first epoch
            labs.lab4.interpolate_weights({}, {}, interpolate)
        trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
        self.original = {name: p.detach().clone() for name, p in trained if interpolate}

    def loss(self, rows: Tensor, training: bool, micro_batch: int | None) -> tuple[Tensor, float]:
        """The loss, and the percentage of images whose best caption in the batch is their own."""
        texts, positive = self.data.batch(rows.tolist())
        # A mirror would make "left", and any writing, wrong.
        plan = augmentation_plan(rows, augment=training and self.augment, mirror=False)
        image_features = F.normalize(forward_in_parts(self.towers.images, plan, micro_batch))
        text_micro_batch = micro_batch and 5 * micro_batch  # a caption is far smaller than an image
        text_features = F.normalize(forward_in_parts(self.towers.captions, texts, text_micro_batch))
        with torch.autocast(image_features.device.type, enabled=False):
            logits = F.linear(image_features, text_features) * self.model.logit_scale.exp()
        positive = positive.to(logits.device)
        right = positive.gather(1, logits.argmax(dim=1, keepdim=True))
        loss = labs.lab4.contrastive_loss(logits, positive)
        if self.gap_weight:
            loss = (
                loss + self.gap_weight * labs.lab5.modality_gap(image_features, text_features) ** 2
            )
        return loss, 100 * right.float().mean().item()

    def constrain(self) -> None:
        self.model.logit_scale.data.clamp_(0, math.log(MAX_LOGIT_SCALE))

    def finished_weights(self) -> Weights:
        weights = self.model.state_dict()
        if self.interpolate:
            weights = labs.lab4.interpolate_weights(self.original, weights, self.interpolate)
        return fold_geometric(weights)

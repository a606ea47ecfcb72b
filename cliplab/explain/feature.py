"""The picture that most excites one unit of an MLP in the image tower."""

from collections.abc import Iterable
from typing import Any

from PIL import Image
from torch import Tensor

from cliplab.defaults import FEATURE_STEPS
from cliplab.errors import InputError
from cliplab.explain.ascent import paint
from cliplab.loaded_model import LoadedModel
from cliplab.model import CLIP
from cliplab.towers.copies import frozen_copy
from cliplab.towers.registers import leading_tokens, require_vit

VIEWS = 2


def check_units(model: CLIP, layers: Iterable[int], features: Iterable[int]) -> None:
    vit = require_vit(model.visual, "A feature's picture")
    for name, wanted, count in (
        ("layer", max(layers), len(vit.transformer.resblocks)),
        ("feature", max(features), 4 * len(vit.class_embedding)),
    ):
        if wanted >= count:
            raise InputError(f"This model has no {name} {wanted}. Choose from 0 to {count - 1}.")


def feature_picture(
    model: CLIP, layer: int, feature: int, steps: int = FEATURE_STEPS, seed: int = 0
) -> Image.Image:
    """Feature visualisation. The unit is read before the activation, which can be flat."""
    check_units(model, [layer], [feature])
    vit = frozen_copy(model.visual)
    block: Any = vit.transformer.resblocks[layer]

    def stop(_layer: object, _inputs: object, output: Tensor) -> None:
        raise StopIteration(output)  # the later blocks are not needed

    def mean_activation(images: Tensor) -> Tensor:
        try:
            vit(images.to(vit.proj.device))
        except StopIteration as reached:  # with [seq, batch, 4 x width]
            return reached.value[leading_tokens(vit) :, :, feature].mean() / 20
        raise InputError("The block never calls its MLP. Check it: uv run python test.py")

    block.mlp.c_fc.register_forward_hook(stop)
    return paint(mean_activation, LoadedModel.of(model).preprocess, steps, VIEWS, seed)

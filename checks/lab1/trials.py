"""Lab 1's trials. Each runs the student's module on tiny inputs, and returns the outputs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from cliplab.course.trial_inputs import Outputs, SeededInputs, with_gradient


class FixedTransformer(nn.Module):
    """Stands in for a Transformer. Its output is a parameter, whatever the input."""

    def __init__(self, *shape: int):
        super().__init__()
        self.output = nn.Parameter(torch.empty(shape))

    def forward(self, x: Tensor) -> Tensor:
        return self.output[:, : x.shape[1]] * 1


def input_to(layer: nn.Module, run: Callable[[], object]) -> Any:
    """What the layer is given. The run ends there, so later exercises may be open."""

    def stop(_layer: nn.Module, given: tuple[Tensor]) -> None:
        raise StopIteration(given[0])

    layer.register_forward_pre_hook(stop)
    try:
        run()
    except StopIteration as reached:
        return reached.value
    return None


def tiny_vit(module: Any, inputs: SeededInputs, real_blocks: bool = False) -> tuple[Any, Tensor]:
    if not real_blocks:
        module.Transformer = lambda *_, **__: FixedTransformer(
            inputs.seq, inputs.images, inputs.width
        )
    vit = module.VisionTransformer(inputs.side, 9, inputs.width, 2, 2, inputs.embed_dim)
    return inputs.randomise(vit), inputs.normal(
        "images", inputs.images, 3, inputs.side, inputs.side
    ) / 8


def tiny_clip(module: Any, inputs: SeededInputs, real_blocks: bool = False) -> Any:
    if not real_blocks:
        module.Transformer = lambda *_, **__: FixedTransformer(
            inputs.context, inputs.texts, inputs.width
        )
    return inputs.randomise(
        module.CLIP(
            inputs.embed_dim, inputs.side, 1, 8, 9, inputs.context, 49408, inputs.width, 2, 2
        )
    )


def mlp(module: Any, inputs: SeededInputs) -> Outputs:
    block = inputs.randomise(module.ResidualAttentionBlock(inputs.width, 2))
    return {
        "the MLP's output": block.mlp(inputs.normal("x", inputs.seq, inputs.images, inputs.width))
    }


def residual(module: Any, inputs: SeededInputs) -> Outputs:
    mask = torch.full((inputs.seq, inputs.seq), -torch.inf).triu(1)
    block = module.ResidualAttentionBlock(inputs.width, 2, mask)
    block.mlp.c_fc, block.mlp.c_proj = nn.Linear(inputs.width, 20), nn.Linear(20, inputs.width)
    x = inputs.normal("x", inputs.seq, inputs.images, inputs.width).requires_grad_()
    return with_gradient(inputs, {"x": inputs.randomise(block)(x * 1)}, [x, *block.parameters()])


def vit_tokens(module: Any, inputs: SeededInputs) -> Outputs:
    vit, images = tiny_vit(module, inputs)
    learned = [vit.class_embedding, vit.positional_embedding, vit.conv1.weight]
    return with_gradient(inputs, {"x": input_to(vit.ln_pre, lambda: vit(images))}, learned)


def vit_output(module: Any, inputs: SeededInputs) -> Outputs:
    vit, images = tiny_vit(module, inputs)
    learned = [vit.transformer.output, vit.ln_post.weight, vit.proj]
    return with_gradient(inputs, {"x": vit(images), "x for one image": vit(images[:1])}, learned)


def whole_vit(module: Any, inputs: SeededInputs) -> Outputs:
    vit, images = tiny_vit(module, inputs, real_blocks=True)
    return {"the output": vit(images)}


def text_positions(module: Any, inputs: SeededInputs) -> Outputs:
    clip = tiny_clip(module, inputs)
    x = input_to(clip.transformer, lambda: clip.encode_text(inputs.token_ids()))
    learned = [clip.positional_embedding, clip.token_embedding.weight]
    return with_gradient(inputs, {"the Transformer's input": x}, learned)


def text_output(module: Any, inputs: SeededInputs) -> Outputs:
    clip = tiny_clip(module, inputs)
    learned = [clip.transformer.output, clip.text_projection]
    ids = inputs.token_ids()
    outputs = {"x": clip.encode_text(ids), "x for one text": clip.encode_text(ids[:1])}
    return with_gradient(inputs, outputs, learned)


def logits(module: Any, inputs: SeededInputs) -> Outputs:
    clip = tiny_clip(module, inputs)
    images = inputs.normal("images", inputs.images, inputs.embed_dim).requires_grad_()
    texts = inputs.normal("texts", inputs.texts, inputs.embed_dim).requires_grad_()
    clip.encode_image, clip.encode_text = lambda _: images * 1, lambda _: texts * 1
    clip.logit_scale.data = 1.5 + inputs.normal("scale").tanh() / 2
    per_image, per_text = clip(
        torch.zeros(inputs.images, 3, inputs.side, inputs.side), inputs.token_ids()
    )
    outputs = {"logits_per_image": per_image, "logits_per_text": per_text}
    return with_gradient(inputs, outputs, [images, texts, clip.logit_scale])


def whole_clip(module: Any, inputs: SeededInputs) -> Outputs:
    clip = tiny_clip(module, inputs, real_blocks=True)
    images = inputs.normal("images", inputs.images, 3, inputs.side, inputs.side) / 8
    return {"logits_per_image": clip(images, inputs.token_ids())[0]}


def text_features(module: Any, inputs: SeededInputs) -> Outputs:
    encoder = SimpleNamespace(
        texts=lambda texts: inputs.normal("texts", len(texts), inputs.embed_dim)
    )
    return {
        "features": module.encode_prompts(encoder, [["a prompt"] * inputs.texts] * inputs.classes)
    }


def image_features(module: Any, inputs: SeededInputs) -> Outputs:
    features = inputs.normal("images", inputs.images, inputs.embed_dim)
    encoder = SimpleNamespace(dataset=lambda dataset: (dataset, features))
    return {"features": module.encode_images(encoder, None)[1]}


def score(module: Any, inputs: SeededInputs) -> Outputs:
    images = inputs.unit("images", inputs.images, inputs.embed_dim)
    classes = inputs.unit("classes", inputs.classes, inputs.embed_dim)
    return {"logits": module.score(images, classes, 4 + inputs.normal("scale").tanh().item())}


def predict(module: Any, inputs: SeededInputs) -> Outputs:
    return {"predicted": module.predict(inputs.normal("logits", 20, inputs.classes))}


def ensemble(module: Any, inputs: SeededInputs) -> Outputs:
    features = inputs.unit("prompts", inputs.classes, inputs.texts, inputs.embed_dim)
    return {"class_features": module.ensemble(features)}

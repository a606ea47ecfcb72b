"""One trial per check: it runs a module's code on tiny inputs, and returns what came out.

Every parameter is random, so that no two layers are interchangeable, and no two
sizes are equal, so that a wrong axis shows. A trial stands in for the parts
around its exercise, so that one mistake does not fail the others.
"""

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Outputs = dict[str, Tensor]
GRADIENT = "gradient"


class Dice:
    """Sizes and numbers that depend only on the seed and on what they are called."""

    def __init__(self, seed: int):
        self.seed = seed
        self.images, self.embed_dim, self.width, self.context, self.classes = 3, 7, 12, 11, 6
        self.side, self.ends = 18, [8, 2, 5, 3]  # of an image; of each text
        if seed:  # the grader's sizes are others again
            self.images, self.embed_dim, self.width, self.context, self.classes = 6, 13, 16, 15, 14
            self.side, self.ends = 27, [11, *(2 + self.labels("ends", 4, 9)).tolist()]
        self.seq, self.texts = 1 + (self.side // 9) ** 2, len(self.ends)

    def stream(self, name: str) -> np.random.RandomState:
        return np.random.RandomState([self.seed, zlib.crc32(name.encode())])

    def normal(self, name: str, *shape: int) -> Tensor:
        return torch.tensor(self.stream(name).standard_normal(shape), dtype=torch.float32)

    def unit(self, name: str, *shape: int) -> Tensor:
        return nn.functional.normalize(self.normal(name, *shape), dim=-1)

    def labels(self, name: str, count: int, classes: int) -> Tensor:
        return torch.tensor(self.stream(name).randint(classes, size=count), dtype=torch.int64)

    def randomise(self, module: Any) -> Any:
        for name, parameter in module.named_parameters():
            parameter.data = 0.5 * self.normal(name, *parameter.shape)
        return module

    def token_ids(self) -> Tensor:
        """Texts of different lengths. One holds the id 0, which is also the word "!"."""
        ids = 1 + self.labels("ids", self.texts * self.context, 49405).view(self.texts, -1)
        ids[:, 0], ids[0, 2] = 49406, 0
        for row, end in enumerate(self.ends):
            ids[row, end], ids[row, end + 1 :] = 49407, 0
        return ids


class Fixed(nn.Module):
    """Stands in for a Transformer. Its output is a parameter, whatever the input."""

    def __init__(self, *shape: int):
        super().__init__()
        self.output = nn.Parameter(torch.empty(shape))

    def forward(self, x: Tensor) -> Tensor:
        return self.output[:, : x.shape[1]] * 1


def with_gradient(dice: Dice, outputs: Outputs, inputs: list[Tensor]) -> Outputs:
    """The outputs, and one number for how each input moves them: training depends on that."""
    tensors = {name: y for name, y in outputs.items() if isinstance(y, Tensor)}
    total = sum((y * dice.normal(name, *y.shape)).sum() for name, y in tensors.items())
    if isinstance(total, Tensor) and total.requires_grad:
        total.backward()
    sizes = [0.0 if x.grad is None else x.grad.norm().item() for x in inputs]
    return {**outputs, GRADIENT: torch.tensor(sizes)}


def input_to(layer: nn.Module, run: Callable[[], object]) -> Any:
    """What the layer is given. The run ends there, so later exercises may be open."""

    def stop(_layer: nn.Module, inputs: tuple[Tensor]) -> None:
        raise StopIteration(inputs[0])

    layer.register_forward_pre_hook(stop)
    try:
        run()
    except StopIteration as reached:
        return reached.value
    return None


def tiny_vit(module: Any, dice: Dice, real_blocks: bool = False) -> tuple[Any, Tensor]:
    if not real_blocks:
        module.Transformer = lambda *_, **__: Fixed(dice.seq, dice.images, dice.width)
    vit = module.VisionTransformer(dice.side, 9, dice.width, 2, 2, dice.embed_dim)
    return dice.randomise(vit), dice.normal("images", dice.images, 3, dice.side, dice.side) / 8


def tiny_clip(module: Any, dice: Dice, real_blocks: bool = False) -> Any:
    if not real_blocks:
        module.Transformer = lambda *_, **__: Fixed(1 + max(dice.ends), dice.texts, dice.width)
    return dice.randomise(
        module.CLIP(dice.embed_dim, dice.side, 1, 8, 9, dice.context, 49408, dice.width, 2, 2)
    )


def mlp(module: Any, dice: Dice) -> Outputs:
    block = dice.randomise(module.ResidualAttentionBlock(dice.width, 2))
    return {"the MLP's output": block.mlp(dice.normal("x", dice.seq, dice.images, dice.width))}


def residual(module: Any, dice: Dice) -> Outputs:
    mask = torch.full((dice.seq, dice.seq), -torch.inf).triu(1)
    block = module.ResidualAttentionBlock(dice.width, 2, mask)
    block.mlp.c_fc, block.mlp.c_proj = nn.Linear(dice.width, 20), nn.Linear(20, dice.width)
    x = dice.normal("x", dice.seq, dice.images, dice.width).requires_grad_()
    return with_gradient(dice, {"x": dice.randomise(block)(x * 1)}, [x, *block.parameters()])


def vit_tokens(module: Any, dice: Dice) -> Outputs:
    vit, images = tiny_vit(module, dice)
    learned = [vit.class_embedding, vit.positional_embedding, vit.conv1.weight]
    return with_gradient(dice, {"x": input_to(vit.ln_pre, lambda: vit(images))}, learned)


def vit_output(module: Any, dice: Dice) -> Outputs:
    vit, images = tiny_vit(module, dice)
    learned = [vit.transformer.output, vit.ln_post.weight, vit.proj]
    return with_gradient(dice, {"x": vit(images), "x for one image": vit(images[:1])}, learned)


def whole_vit(module: Any, dice: Dice) -> Outputs:
    vit, images = tiny_vit(module, dice, real_blocks=True)
    return {"the output": vit(images)}


def text_positions(module: Any, dice: Dice) -> Outputs:
    clip = tiny_clip(module, dice)
    x = input_to(clip.transformer, lambda: clip.encode_text(dice.token_ids()))
    learned = [clip.positional_embedding, clip.token_embedding.weight]
    return with_gradient(dice, {"the Transformer's input": x}, learned)


def text_output(module: Any, dice: Dice) -> Outputs:
    clip = tiny_clip(module, dice)
    learned = [clip.transformer.output, clip.text_projection]
    ids = dice.token_ids()
    outputs = {"x": clip.encode_text(ids), "x for one text": clip.encode_text(ids[:1])}
    return with_gradient(dice, outputs, learned)


def logits(module: Any, dice: Dice) -> Outputs:
    clip = tiny_clip(module, dice)
    images = dice.normal("images", dice.images, dice.embed_dim).requires_grad_()
    texts = dice.normal("texts", dice.texts, dice.embed_dim).requires_grad_()
    clip.encode_image, clip.encode_text = lambda _: images * 1, lambda _: texts * 1
    clip.logit_scale.data = 1.5 + dice.normal("scale").tanh() / 2
    per_image, per_text = clip(torch.zeros(dice.images, 3, dice.side, dice.side), dice.token_ids())
    outputs = {"logits_per_image": per_image, "logits_per_text": per_text}
    return with_gradient(dice, outputs, [images, texts, clip.logit_scale])


def whole_clip(module: Any, dice: Dice) -> Outputs:
    clip = tiny_clip(module, dice, real_blocks=True)
    images = dice.normal("images", dice.images, 3, dice.side, dice.side) / 8
    return {"logits_per_image": clip(images, dice.token_ids())[0]}


def text_features(module: Any, dice: Dice) -> Outputs:
    encoder = SimpleNamespace(texts=lambda texts: dice.normal("texts", len(texts), dice.embed_dim))
    return {"features": module.encode_prompts(encoder, [["a prompt"] * dice.texts] * dice.classes)}


def image_features(module: Any, dice: Dice) -> Outputs:
    features = dice.normal("images", dice.images, dice.embed_dim)
    encoder = SimpleNamespace(dataset=lambda dataset: (dataset, features))
    return {"features": module.encode_images(encoder, None)[1]}


def score(module: Any, dice: Dice) -> Outputs:
    images = dice.unit("images", dice.images, dice.embed_dim)
    classes = dice.unit("classes", dice.classes, dice.embed_dim)
    return {"logits": module.score(images, classes, 4 + dice.normal("scale").tanh().item())}


def predict(module: Any, dice: Dice) -> Outputs:
    return {"predicted": module.predict(dice.normal("logits", 20, dice.classes))}


def ensemble(module: Any, dice: Dice) -> Outputs:
    features = dice.unit("prompts", dice.classes, dice.texts, dice.embed_dim)
    return {"class_features": module.ensemble(features)}


def softmax(module: Any, dice: Dice) -> Outputs:
    shifts = torch.tensor([[0.0], [3.0], [512.0], [-512.0]])
    return {"probabilities": module.stable_softmax(dice.normal("x", 4, dice.classes) + shifts)}


def probe_loss(module: Any, dice: Dice) -> Outputs:
    weight = dice.normal("weight", dice.classes, dice.embed_dim).requires_grad_()
    bias = dice.normal("bias", dice.classes).requires_grad_()
    features, labels = dice.normal("x", 20, dice.embed_dim), dice.labels("y", 20, dice.classes)
    loss = module.probe_loss(
        dice.normal("start", 20, dice.classes), features, labels, weight, bias, 0.03
    )
    return with_gradient(dice, {"loss": loss}, [weight, bias])


def recall(module: Any, dice: Dice) -> Outputs:
    scores = dice.normal("scores", 40, 23)
    queries, items = dice.labels("queries", 40, dice.classes), torch.arange(23) % dice.classes
    return {f"found at k={k}": module.found_in_top_k(scores, queries, items, k) for k in (1, 3, 5)}


def contrastive(module: Any, dice: Dice) -> Outputs:
    scores = dice.normal("logits", dice.seq, dice.embed_dim).requires_grad_()
    positive = torch.arange(dice.seq)[:, None] == torch.arange(dice.embed_dim) % dice.seq
    positive[1, 0] = positive[3, 0] = True
    return with_gradient(dice, {"loss": module.contrastive_loss(scores * 2, positive)}, [scores])


def step(module: Any, dice: Dice) -> Outputs:
    weights = dice.normal("weights", dice.classes).requires_grad_()

    def descend() -> None:
        if weights.grad is not None:
            weights.data -= 0.1 * weights.grad

    def clear(set_to_none: bool = True) -> None:
        weights.grad = None

    optimizer = SimpleNamespace(step=descend, zero_grad=clear)  # PyTorch's take a second to import
    losses = [module.training_step(lambda: weights.square().sum(), optimizer) for _ in range(3)]
    return {"the weights after three steps": weights, "the losses": torch.tensor(losses)}


def heatmap(module: Any, dice: Dice) -> Outputs:
    shape = (dice.images, dice.embed_dim, dice.seq, dice.seq)
    attention, gradient = dice.normal("attention", *shape).softmax(3), dice.normal("slope", *shape)
    one = module.weighted_attention(attention[:1], gradient[:1])
    return {"relevance": module.weighted_attention(attention, gradient), "that of one image": one}


def gap(module: Any, dice: Dice) -> Outputs:
    images = dice.normal("images", dice.images, dice.embed_dim).requires_grad_()
    texts = dice.normal("texts", dice.texts, dice.embed_dim).requires_grad_()
    return with_gradient(dice, {"gap": module.modality_gap(images + 1, texts * 3)}, [images, texts])


def gate(module: Any, dice: Dice) -> Outputs:
    network = dice.randomise(module.Gate(dice.width))
    class_token = dice.normal("class", dice.images, dice.width).requires_grad_()
    registers = dice.normal("registers", dice.seq, dice.images, dice.width).requires_grad_()
    fused = module.fuse(network, class_token / 4, registers / 4)
    outputs = {
        "fused": fused,
        "that of one image": module.fuse(network, fused[:1], registers[:, :1]),
    }
    return with_gradient(dice, outputs, [class_token, registers, network[0].weight])


def beam(module: Any, dice: Dice) -> Outputs:
    beams = (dice.images, dice.texts)
    texts = dice.labels("texts", dice.images * dice.texts * 2, dice.width).view(*beams, 2)
    following = (2 * dice.normal("next", *beams, dice.width)).log_softmax(dim=2)
    scores = -dice.normal("scores", *beams).abs()
    one, _ = module.extend(texts[:1, :1].clone(), scores[:1, :1].clone(), following[:1, :1].clone())
    texts, scores = module.extend(texts, scores, following)
    return {"scores": scores, "texts": texts, "texts for one image and one beam": one}


def guidance(module: Any, dice: Dice) -> Outputs:
    noise = dice.normal("noise", 2 * dice.images, dice.texts, 1, 2)
    return {"guided": module.guide(noise, 4 + dice.normal("scale").tanh().item())}

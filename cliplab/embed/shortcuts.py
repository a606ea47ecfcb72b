"""The same features for less work, by wrapping parts of the model.

Both shortcuts rest on how CLIP is built, and model.py is the student's to
change. So the encoder compares a shortcut with the plain model before using it.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from cliplab.model import CLIP, Transformer

Network = TypeVar("Network", bound=nn.Module)

PACK_TOKENS = 384  # attention within a pack is quadratic; this keeps it under a tenth of the work


def twin(model: Network) -> Network:
    """A copy for evaluation that shares the weights. Wrapping it leaves the model as it is."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return copy.deepcopy(model, shared).eval()


def frozen_twin(model: Network) -> Network:
    """A twin for gradients of the input: none of its weights takes one."""
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    return copy.deepcopy(model, shared).eval()


class OnlyAt(nn.Module):
    """Runs an attention or an MLP for some positions alone, and gives zeros at the others."""

    def __init__(self, inner: nn.Module, positions: Tensor):
        super().__init__()
        self.inner = inner
        self.positions = positions

    def forward(self, x: Tensor, *keys_and_values: Tensor, **options: Any) -> Any:
        if options.get("attn_mask") is not None:
            options["attn_mask"] = options["attn_mask"][self.positions]
        result = self.inner(x[self.positions], *keys_and_values, **options)
        values = result[0] if keys_and_values else result
        output = values.new_zeros(x.shape)
        output[self.positions] = values
        return (output, None) if keys_and_values else output


def finish_only(transformer: Transformer, positions: Tensor) -> None:
    """Spare the last block all tokens but these: after it, the others are thrown away."""
    last = transformer.resblocks[-1]
    for name in ("attn", "mlp"):
        part = getattr(last, name)
        setattr(last, name, OnlyAt(part.inner if isinstance(part, OnlyAt) else part, positions))


def class_token_only(model: CLIP) -> CLIP:
    """A twin whose last image block works on the class token alone."""
    model = twin(model)
    finish_only(model.visual.transformer, torch.tensor([0]))
    return model


class SharedPrefixes(nn.Module):
    """Runs a causal Transformer once for each distinct beginning of a text.

    "a photo of a cat" and "a photo of a dog" have the same first four outputs.
    So the texts form a tree of tokens. The tree goes through the Transformer as
    one sequence, under a mask that lets each token see its own ancestors alone.
    """

    def __init__(self, transformer: Transformer):
        super().__init__()
        self.inner = transformer
        self.texts: list[list[int]] = []

    def remember(self, _embedding: nn.Module, inputs: tuple[Tensor]) -> None:
        """A hook that notes the token ids, which the Transformer is not given."""
        self.texts = [row[: row.index(max(row)) + 1] for row in inputs[0].tolist()]

    def forward(self, x: Tensor) -> Tensor:
        seq, batch, _width = x.shape
        nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
        places: list[int] = []  # where in x each node first stands
        node_at = [[0] * batch for _ in range(seq)]
        ends = []
        for row, text in enumerate(self.texts):
            node = -1
            for position, token in enumerate(text):
                node = node_at[position][row] = nodes.setdefault((node, token), len(nodes))
                if node == len(places):
                    places.append(position * batch + row)
            ends.append(node)

        mask = torch.full((len(nodes), len(nodes)), -torch.inf)
        rows = mask.numpy()
        for (parent, _token), node in nodes.items():
            if parent >= 0:
                rows[node] = rows[parent]
            rows[node, node] = 0
        mask = mask.to(x.device)
        for block in self.inner.resblocks:
            block.attn_mask = mask
        finish_only(self.inner, torch.tensor(ends))

        tree = x.flatten(0, 1)[places].unsqueeze(1)  # [nodes, 1, width]
        return self.inner(tree)[torch.tensor(node_at), 0]  # [seq, batch, width]


def shared_prefixes(model: CLIP) -> CLIP:
    """A twin whose text tower computes a shared beginning once."""
    model = twin(model)
    wrapper = SharedPrefixes(model.transformer)
    model.token_embedding.register_forward_pre_hook(wrapper.remember)
    model.transformer = wrapper  # type: ignore[assignment]
    return model


def packs(texts: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    """The texts' indexes in groups, each a tree of about PACK_TOKENS tokens."""
    pack: list[int] = []
    tokens = 0
    for i in sorted(range(len(texts)), key=texts.__getitem__):
        previous = texts[pack[-1]] if pack else ()
        shared = next((n for n, (a, b) in enumerate(zip(previous, texts[i])) if a != b), 0)  # noqa: B905
        pack.append(i)
        tokens += len(texts[i]) - shared
        if tokens >= PACK_TOKENS:
            yield pack
            pack, tokens = [], 0
    if pack:
        yield pack

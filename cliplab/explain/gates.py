"""What the class token, the registers and the gates do, layer by layer."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.copies import copy_sharing_weights
from cliplab.towers.registers import Gate, RegisterViT, leading_tokens


@torch.no_grad()
def trace_gates(model: CLIP, batches: Iterable[Tensor]) -> dict[str, list[float]]:
    """Means over batches of images. Each list has a number per block, and "gate" one per gate."""
    vit = copy_sharing_weights(model.visual)
    if not isinstance(vit, RegisterViT):
        raise InputError(
            "This model has no registers. Pass --model a run of `cliplab train --gated`."
        )
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def after_block(_block: object, _inputs: object, x: Tensor) -> None:
        registers, patches = x[1 : leading_tokens(vit)], x[leading_tokens(vit) :]
        seen["class_norm"].append(x[0].norm(dim=1))
        seen["register_norm"].append(registers.norm(dim=2).mean(dim=0))
        seen["largest_patch_norm"].append(patches.norm(dim=2).amax(dim=0))
        seen["cosine"].append(F.cosine_similarity(x[0], registers.sum(dim=0)))

    for block in vit.transformer.resblocks:
        block.register_forward_hook(after_block)
    kept: dict[object, Tensor] = {}  # by gate: an answer may well call one twice
    for gate in (part for part in vit.modules() if isinstance(part, Gate)):
        gate.register_forward_hook(lambda gate, _, share: kept.update({gate: share.flatten()}))

    sums: dict[str, Any] = defaultdict(int)
    count = 0
    for images in batches:
        vit(images.to(vit.proj.device))
        count += len(images)
        if kept:
            seen["gate"] = list(kept.values())
        for name in list(seen):
            sums[name] += torch.stack(seen.pop(name)).sum(dim=1)  # [layers]
    return {name: (total / count).tolist() for name, total in sums.items()}

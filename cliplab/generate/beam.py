"""Beam search: keep the few likeliest beginnings of a caption, and extend them token by token."""

import torch
from torch import Tensor

from cliplab import labs
from cliplab.console import progress
from cliplab.defaults import BEAMS
from cliplab.generate.captioner import END, START, Captioner

BEAMS_AT_ONCE = 192


def beam_search(captioner: Captioner, images: Tensor, beams: int) -> list[list[int]]:
    """The likeliest text that the search finds, for each of [batch, embed_dim] features."""
    device = captioner.bias.device
    texts = torch.full((len(images), beams, 1), START, device=device)
    scores = torch.full((len(images), beams), -torch.inf, device=device)
    scores[:, 0] = 0  # the beams are all alike at first, so only one counts
    for _ in range(captioner.longest):
        ended = texts[:, :, -1] == END
        # A score can only fall, so an image is done once its best text has ended.
        active = ~ended & ~ended[:, :1]  # [batch, beams]
        if not active.any():
            break
        following = scores.new_full((*scores.shape, len(captioner.tokens)), -torch.inf)
        following[ended, END] = 0  # a text that has ended stays as it is
        states = captioner(images.to(device)[active.nonzero()[:, 0]], texts[active])[:, -1]
        following[active] = captioner.logits(states).log_softmax(dim=1)
        texts, scores = labs.lab6.extend(texts, scores, following)
    return texts[:, 0].tolist()


@torch.inference_mode()
def write_captions(captioner: Captioner, images: Tensor, beams: int = BEAMS) -> list[str]:
    """A caption for each of [images, embed_dim] features."""
    captions = []
    with progress("Captioning", len(images), "image") as bar:
        for batch in images.split(max(1, BEAMS_AT_ONCE // beams)):
            captions += [captioner.spell(text) for text in beam_search(captioner, batch, beams)]
            bar.update(len(batch))
    return captions

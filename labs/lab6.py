"""Lab 6: generation. The lesson is docs/lab6.md.

Check your work: uv run python test.py --lab=6
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def extend(texts: Tensor, scores: Tensor, log_probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """One step of beam search. Returns the new texts and their scores, best first.

    texts              [batch, beams, seq]     the tokens so far; becomes [batch, beams, seq + 1]
    scores             [batch, beams]          the log-probability of each of those texts
    log_probabilities  [batch, beams, tokens]  of each token that could come next
    """
    batch, beams, tokens = log_probabilities.shape
    # Exercise beam: Score every text with every next token, and keep each image's best
    # `beams` among all of these. Several may extend the same text. Set texts and scores.
    scores, best = (scores[:, :, None] + log_probabilities).flatten(1).topk(beams)
    parents, newest = best // tokens, best % tokens  # [batch, beams]
    texts = torch.cat([texts[torch.arange(batch)[:, None], parents], newest[:, :, None]], dim=2)
    # End of exercise.
    return texts, scores


def guide(noise: Tensor, scale: float) -> Tensor:
    """Classifier-free guidance: [2 x batch, channels, H, W] -> [batch, channels, H, W].

    The first half of `noise` is unconditional: it was predicted for the negative prompt,
    which is usually empty. The second half is conditional: it was predicted for the
    prompt (Ho and Salimans, 2022).
    """
    # Exercise guidance: Set guided by extrapolating from the unconditional noise towards
    # the conditional one. scale=0 gives the unconditional noise, and scale=1 the conditional.
    unconditional, conditional = noise.chunk(2)
    guided = unconditional + scale * (conditional - unconditional)
    # End of exercise.
    return guided

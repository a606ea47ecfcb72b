"""The words that CLIP finds for an image, by gradient ascent on tokens.

Tokens are discrete, so the ascent moves free vectors. At each step the model reads
the word nearest to each vector, and that word's gradient moves it (Wen et al., 2023).
"""

from dataclasses import dataclass

import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import tokenizer
from cliplab.console import progress
from cliplab.defaults import WORD_STEPS
from cliplab.embed.shortcuts import encode_without_padding, text_shortcut_if_valid
from cliplab.model import CLIP
from cliplab.towers.copies import frozen_copy

PHRASES, WORDS = 8, 4
LEARNING_RATE = 20  # times the embeddings' deviation: a small step would never change the word
WHOLE_WORD = regex.compile(f"[a-z]{{3,}}{tokenizer.END_OF_WORD}")


@dataclass(frozen=True)
class Phrase:
    text: str
    cosine: float


@torch.enable_grad()
def find_words(model: CLIP, image: Tensor, steps: int = WORD_STEPS, seed: int = 0) -> list[Phrase]:
    """The best phrase of each of several searches, for an image's [embed_dim] feature."""
    model, device = frozen_copy(model), model.logit_scale.device
    ids = [i for token, i in tokenizer.vocabulary().items() if WHOLE_WORD.fullmatch(token)]
    words = torch.tensor(ids, device=device)
    table = model.token_embedding.weight[words]  # [words, width]
    unit_table = F.normalize(table)
    first = torch.randint(len(ids), (PHRASES, WORDS), generator=torch.Generator().manual_seed(seed))
    vectors = table[first].requires_grad_()  # [phrases, words, width]

    def as_texts(rows: list[list[int]]) -> Tensor:
        texts = [(tokenizer.START_OF_TEXT, *row, tokenizer.END_OF_TEXT) for row in rows]
        return tokenizer.pad(texts, model.context_length).to(device)

    sample = as_texts([ids[:WORDS]])
    encode = text_shortcut_if_valid(encode_without_padding, model, sample) or model.encode_text

    def carry_gradient(_embedding: object, _ids: object, x: Tensor) -> Tensor:
        """A straight-through estimator: it adds zero, and passes the gradient to the vectors."""
        return x + F.pad(vectors - vectors.detach(), (0, 0, 1, x.shape[1] - 1 - WORDS))

    model.token_embedding.register_forward_hook(carry_gradient)
    optimizer = torch.optim.Adam([vectors], LEARNING_RATE * table.std().item(), maximize=True)
    best = [Phrase("", -1.0)] * PHRASES
    with progress("Searching", steps, "step") as bar:
        for _ in range(steps):
            nearest = words[(vectors.detach() @ unit_table.T).argmax(dim=2)].tolist()
            cosines = F.cosine_similarity(encode(as_texts(nearest)), image.to(device))
            for i, cosine in enumerate(cosines.tolist()):
                if cosine > best[i].cosine:
                    best[i] = Phrase(tokenizer.decode(nearest[i]), cosine)
            optimizer.zero_grad()
            cosines.sum().backward()
            optimizer.step()
            bar.update()
    return sorted(best, key=lambda phrase: -phrase.cosine)

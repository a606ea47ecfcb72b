"""A network together with its tokenizer, its preprocessing and its way of scoring.

The rest of the toolkit asks this record for token ids, pixels and probabilities. So only
this file knows CLIP's start and end tokens, its padding, and that it scores by a softmax.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliplab import tokenizer
from cliplab.console import note
from cliplab.data.preprocess import Preprocess
from cliplab.errors import InputError
from cliplab.model import CLIP
from cliplab.towers.copies import unwrapped
from cliplab.towers.variants import settings_of

TokenIds = tuple[int, ...]  # one text, from its start token to its end token, without padding


@dataclass(frozen=True)
class Tokenizer:
    """CLIP's byte-pair encoding, for a model that reads `context_length` tokens."""

    context_length: int

    def token_ids(self, texts: Sequence[str], truncate: bool = False) -> list[TokenIds]:
        """A text that is too long is an error or, with `truncate`, is cut and counted."""
        rows, cut = [], 0
        for text in texts:
            try:
                ids = tokenizer.token_ids(text, self.context_length)
            except tokenizer.TooLong as error:
                if not truncate:
                    raise InputError(f"{error} Shorten it.") from None
                ids = tokenizer.token_ids(text, self.context_length, truncate=True)
                cut += 1
            rows.append(tuple(ids))
        if cut:
            room = self.context_length - 2
            note(f"{cut:,} of {len(texts):,} texts had over {room} tokens, and were cut.")
        return rows

    def pad(self, texts: Sequence[TokenIds]) -> Tensor:
        """The ids as the network takes them. [texts, context_length]."""
        return tokenizer.pad(texts, self.context_length)


@dataclass(frozen=True)
class SoftmaxScoring:
    """CLIP's scoring: the labels share one probability, by a softmax of their scaled cosines."""

    logit_scale: Tensor

    @property
    def scale(self) -> float:
        """The factor that the model learned for its cosines: about 100 for OpenAI's."""
        return self.logit_scale.detach().exp().item()

    def probabilities(self, cosines: Tensor) -> Tensor | None:
        """[labels] in and out. A lone label has nothing to compete with, and gets None."""
        return (self.scale * cosines).softmax(dim=-1) if cosines.shape[-1] > 1 else None


@dataclass(frozen=True)
class LoadedModel:
    network: CLIP
    tokenizer: Tokenizer
    preprocess: Preprocess
    scoring: SoftmaxScoring

    @classmethod
    def of(cls, network: CLIP) -> "LoadedModel":
        """The record for a CLIP, however it was made."""
        network = unwrapped(network)
        settings = settings_of(network)
        preprocess = Preprocess(network.visual.input_resolution, settings.mean, settings.std)
        scoring = SoftmaxScoring(network.logit_scale)
        return cls(network, Tokenizer(network.context_length), preprocess, scoring)

    @property
    def device(self) -> torch.device:
        return self.network.logit_scale.device

    @property
    def embed_dim(self) -> int:
        return self.network.text_projection.shape[1]

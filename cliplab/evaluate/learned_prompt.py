"""Learning a prompt, as in CoOp (Zhou et al., 2022): the given parts around lab 2's exercises."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import labs, tokenizer
from cliplab.console import progress
from cliplab.model import CLIP
from cliplab.towers.copies import frozen_copy


class PromptLearner:
    """A frozen text tower, with prompts of the form "START CLASS.", whose start is free."""

    def __init__(self, model: CLIP, classes: list[str], start: str = "a photo of a"):
        self.model, words = frozen_copy(model), len(tokenizer.encode(start))
        ids = tokenizer.tokenize([f"{start} {name}." for name in classes], model.context_length)
        # No token sees a later one, so the padding that all prompts have can be cut.
        self.ids = ids[:, : int(ids.argmax(dim=1).max()) + 1].to(model.logit_scale.device)
        embedded = self.model.token_embedding(self.ids)  # [classes, seq, width]
        self.start = embedded[0, 1 : 1 + words]
        self.names = torch.cat([embedded[:, :1], embedded[:, 1 + words :]], dim=1)

    def encode(self, prompts: Tensor) -> Tensor:
        """The tower after its table of tokens: [classes, seq, width] -> [classes, embed_dim]."""
        positions = self.model.positional_embedding[: prompts.shape[1]]
        return self.model.pool_text(self.model.text_states(prompts + positions), self.ids)

    def logits(self, images: Tensor, context: Tensor) -> Tensor:
        """[images, classes] on the CPU, for image features of length 1."""
        scale, images = self.model.logit_scale.exp().item(), images.to(context.device)
        return labs.lab2.prompt_logits(self.encode, context, self.names, images, scale).cpu()

    @torch.enable_grad()
    def learn(
        self, images: Tensor, labels: Tensor, steps: int, lr: float
    ) -> tuple[Tensor, list[float]]:
        """The learned context, and the loss before each step."""
        with progress("Learning the prompt", steps, "step") as bar:

            def logits_of(context: Tensor) -> Tensor:
                bar.update()
                return self.logits(images, context)

            return labs.lab2.learn_prompt(logits_of, self.start, labels, steps, lr)

    def nearest_words(self, context: Tensor, count: int = 4) -> list[list[tuple[str, float]]]:
        """For each vector of the context, the tokens with the highest cosines."""
        table = F.normalize(self.model.token_embedding.weight[: tokenizer.START_OF_TEXT])
        cosines, ids = (F.normalize(context) @ table.T).topk(count)
        return [
            [(tokenizer.decode([i]), round(cosine, 2)) for i, cosine in zip(*rows, strict=True)]
            for rows in zip(ids.tolist(), cosines.tolist(), strict=True)
        ]

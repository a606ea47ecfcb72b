"""Answering questions about images: with a trained answerer, or by CLIP's choice of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cliplab import tokenizer
from cliplab.data.questions import answer_set
from cliplab.embed.encoder import Encoder
from cliplab.generate.answerer import Answerer

CANDIDATE_PROMPT = "{question} {answer}"
SHOWN_ANSWERS = 5
QUESTIONS_AT_ONCE = 256


@dataclass(frozen=True)
class Answer:
    answer: str
    probability: float


def best_answers(logits: Tensor, answers: Sequence[str]) -> list[list[Answer]]:
    """The likeliest few for each row of [questions, answers], best first."""
    best = logits.softmax(dim=1).topk(min(SHOWN_ANSWERS, len(answers)))
    rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [[Answer(answers[i], p) for i, p in zip(*row, strict=True)] for row in rows]


@torch.inference_mode()
def by_answerer(
    encoder: Encoder,
    answerer: Answerer,
    images: Tensor,
    questions: list[str],
    hide_images: bool = False,
) -> list[list[Answer]]:
    """Answer with a trained answerer. `images` holds the feature of each question's image."""
    features, found = encoder.texts(questions, truncate=True), []
    for rows in torch.arange(len(questions)).split(QUESTIONS_AT_ONCE):
        texts = [questions[row] for row in rows.tolist()]
        logits = answerer(
            images[rows], features[rows], texts, torch.full([len(rows)], not hide_images)
        )
        found += best_answers(logits, answerer.answers)
    return found


def by_candidates(
    encoder: Encoder, candidates: Sequence[str], images: Tensor, questions: list[str]
) -> list[list[Answer]]:
    """With no training: each candidate follows the question, and the best match wins."""
    room = encoder.model.context_length - 4 - max(len(tokenizer.encode(c)) for c in candidates)
    questions, found = [shortened(question, room) for question in questions], []
    for rows in torch.arange(len(questions)).split(max(1, 20_000 // len(candidates))):
        prompts = [
            CANDIDATE_PROMPT.format(question=f"{questions[row].rstrip(' ?')}?", answer=candidate)
            for row in rows.tolist()
            for candidate in candidates
        ]
        texts = encoder.texts(prompts).unflatten(0, (len(rows), -1))  # [questions, candidates, dim]
        cosines = torch.einsum("qcd,qd->qc", F.normalize(texts, dim=2), F.normalize(images[rows]))
        found += best_answers(encoder.scale * cosines, candidates)
    return found


def shortened(question: str, tokens: int) -> str:
    """The question, cut so that the answer still fits after it."""
    ids = tokenizer.encode(question)
    return question if len(ids) <= tokens else tokenizer.decode(ids[: max(0, tokens)])


def accuracy(found: Sequence[Sequence[Answer]], truths: Sequence[str], k: int = 1) -> float:
    """The percentage of questions with exactly the right set among their k best answers."""
    pairs = zip(found, truths, strict=True)
    right = sum(truth in [answer_set(each.answer) for each in best[:k]] for best, truth in pairs)
    return 100 * right / len(truths)

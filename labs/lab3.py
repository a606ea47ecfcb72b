"""Lab 3: retrieval. The lesson is docs/lab3.md.

Each docstring says what its function must do. No function may change its arguments.
Features have length 1 unless it says otherwise, so a dot product is a cosine.
Check your work: uv run python test.py --lab=3
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def best_matches(queries: Tensor, items: Tensor, k: int, chunk: int = 512) -> tuple[Tensor, Tensor]:
    """Each query's k highest cosines, best first, and the rows of those items. Both [queries, k].

    queries is [queries, embed_dim], and items is [items, embed_dim], with at least k rows.
    All cosines together may not fit in memory: hold at most k + chunk for each query at once.
    """
    # Exercise top_k: `chunk` may be smaller than k.
    best = queries.new_empty(len(queries), 0)
    rows = torch.empty(len(queries), 0, dtype=torch.int64)
    for start in range(0, len(items), chunk):
        cosines = queries @ items[start : start + chunk].T  # [queries, chunk]
        new_rows = torch.arange(start, start + cosines.shape[1]).expand_as(cosines)
        candidates = torch.cat([best, cosines], dim=1)
        best, places = candidates.topk(min(k, candidates.shape[1]), dim=1)
        rows = torch.cat([rows, new_rows], dim=1).gather(1, places)
    return best, rows
    # End of exercise.


def combine_query(parts: Tensor, weights: Tensor) -> Tensor:
    """One query [embed_dim] of length 1, from texts and photos to look for or to avoid.

    parts is [parts, embed_dim], as the towers give them: their lengths differ, and must not
    matter. weights is [parts]. An item's cosine with the query must be proportional to the
    weighted sum of its cosines with the parts.
    """
    # Exercise query: A negative weight asks for less of that part.
    directions = F.normalize(parts, dim=1)
    query = weights @ directions
    return query / query.norm()
    # End of exercise.


def recall_at_k(ranking: Tensor, query_ids: Tensor, item_ids: Tensor, k: int) -> float:
    """The percentage of queries that have a relevant item among their k best.

    ranking is [queries, k or more]: rows of items, best first. An item is relevant to a query
    if their ids are equal, and a query may have several. The ids are [queries] and [items].
    """
    # Exercise recall: One relevant item is enough.
    found_ids = item_ids[ranking[:, :k]]  # [queries, k]
    is_hit = (found_ids == query_ids[:, None]).any(dim=1)
    return 100 * is_hit.sum().item() / len(is_hit)
    # End of exercise.


def recall_both_ways(
    images: Tensor, captions: Tensor, image_ids: Tensor, ks: Sequence[int]
) -> tuple[list[float], list[float]]:
    """The recall at each of `ks`: first from text to image, then from image to text.

    Caption i describes images[image_ids[i]], and every image has at least one caption.
    A k may exceed the number of items, and then all of them count.
    """
    # Exercise both_ways: Build on your functions above.
    own_ids = torch.arange(len(images))

    def recalls(queries: Tensor, query_ids: Tensor, items: Tensor, item_ids: Tensor) -> list[float]:
        _, ranking = best_matches(queries, items, min(max(ks), len(items)))
        return [recall_at_k(ranking, query_ids, item_ids, min(k, len(items))) for k in ks]

    text_to_image = recalls(captions, image_ids, images, own_ids)
    image_to_text = recalls(images, own_ids, captions, image_ids)
    return text_to_image, image_to_text
    # End of exercise.


def average_precision(scores: Tensor, relevant: Tensor) -> float:
    """The average precision of one query, from 0 to 1.

    scores and relevant are [items], and at least one item is relevant. Items with equal
    scores are retrieved together, so their order must not matter. There may be 100,000 items,
    so a matrix of all pairs would not fit in memory.
    """
    # Exercise average_precision: Do without scikit-learn.
    ordered, order = scores.sort(descending=True)
    hits = relevant[order].cumsum(dim=0)  # relevant items among the best 1, 2, 3, ...
    # For each relevant item, how many items score at least as high.
    retrieved = torch.searchsorted(-ordered, -scores[relevant], right=True)
    precisions = hits[retrieved - 1] / retrieved
    return precisions.mean().item()
    # End of exercise.


def presence_scores(cosines: Tensor, scale: float) -> Tensor:
    """A score for each class in each image. [images, crops, classes] -> [images, classes].

    Each crop is classified as in lab 1, and splits one vote among the classes by their
    probabilities. An image's scores are the shares of its votes, so they add up to 1.
    """
    # Exercise presence: `scale` is the factor that CLIP learned.
    probabilities = (scale * cosines).softmax(dim=2)
    return probabilities.mean(dim=1)
    # End of exercise.


def without_hubs(queries: Tensor, items: Tensor, bank: Tensor, k: int, alpha: float) -> Tensor:
    """Scores [queries, items] in which an item gains nothing from being near every query.

    bank is [others, embed_dim]: typical queries, from another split than the test.
    An item's hubness is its mean cosine with its k nearest of those. alpha weighs the correction.
    """
    # Exercise hubs: The lesson has the equation.
    nearest = (items @ bank.T).topk(k, dim=1).values  # [items, k]
    hubness = nearest.mean(dim=1)
    return queries @ items.T - alpha * hubness
    # End of exercise.


def binary_codes(features: Tensor, mean: Tensor) -> Tensor:
    """One bit for each number, eight to a byte. [rows, embed_dim] -> [rows, embed_dim / 8], uint8.

    A bit is 1 where the feature is above `mean`, which is [embed_dim]. Within a byte, the
    first of its eight numbers has the highest bit.
    """
    # Exercise codes: Do without NumPy's packbits.
    bits = (features > mean).unflatten(1, (-1, 8))  # [rows, bytes, 8]
    values = 2 ** torch.arange(7, -1, -1)
    return (bits * values).sum(dim=2).to(torch.uint8)
    # End of exercise.


def hamming_distances(query_codes: Tensor, item_codes: Tensor) -> Tensor:
    """In how many bits each query's code differs from each item's. [queries, items], of integers.

    The codes are [queries, bytes] and [items, bytes], uint8.
    """
    # Exercise hamming: A distance may exceed 255.
    ones_in = torch.tensor([byte.bit_count() for byte in range(256)])
    distances = torch.zeros(len(query_codes), len(item_codes), dtype=torch.int64)
    for query_bytes, item_bytes in zip(query_codes.T, item_codes.T, strict=True):
        different = query_bytes[:, None] ^ item_bytes  # [queries, items]
        distances += ones_in[different.long()]
    return distances
    # End of exercise.


def rerank(queries: Tensor, items: Tensor, distances: Tensor, count: int) -> Tensor:
    """Each query's `count` nearest items by `distances`, in the order of their true cosines.

    distances is [queries, items]. Returns rows of items, best first: [queries, count].
    """
    # Exercise rerank: Compute no cosine with an item that is not on the query's shortlist.
    shortlist = distances.topk(count, dim=1, largest=False).indices  # [queries, count]
    cosines = (items[shortlist] @ queries[:, :, None])[:, :, 0]
    order = cosines.argsort(dim=1, descending=True)
    return shortlist.gather(1, order)
    # End of exercise.

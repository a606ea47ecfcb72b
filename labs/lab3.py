"""Lab 3: retrieval. The lesson is docs/lab3.md.

Check your work: uv run python test.py --lab=3
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def found_in_top_k(scores: Tensor, query_ids: Tensor, item_ids: Tensor, k: int) -> Tensor:
    """Whether each query has a match among its k best items. [queries], of booleans.

    scores is [queries, items]. A query matches every item that has the same id.
    """
    # Exercise recall: Set found to True for each query that has at least one match
    # among the k items with the highest scores.
    retrieved = item_ids[scores.topk(k, dim=1).indices]  # [queries, k]
    found = (retrieved == query_ids[:, None]).any(dim=1)
    # End of exercise.
    return found

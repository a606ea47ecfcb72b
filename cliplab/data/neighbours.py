"""Approximate nearest neighbours by random projection trees (Dasgupta and Freund, 2008).

A tree halves the vectors again and again along random directions, and distances are computed only
within its small leaves. One tree may separate two near vectors, but all of them rarely do.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from cliplab.console import progress

TREES = 8
LEAF_SIZE = 256  # up to this many vectors, the search is exact


def earlier_neighbours(vectors: np.ndarray, count: int, radius: float) -> list[list[int]]:
    """For each row of [rows, dim], up to `count` earlier rows within `radius`, nearest first."""
    random = np.random.RandomState(0)  # its numbers stay the same in every NumPy version
    found: list[list[tuple[float, int]]] = [[] for _ in vectors]
    with progress("Finding neighbours", TREES * len(vectors), "vector") as bar:
        for _ in range(TREES):
            for rows in leaves(vectors, np.arange(len(vectors)), random):
                distances = cdist(vectors[rows], vectors[rows])
                distances[rows[:, None] <= rows] = np.inf
                for i in np.flatnonzero(distances.min(axis=1) <= radius):
                    nearest = distances[i].argsort(kind="stable")[:count]
                    new = {(distances[i, j], rows[j]) for j in nearest if distances[i, j] <= radius}
                    found[rows[i]] = sorted(new.union(found[rows[i]]))[:count]
                bar.update(len(rows))
    return [[int(row) for _, row in each] for each in found]


def leaves(
    vectors: np.ndarray, rows: np.ndarray, random: np.random.RandomState
) -> Iterator[np.ndarray]:
    """The rows in each leaf of one tree. A direction is the line between two random vectors."""
    if len(rows) > LEAF_SIZE:
        first, second = vectors[random.choice(rows, 2, replace=False)]
        order = (vectors[rows] @ (first - second)).argsort(kind="stable")
        for half in np.array_split(rows[order], 2):
            yield from leaves(vectors, half, random)
    elif len(rows):
        yield rows

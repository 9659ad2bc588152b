"""A product with a small fixed matrix, as few multiply-adds: a fast transform, found by sharing partial sums."""

from collections import Counter
from itertools import combinations

import numpy as np

Sum = tuple[int, int, float]  # first + ratio·second, which becomes the next term after the inputs and earlier sums


def factorise(matrix: np.ndarray) -> tuple[list[Sum], list[tuple[int, float]]]:
    """The sums, and each output as a multiple of one term. The sum that most rows need is taken first (Paar, 1997)."""
    rows = [{term: weight for term, weight in enumerate(row) if weight} for row in matrix.tolist()]
    sums: list[Sum] = []
    while True:
        needs = [{(a, b, round(row[b] / row[a], 8)) for a, b in combinations(row, 2)} for row in rows]
        if not (counts := Counter(pair for need in needs for pair in need)):
            return sums, [row.popitem() for row in rows]
        first, second, _ = best = min(counts, key=lambda pair: (-counts[pair], abs(pair[2]) != 1, pair))
        for row in (row for row, need in zip(rows, needs, strict=True) if best in need):
            del row[second]
            row[matrix.shape[1] + len(sums)] = row.pop(first)
        sums.append(best)

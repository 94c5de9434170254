"""P-values from a matrix of shape (1 + n_permutations, n_tests), the observed labels first.

Higher is better. Every correction controls the family-wise error, also when some tests have an
effect.
"""

import numpy as np

from prepsig.arrays import Floats

ALPHA = 0.05
TIE = 1e-9
"""Scores this close are equal: the same accuracy can be summed in different orders."""


def p_values(scores: Floats, null: Floats) -> Floats:
    """(1 + #{null ≥ observed}) / (1 + Z), with permutations along the first axis of ``null``."""
    return (1 + (null >= scores - TIE).sum(axis=0)) / (1 + len(null))


def p_against(scores: Floats, maxima: Floats) -> Floats:
    """The same for many scores that share one null."""
    return (1 + len(maxima) - np.searchsorted(np.sort(maxima), scores - TIE)) / (1 + len(maxima))


def critical_score(null: Floats, alpha: float = ALPHA) -> float | None:
    """The value of a null sample that a score must exceed for p ≤ ``alpha``."""
    rank = int(alpha * (1 + len(null)) + TIE)
    return float(np.sort(null)[-rank]) if rank else None


def studentize(matrix: Floats) -> Floats:
    """Scale each column to mean 0 and SD 1. A constant column becomes 0.

    The observed row counts in the mean and SD, which keeps the rows exchangeable.
    """
    scale = np.where(np.ptp(matrix, axis=0) > TIE, matrix.std(axis=0), np.inf)
    return np.asarray((matrix - matrix.mean(axis=0)) / scale)


def compute_uncorrected_p(matrix: Floats) -> Floats:
    """Compare each observed score with the null of its column."""
    return p_values(matrix[0], matrix[1:])


def compute_max_p(matrix: Floats) -> Floats:
    """Compare each observed score with every permutation's maximum (Nørgaard et al. 2019)."""
    return p_against(matrix[0], matrix[1:].max(axis=1))


def compute_stepdown_p(matrix: Floats) -> Floats:
    """Compare each studentized score with the maximum over the tests that scored no higher."""
    statistics = studentize(matrix)
    order = np.argsort(statistics[0])
    successive_maxima = np.maximum.accumulate(statistics[1:, order], axis=1)
    # Scores that tie may no longer tie once they are divided by a small SD.
    p = np.maximum(
        p_values(statistics[0, order], successive_maxima), compute_uncorrected_p(matrix)[order]
    )
    return np.maximum.accumulate(p[::-1])[::-1][np.argsort(order)]


def compute_weighted_ranks(matrix: Floats, weights: Floats | float = 1.0) -> Floats:
    """Count the rows of each entry's column that are at least as high, divided by its weight."""
    counts = [len(column) - np.searchsorted(np.sort(column), column - TIE) for column in matrix.T]
    return np.transpose(counts) / weights


def compute_min_p(matrix: Floats, weights: Floats | float = 1.0) -> Floats:
    """Compare each p / weight with every permutation's minimum of it."""
    ranks = compute_weighted_ranks(matrix, weights)
    return np.searchsorted(np.sort(ranks.min(axis=1)), ranks[0] * (1 + 1e-12)) / len(ranks)

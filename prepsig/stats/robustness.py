"""What else the score matrix says: tests of the multiverse as a whole, and the honest score."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.stats.corrections import (
    ALPHA,
    TIE,
    compute_weighted_ranks,
    critical_score,
    p_values,
    studentize,
)
from prepsig.stats.inference import PermutationTest


@dataclass(frozen=True)
class Overall:
    """Of all the pipelines together. One that is suspect is taken not to work."""

    p_any: float
    """Against the null that no pipeline works, by the smallest corrected p."""
    p_median: float
    """Against the same null, by the median score."""
    p_most: float
    """Against the null that at most half of them work."""
    p_all: float
    """Against the null that at least one does not."""
    share: float
    """Of those with an uncorrected p ≤ 0.05."""
    share_low: float
    """With 95% confidence, at least this share work."""
    effective_pipelines: float | None
    """How many independent pipelines would need the same correction."""
    smallest_p_minp: float
    """The ``p_minp`` of a score above all its permutations."""


def effective_number(null: Floats) -> float | None:
    """The M for which P(all are below c) = P(one is below c)ᴹ, at the 5% point c of the maximum.

    Scores are standardised first, so that a pipeline with a wide null counts as any other.
    """
    varying = null[:, np.ptp(null, axis=0) > TIE]
    if not varying.size:
        return None
    standard = studentize(varying)
    if (critical := critical_score(standard.max(axis=1))) is None:
        return None
    below = standard < critical - TIE
    if not (together := below.all(axis=1).mean()):
        return None
    return float(np.clip(np.log(together) / np.log(below.mean(axis=0)).mean(), 1, null.shape[1]))


def compute_overall(test: PermutationTest) -> Overall:
    """Test the multiverse as a whole. The counts rest on ``test.p_corrected``."""
    matrix = test.matrix
    uncorrected, corrected = np.nan_to_num([test.p_uncorrected, test.p_corrected], nan=1)

    def compute_median_p(scores: Floats, _: Bools) -> Floats:
        medians = np.median(studentize(scores) if matrix.valid_types[1:] else scores, axis=1)
        return p_values(medians[0], medians[1:])

    def compute_smallest_min_p(scores: Floats, _: Bools) -> Floats:
        minima = compute_weighted_ranks(scores).min(axis=1)
        return np.asarray(np.mean(minima == minima.min()))

    def get_largest(p: Floats) -> float:
        return float(p[matrix.is_valid].max()) if matrix.is_valid.any() else 1.0

    return Overall(
        p_any=float(corrected.min()),
        p_median=get_largest(matrix.compute_p(compute_median_p)),
        p_most=float(np.sort(corrected)[len(corrected) // 2]),
        p_all=float(uncorrected.max()),
        share=float((uncorrected <= ALPHA).mean()),
        share_low=float((corrected <= ALPHA).mean()),
        effective_pipelines=effective_number(test.null[:, matrix.is_valid]),
        smallest_p_minp=get_largest(matrix.compute_p(compute_smallest_min_p)),
    )


def honest_score(parts: Floats, inner: Floats, suspect: Bools) -> float | None:
    """The score of picking the best pipeline, where each pick is scored on data that it never saw.

    Both arrays are pipelines × folds: the fold's part of the score, and the score without that
    fold. Pipelines that tie are averaged.
    """
    parts, inner = parts[~suspect], inner[~suspect]
    if not inner.size or np.isnan(inner).any():
        return None
    best = inner >= inner.max(axis=0) - TIE
    return float(((parts * best).sum(axis=0) / best.sum(axis=0)).sum())

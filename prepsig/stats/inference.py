"""The permutation test of a multiverse: which pipelines it covers, and their p-values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from prepsig.arrays import Bools, Floats, Strings
from prepsig.errors import InputError
from prepsig.stats.corrections import (
    ALPHA,
    compute_max_p,
    compute_min_p,
    compute_stepdown_p,
    compute_uncorrected_p,
    compute_weighted_ranks,
    critical_score,
    studentize,
)

Correction: TypeAlias = Literal["stepdown", "max", "minp"]
DISTANCE_SCORE = "mahalanobis"
"""The score type that a study describes only if it has no other."""


class ScoreMatrix:
    """The scores of every pipeline under the observed and the permuted labels.

    Parameters
    ----------
    scores : ndarray of shape (1 + n_permutations, n_pipelines)
        The observed labels first. Higher is better.
    suspect_reasons : array-like of str
        Why each pipeline has no valid test, or "" if it has one.
    secondary : ndarray of shape (1 + n_resamples, n_pipelines), optional
        The statistics of a second test, the observed ones first. Each p-value is the larger of the
        two tests'. The column of a pipeline without a second test is NaN.
    score_types : array-like of str
        The name of each pipeline's score. Raw scores are compared only within a type.
    """

    def __init__(
        self,
        scores: Floats,
        suspect_reasons: ArrayLike = "",
        secondary: Floats | None = None,
        score_types: ArrayLike = "",
    ) -> None:
        pipeline_count = scores.shape[1]
        if secondary is None or np.isnan(secondary).all():
            secondary = np.full((1, pipeline_count), np.nan)
        self.scores, self.secondary = np.ascontiguousarray(scores), secondary
        self.suspect_reasons: Strings = np.full(pipeline_count, suspect_reasons, object)
        self.score_types: Strings = np.full(pipeline_count, score_types, object)
        self.is_valid: Bools = self.suspect_reasons == ""
        self.has_secondary: Bools = np.asarray(~np.isnan(secondary).all(axis=0))
        # A NaN would compare as smaller than anything, and so look significant.
        if not (np.isfinite(scores).all() and np.isfinite(secondary[:, self.has_secondary]).all()):
            raise ValueError("The score matrix holds values that are not finite.")

    @cached_property
    def is_primary(self) -> Bools:
        """The pipelines on the scale of the study's score: all but the distances beside a model."""
        is_distance: Bools = self.score_types == DISTANCE_SCORE
        return is_distance if is_distance.all() else ~is_distance

    @cached_property
    def valid_types(self) -> list[str]:
        return sorted({*self.score_types[self.is_valid]})

    def compute_p(
        self, test: Callable[[Floats, Bools], Any], subset: Bools | bool = True
    ) -> Floats:
        """Apply ``test(matrix, columns)`` to the valid pipelines in ``subset``; others get NaN."""
        p, columns = np.full(len(self.is_valid), np.nan), self.is_valid & subset
        for matrix, used in (self.scores, columns), (self.secondary, columns & self.has_secondary):
            if used.any():
                p[used] = np.fmax(p[used], test(matrix if used.all() else matrix[:, used], used))
        return p

    def compute_corrected_p(self, correction: Correction) -> Floats:
        if correction == "stepdown":
            return self.compute_p(lambda matrix, _: compute_stepdown_p(matrix))
        if correction == "minp":
            return self.compute_p(lambda matrix, _: compute_min_p(matrix))
        # A raw maximum has no meaning across scales, so those share alpha by Bonferroni's rule.
        p = np.full(len(self.is_valid), np.nan)
        for name in self.valid_types:
            within = self.compute_p(lambda m, _: compute_max_p(m), self.score_types == name)
            p = np.fmax(p, np.minimum(within * len(self.valid_types), 1))
        return p

    def compute_max_threshold(self, subset: Bools) -> float | None:
        """Compute the score that ``p_max`` requires of the pipelines in ``subset``, of one type."""
        if not (columns := self.is_valid & subset).any():
            return None
        maxima = self.scores[1:].max(axis=1, where=columns, initial=-np.inf)
        return critical_score(maxima, ALPHA / len(self.valid_types))


@dataclass(frozen=True)
class PermutationTest:
    """Arrays have one value for each pipeline. A p-value is NaN where there is no valid test."""

    scores: Floats
    null: Floats
    """Permutations × pipelines."""
    p_uncorrected: Floats
    p_corrected: Floats
    """By the method that ``correction`` names."""
    correction: Correction
    critical_score: float | None
    """The score that ``p_max`` requires; None if the permutations are too few."""
    matrix: ScoreMatrix = field(repr=False)
    weights: Floats | None = field(repr=False)

    @property
    def suspect_reasons(self) -> Strings:
        return self.matrix.suspect_reasons

    @property
    def suspect(self) -> Bools:
        return ~self.matrix.is_valid

    @cached_property
    def p_stepdown(self) -> Floats:
        return self._get_p("stepdown")

    @cached_property
    def p_max(self) -> Floats:
        return self._get_p("max")

    @cached_property
    def p_minp(self) -> Floats:
        return self._get_p("minp")

    @cached_property
    def p_weighted(self) -> Floats | None:
        if (weights := self.weights) is None:
            return None
        return self.matrix.compute_p(lambda matrix, used: compute_min_p(matrix, weights[used]))

    @cached_property
    def critical_scores(self) -> Floats:
        """The score that ``p_corrected`` requires of each pipeline, apart from a secondary test."""
        matrix, thresholds = self.matrix, np.full(len(self.scores), np.nan)
        if self.correction == "max":
            for name in matrix.valid_types:
                columns = matrix.is_valid & (matrix.score_types == name)
                thresholds[columns] = matrix.compute_max_threshold(columns)
        elif matrix.is_valid.any() and critical_score(self.null[:, 0]) is not None:
            is_stepdown = self.correction == "stepdown"
            compute = _compute_stepdown_thresholds if is_stepdown else _compute_min_p_thresholds
            thresholds[matrix.is_valid] = compute(matrix.scores[:, matrix.is_valid])
        return thresholds

    @property
    def best_score(self) -> float | None:
        best_index = self.get_best_index()
        return None if self.suspect[best_index] else float(self.scores[best_index])

    def get_best_index(self) -> int:
        """Return the pipeline with the highest primary score, a valid one if there is any."""
        matrix = self.matrix
        return int(np.lexsort((-self.scores, ~matrix.is_valid, ~matrix.is_primary))[0])

    def _get_p(self, correction: Correction) -> Floats:
        is_chosen = correction == self.correction
        return self.p_corrected if is_chosen else self.matrix.compute_corrected_p(correction)


def _compute_stepdown_thresholds(matrix: Floats) -> Floats:
    """At the step where the procedure stops."""
    statistics = studentize(matrix)
    remaining = (compute_stepdown_p(matrix) > ALPHA) | (statistics[0] == statistics[0].min())
    critical = critical_score(statistics[1:, remaining].max(axis=1))
    return np.asarray(matrix.mean(axis=0) + critical * matrix.std(axis=0))


def _compute_min_p_thresholds(matrix: Floats) -> Floats:
    """NaN where no score has a rank that is low enough."""
    ranks = compute_weighted_ranks(matrix)
    critical = critical_score(-ranks[1:].min(axis=1))
    assert critical is not None
    thresholds = matrix.max(axis=0, where=-ranks <= critical, initial=-np.inf)
    return np.where(critical == -1, np.nan, thresholds)


def correct_smallest_p(p: float, correction: Correction, score_types: Iterable[str]) -> float:
    """Return the smallest ``p_corrected``, given the smallest ``p`` that the permutations allow."""
    return min(p * max(len(set(score_types)), 1), 1.0) if correction == "max" else p


def check_correction(correction: Any) -> None:
    """Raise ``InputError`` unless ``correction`` names a supported method."""
    if not isinstance(correction, str) or correction not in get_args(Correction):
        expected = ", ".join(map(repr, get_args(Correction)))
        raise InputError(f"correction should be one of {expected}, not {correction!r}.")


def compute_permutation_test(
    matrix: ScoreMatrix, correction: Correction = "stepdown", weights: Floats | None = None
) -> PermutationTest:
    """Test every valid pipeline, and correct for having tried them all.

    Parameters
    ----------
    matrix : ScoreMatrix
    correction : {"stepdown", "max", "minp"}
        The method of ``p_corrected``.
    weights : ndarray of shape (n_pipelines,), optional
        Each pipeline's plausibility, for ``p_weighted``.
    """
    check_correction(correction)
    return PermutationTest(
        scores=matrix.scores[0],
        null=matrix.scores[1:],
        p_uncorrected=matrix.compute_p(lambda columns, _: compute_uncorrected_p(columns)),
        p_corrected=matrix.compute_corrected_p(correction),
        correction=correction,
        critical_score=matrix.compute_max_threshold(matrix.is_primary),
        matrix=matrix,
        weights=weights,
    )

"""The Mahalanobis distance between two classes of scans. It needs no folds, and predicts nothing.

Participants who have both classes are compared with themselves, and the others with one another.
A participant here is an independent unit, which may be a family.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from prepsig.arrays import Bools, Floats, Ints, Labels
from prepsig.options import option
from prepsig.stats.design import ScanDesign, as_columns
from prepsig.stats.distance import DistanceTest, Residuals, WeightedFit
from prepsig.stats.permutations import draw_signs

_CHUNK_VALUES = 500_000  # of scans × features × nuisance columns


@option(
    "model",
    methods="The classes were compared by the cross-validated Mahalanobis distance of the "
    "standardized features, divided by its standard error. The covariance had a ridge of twice "
    "its median eigenvalue, limited to 0.05 to 0.5 times the mean one.",
)
def mahalanobis(features: Sequence[Floats], design: ScanDesign, seed: int) -> tuple[Floats, Floats]:
    """Compute each pipeline's standardized distance, and its wild bootstrap.

    Parameters
    ----------
    features : sequence of ndarray of shape (n_scans, n_features)
        Values that are not finite are missing.
    design : ScanDesign
        Of two classes.
    seed : int
        Of the bootstrap's signs.

    Returns
    -------
    scores, bootstrap : ndarray of shape (n_pipelines, n_labellings)
        Both have the observed statistic first. ``bootstrap`` is NaN if no comparison is between
        participants.
    """
    labellings, participants = design.labellings, design.participants
    is_within = _has_both_classes(labellings, participants)
    comparisons = [
        _Comparison(design, np.flatnonzero(is_within == within), within)
        for within in np.unique(is_within).tolist()
    ]
    comparisons = [comparison for comparison in comparisons if comparison.weight]
    signs = draw_signs(len(labellings), participants.max() + 1, seed)
    total_weight = np.linalg.norm([comparison.weight for comparison in comparisons])
    scores, bootstrap = np.zeros((2, len(features), len(labellings)))
    for comparison in comparisons:
        for index, values in enumerate(features):
            permuted, resampled = comparison.compute_statistics(values, signs)
            scores[index] += permuted * comparison.weight / total_weight
            bootstrap[index] += resampled * comparison.weight / total_weight
    if all(comparison.is_within for comparison in comparisons):
        bootstrap[:] = np.nan
    return scores, bootstrap


def _has_both_classes(labellings: Labels, groups: Ints) -> Bools:
    """For each scan, whether its group has both in any labelling, so that all are treated alike."""
    _, first_scans, indices, _ = np.unique_all(groups)
    return np.isin(groups, groups[(labellings != labellings[:, first_scans[indices]]).any(axis=0)])


def _build_indicators(groups: Ints) -> csr_array:
    """Groups × members."""
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


class _Comparison:
    """The ``scans`` of participants who have both classes (``is_within``), or only one.

    A sample is a scan, centered in its participant; or a participant's mean, centered over all.
    """

    def __init__(self, design: ScanDesign, scans: Ints, is_within: bool) -> None:
        self._scans, self.is_within = scans, is_within
        self._participants, indices = np.unique_inverse(design.participants[scans])
        self._by_participant = _build_indicators(indices)
        strata = np.zeros(len(self._participants), int)
        if is_within:  # in a family, a person who has both classes is their own control
            members = design.members[scans]
            is_paired = _has_both_classes(design.labellings[:, scans], members)
            strata = np.where(is_paired, -1 - members, indices)
        _, first_samples, self._strata, counts = np.unique_all(strata)
        self._by_stratum, sample_count = _build_indicators(self._strata), len(strata)

        # The second scan of a centered pair is the negated first, so one row stands for both.
        is_pair = is_within & (counts[self._strata] == 2)
        self._rows = np.flatnonzero(~is_pair | np.isin(np.arange(sample_count), first_samples))
        self._row_scales = np.sqrt(1 + is_pair[self._rows, None])

        levels = np.hstack([design.covariates[scans], as_columns(design.blocks[scans])])
        axes, sizes, _ = np.linalg.svd(self._center(self._average(levels)), full_matrices=False)
        self._covariates = axes[:, sizes > 1e-10 * np.linalg.norm(levels)]
        self._nuisance = np.column_stack(
            [np.full(sample_count, sample_count**-0.5), self._covariates]
        )

        contrasts = self._compute_residuals(design.labellings.T).T
        self.weight = len(self._participants) * (1 + is_within) * bool(contrasts.any())
        """In a design with both kinds: a pair has twice the information of a single scan."""
        centering = self._center(np.eye(sample_count)) - self._covariates @ self._covariates.T
        projection = self._reduce(self._reduce(centering).T)
        row_participants = indices[self._rows] if is_within else self._rows
        self._test = DistanceTest(projection, np.ascontiguousarray(contrasts), row_participants)

    def compute_statistics(self, values: Floats, signs: Floats) -> tuple[Floats, Floats]:
        """Under each labelling, and each row of ``signs``; within participants, the first twice."""
        square_sums = sum(np.vecdot(part, part) for part in self._iterate_residuals(values))
        if not np.any(square_sums):  # no feature varies
            return np.zeros(len(signs)), np.zeros(len(signs))
        parts = self._iterate_residuals(values)
        if not self.is_within:
            fit = WeightedFit(
                self._nuisance, self._test.estimate_variances(np.asarray(square_sums))
            )
            parts = map(fit.scale_columns, parts)
        residuals = Residuals.from_columns(parts, len(self._rows))
        permuted = self._test.compute_statistics(residuals)
        if self.is_within or len(signs) == 1:
            return permuted, permuted
        resampled = self._test.bootstrap_statistics(
            residuals, self._nuisance, signs[1:, self._participants]
        )
        return permuted, np.append(permuted[0], resampled)

    def _iterate_residuals(self, values: Floats) -> Iterator[Floats]:
        """Of the features that vary, a few at a time."""
        step = max(1, _CHUNK_VALUES // self._nuisance.size)
        for start in range(0, values.shape[1], step):
            residuals = self._compute_residuals(values[:, start : start + step])
            yield residuals[:, residuals.any(axis=0)]

    def _reduce(self, samples: Floats) -> Floats:
        return np.asarray(samples[self._rows] * self._row_scales)

    def _average(self, values: Floats) -> Floats:
        """Samples × columns from scans × columns. A sample without a finite value is NaN."""
        is_known = np.isfinite(values)
        if self.is_within:
            return np.where(is_known, values, np.nan)
        counts = self._by_participant @ is_known
        return np.asarray(
            self._by_participant @ np.where(is_known, values, 0) / np.where(counts, counts, np.nan)
        )

    def _center(self, samples: Floats) -> Floats:
        """Subtract each stratum's mean from each column. NaN becomes 0."""
        is_known = ~np.isnan(samples)
        means = (
            self._by_stratum
            @ np.where(is_known, samples, 0)
            / (self._by_stratum @ is_known).clip(1)
        )
        return np.where(is_known, samples - means[self._strata], 0)

    def _compute_residuals(self, values: Floats) -> Floats:
        """Rows × columns of unit length or zero, each fitted to the samples that have it."""
        samples = self._average(values[self._scans].astype(float))
        centered, is_missing = self._center(samples), np.isnan(samples)
        residuals = centered - self._covariates @ (self._covariates.T @ centered)
        if self._covariates.size and (incomplete := is_missing.any(axis=0)).any():
            residuals[:, incomplete] = self._fit_incomplete(
                centered[:, incomplete], is_missing[:, incomplete]
            )
        norms = np.linalg.norm(residuals, axis=0)
        rounding = 1e-12 * np.linalg.norm(np.nan_to_num(samples), axis=0)
        return self._reduce(residuals / np.where(norms > rounding, norms, np.inf))

    def _fit_incomplete(self, centered: Floats, is_missing: Bools) -> Floats:
        """Residuals of a separate regression for each column, on its known samples."""
        masked = np.where(is_missing[..., None], np.nan, self._covariates[:, None])
        covariates = (
            self._center(masked.reshape(len(masked), -1)).reshape(masked.shape).swapaxes(0, 1)
        )
        eigenvalues, axes = np.linalg.eigh(covariates.mT @ covariates)
        basis = (
            covariates @ axes / np.sqrt(np.where(eigenvalues > 1e-10, eigenvalues, np.inf))[:, None]
        )
        return np.asarray(centered - (basis @ (basis.mT @ centered.T[..., None]))[..., 0].T)

"""Which features cannot be tested, because their missing values are associated with the target.

Imputation assumes that a missing value resembles the observed values of similar scans. If fits fail
in one class, and more so for high values, the classes' observed values differ although their true
values do not. No imputation or permutation corrects that, so such features are omitted.

The decision uses only the labels and the positions of the missing values, never a score. So it
does not bias the test of the other features.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prepsig.arrays import Bools, Floats, Labels
from prepsig.errors import InputError
from prepsig.stats.corrections import ALPHA, p_values
from prepsig.stats.design import ScanDesign, as_columns, permuted
from prepsig.stats.permutations import like_truth
from prepsig.stats.preparation import in_parts

SCREENING_ALPHA = 0.005
"""For each of two tests, so random missingness causes an omission in at most 1% of pipelines."""
_PERMUTATIONS = 999


@dataclass(frozen=True)
class Screening:
    """A pipeline's ``values`` (scans × features), NaN in the ``omitted`` features.

    ``missing_fraction`` is of the values before that omission.
    ``suspect_reason`` is empty unless no feature can be tested. Then nothing is omitted.
    """

    values: Floats
    missing_fraction: float
    omitted: Bools
    suspect_reason: str = ""


@dataclass(frozen=True)
class MissingnessTest:
    """Permutation tests of missing values against the target, given the covariates and blocks.

    They draw their own permutations, so the result does not depend on the study's count of them.
    """

    design: ScanDesign
    seed: int

    @cached_property
    def _labellings(self) -> Labels:
        design = self.design
        try:
            return permuted(design.truth(), _PERMUTATIONS, self.seed, design.sessions).labellings
        except InputError:  # only the caller's array of permutations applies
            return design.labellings

    @cached_property
    def _alpha(self) -> float:
        """A small design cannot reach ``SCREENING_ALPHA``, so its smallest p-value counts too."""
        return float(np.clip(like_truth(self._labellings).mean(), SCREENING_ALPHA, ALPHA))

    @cached_property
    def _targets(self) -> Floats:
        """Labellings × target columns × scans, centered on each scan's mean over the labellings."""
        targets = as_columns(self._labellings).mT
        return np.ascontiguousarray(targets - targets.mean(axis=0))

    def _compute_statistics(self, columns: Floats) -> Floats:
        """Return labellings × columns: squared covariances with the target, over their mean."""
        targets, columns = self._targets, columns - columns.mean(axis=0)
        products = targets.reshape(-1, len(columns)) @ columns
        squares = np.square(products).reshape(*targets.shape[:2], -1).sum(axis=1)
        means = squares.mean(axis=0)
        return np.asarray(squares / np.where(means > 1e-20 * targets.var(), means, np.inf))

    def compute_count_p(self, missing: Bools) -> float:
        """Test each scan's count of ``missing`` (scans × features) values."""
        statistics = self._compute_statistics(missing.sum(axis=1, keepdims=True).astype(float))
        return float(p_values(statistics[0], statistics[1:])[0])

    def compute_feature_p(self, missing: Bools) -> tuple[Floats, float]:
        """Return each feature's p-value, and the smallest one after correction by the maximum."""
        incomplete = np.flatnonzero(missing.any(axis=0))
        p_uncorrected, maxima = np.ones(missing.shape[1]), np.zeros(len(self._targets))
        for part in in_parts(len(incomplete)):
            statistics = self._compute_statistics(missing[:, incomplete[part]].astype(float))
            p_uncorrected[incomplete[part]] = p_values(statistics[0], statistics[1:])
            maxima = np.maximum(maxima, statistics.max(axis=1))
        return p_uncorrected, float(p_values(maxima[:1], maxima[1:, None])[0])

    def screen_features(self, values: Floats) -> Screening:
        """Omit the features whose missing values are associated with the target.

        Parameters
        ----------
        values : ndarray of shape (n_scans, n_features)
            One pipeline's features. A value that is not finite is missing.
        """
        missing = ~np.isfinite(values)
        unchanged = Screening(values, float(missing.mean()), np.zeros(values.shape[1], bool))
        if not missing.any():
            return unchanged
        if missing.all():
            return replace(unchanged, suspect_reason="every value is missing")
        p_features, p_maximum = self.compute_feature_p(missing)
        if min(p_maximum, self.compute_count_p(missing)) > self._alpha:
            return unchanged
        omitted = p_features <= ALPHA
        # If the association is widespread, the features that pass do so only by chance.
        if omitted.mean() > 0.5 or self.compute_count_p(missing[:, ~omitted]) <= ALPHA:
            omitted = np.asarray(missing.any(axis=0))
        if missing[:, ~omitted].all():
            return replace(unchanged, suspect_reason=_describe_missingness(missing))
        return replace(unchanged, values=np.where(omitted, np.nan, values), omitted=omitted)


def _describe_missingness(missing: Bools) -> str:
    if (missing == missing[:, :1]).all():
        return "whole scans are missing at a rate that depends on the target"
    return "values are missing at a rate that depends on the target, and no feature is complete"

"""Feature-level p-values, corrected over features and pipelines together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.stats.corrections import p_against
from prepsig.stats.inference import ScoreMatrix


@dataclass(frozen=True)
class FeatureTests:
    """Each list has an array of shape (n_features,) per pipeline.

    ``p_corrected`` is NaN for a ``suspect`` pipeline, which has no valid test. All three are NaN
    for a feature that too few participants have.
    """

    t: list[Floats]
    z: list[Floats]
    p_corrected: list[Floats]
    suspect: Bools
    bootstrap_draws: int = 0


def correct_feature_tests(statistics: Sequence[Floats], matrix: ScoreMatrix) -> FeatureTests:
    """Compare every feature with the maximum over all features of all valid pipelines.

    The correction is single-step. A step-down over pipelines would drop a pipeline from the maximum
    for one feature's effect, and with it the pipeline's other features, which are still tested.

    Parameters
    ----------
    statistics : sequence of ndarray of shape (3, n_features)
        Per pipeline: t, |z| and the statistic of the wild bootstrap.
    matrix : ScoreMatrix
        Each pipeline's largest |z| by labelling and, as ``secondary``, by bootstrap draw.
    """
    permutation_maxima, bootstrap_maxima = (
        draws[1:].max(axis=1, where=matrix.is_valid, initial=0)
        for draws in (matrix.scores, matrix.secondary)
    )
    p_values = []
    for index, (_, z, bootstrap_z) in enumerate(statistics):
        p = p_against(z, permutation_maxima)
        if matrix.has_secondary[index]:
            p = np.maximum(p, p_against(bootstrap_z, bootstrap_maxima))
        p_values.append(np.where(matrix.is_valid[index] & ~np.isnan(z), p, np.nan))
    t_values, z_values = ([rows[index] for rows in statistics] for index in (0, 1))
    return FeatureTests(t_values, z_values, p_values, ~matrix.is_valid, len(bootstrap_maxima))

"""Whether properties of the samples, such as scan duration, are associated with the target."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from prepsig.arrays import Bools, Floats, Ints, Labels
from prepsig.errors import InputError
from prepsig.stats.corrections import ALPHA, compute_max_p
from prepsig.stats.design import ScanDesign, as_columns, permuted

_PERMUTATIONS = 999


def _center(values: Floats, strata: Ints) -> Floats:
    """Subtract each stratum's mean from one column. A missing value becomes 0."""
    known = np.isfinite(values)
    means = np.bincount(strata, np.where(known, values, 0)) / np.bincount(strata, known).clip(1)
    deviations = np.where(known, values - means[strata], 0)
    return np.where(np.abs(deviations) > 1e-9 * np.abs(values[known]).max(), deviations, 0)


def _compute_separation_p(values: Floats, labels: Labels, strata: Ints) -> float:
    """The F-test's p-value if some threshold divides the classes without error; otherwise 1."""
    known = np.isfinite(values)
    values, labels, strata = values[known], labels[known], strata[known]
    deviations = _center(np.log(values) if values.min() > 0 else values, strata)
    classes = sorted((deviations[labels == label] for label in np.unique(labels)), key=np.min)
    upper_bounds = np.maximum.accumulate([members.max() for members in classes])
    if not any(
        bound < members.min() for bound, members in zip(upper_bounds, classes[1:], strict=False)
    ):
        return 1.0
    within = sum(len(members) * members.var() for members in classes)
    between, model_count = deviations @ deviations - within, len(classes) - 1
    if within < 1e-12 * between:
        return 0.0
    residual_count = len(values) - len(set(strata)) - model_count
    return float(
        fdtrc(
            model_count, residual_count, between / model_count / (within / max(residual_count, 1))
        )
    )


def find_associations(properties: Floats, design: ScanDesign, seed: int) -> tuple[Floats, Bools]:
    """Test each property against the target, by ranks under the design's permutations.

    A small study has too few permutations for a significant result. So a property also counts if
    it separates the classes completely and its Bonferroni-corrected F-test is significant.

    Parameters
    ----------
    properties : ndarray of shape (n_samples, n_properties)
        NaN where unknown. Each column has at least one value.
    design : ScanDesign
        Its participants and blocks restrict the permutations. Its covariates are not used.
    seed : int

    Returns
    -------
    p_corrected : ndarray of shape (n_properties,)
        Corrected over the properties by the maximum statistic.
    is_associated : ndarray of shape (n_properties,)
    """
    from scipy.stats import rankdata  # slow to import

    design = replace(design.truth(), covariates=design.covariates[:, :0])
    with suppress(InputError):  # the blocks determine the target: every p-value is 1
        design = permuted(design, _PERMUTATIONS, seed)
    strata = np.where(design.within, design.blocks.max() + 1 + design.participants, design.blocks)
    ranks = np.column_stack(
        [_center(rankdata(column, nan_policy="omit"), strata) for column in properties.T]
    )
    targets = as_columns(
        design.labellings if design.classes else rankdata(design.labellings, axis=1)
    )
    scale = np.maximum(targets[0].sum(axis=0), 1)[:, None]
    statistics = (np.square(targets.mT @ ranks) / scale).sum(axis=1)
    statistics /= np.maximum(statistics.mean(axis=0), 1e-12)
    p_corrected = compute_max_p(statistics)
    is_associated, varying = p_corrected <= ALPHA, np.flatnonzero(ranks.any(axis=0))
    for index in varying if design.classes else ():
        p_separation = _compute_separation_p(properties[:, index], design.labellings[0], strata)
        is_associated[index] |= p_separation * len(varying) <= ALPHA
    return p_corrected, is_associated

"""Detection of measurements that are copies of each other, or that share their noise."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from prepsig.arrays import Floats, Ints

_MIN_DISTINCT_VALUES = 20
"""Fewer values can coincide by chance."""
_COPY_TOLERANCE = 3e-4
"""Relative distance. It covers rounding to four digits, and is far below any scanner's noise."""
_MIN_NOISE = 1e-7
"""Relative. A measurement with less is a noise-free simulation."""
_FALSE_COPY_RATE = 1e-3
"""The accepted chance that independent features, as rounded, make two scans identical."""
_MAX_COMPARED_FEATURES = 1000
_PROJECTION_SIZE = 8
_MIN_COMPARED_VALUES = 500


def find_copies(measurements: Mapping[str, Floats]) -> list[tuple[str, str]]:
    """Find measurements that are equal up to a scale factor and rounding.

    Parameters
    ----------
    measurements : mapping of str to ndarray
        Values by name. Only arrays of one shape are compared. Non-finite values count as 0.
        The rows of a matrix are repeated measures, such as volumes or regions, and a copy of it
        differs by less than their noise.

    Returns
    -------
    list of (str, str)
        The name of the first occurrence and of the copy, for each copy.
    """
    by_shape: dict[tuple[int, ...], dict[str, Floats]] = defaultdict(dict)
    for name, values in measurements.items():
        vector = np.nan_to_num(np.ravel(values).astype(float), posinf=0, neginf=0)
        if len(np.unique(vector)) >= _MIN_DISTINCT_VALUES:
            by_shape[np.shape(values)][name] = vector / np.linalg.norm(vector)
    copies = []
    for shape, vectors in by_shape.items():
        names, matrix = list(vectors), np.array(list(vectors.values()))
        # An orthonormal projection never increases a distance, so it loses no pair.
        directions = np.random.default_rng(0).normal(size=(matrix.shape[1], _PROJECTION_SIZE))
        points = matrix @ np.linalg.qr(directions)[0]
        tree, is_copy = KDTree(points), np.zeros(len(names), bool)
        for index in (index for index in range(len(names)) if not is_copy[index]):
            candidates = np.sort(tree.query_ball_point(points[index], _COPY_TOLERANCE))
            candidates = candidates[(candidates > index) & ~is_copy[candidates]]
            noise = _estimate_noise(matrix[index].reshape(shape)) if candidates.size else 0
            if noise < _MIN_NOISE:
                continue
            distances = np.linalg.norm(matrix[candidates] - matrix[index], axis=1)
            for other in candidates[distances <= min(_COPY_TOLERANCE, noise)]:
                copies.append((names[index], names[other]))
                is_copy[other] = True
    return copies


def _estimate_noise(values: Floats) -> float:
    """The median singular value. Two independent draws of the noise are over twice as far apart."""
    values = np.atleast_2d(values)
    values = values[values.any(axis=1)][:, values.any(axis=0)]
    return float(np.quantile(np.linalg.svdvals(values), 0.5, method="lower"))


def compute_noise_similarity(first: Floats, second: Floats) -> float:
    """Measure how much volume-to-volume noise two time series share, at their best time lag.

    Parameters
    ----------
    first, second : ndarray of shape (n_volumes, n_voxels)
        The same voxels of two runs. Runs whose voxel counts differ share nothing.

    Returns
    -------
    float
        The correlation between the signs of successive differences: near 0 for independent
        acquisitions, and 1 for a copy. It is 0 if too few values vary.
    """
    if first.shape[1] != second.shape[1] or min(len(first), len(second)) < 2:
        return 0.0
    first, second = _compute_difference_signs(first), _compute_difference_signs(second)
    products, counts = first @ second.T, np.abs(first) @ np.abs(second).T
    max_lag = min(products.shape) // 2
    lags = (
        lag for lag in range(-max_lag, max_lag + 1) if counts.trace(lag) >= _MIN_COMPARED_VALUES
    )
    return max((float(products.trace(lag) / counts.trace(lag)) for lag in lags), default=0.0)


def _compute_difference_signs(series: Floats) -> Floats:
    """The global signal is removed first, as it can repeat from run to run."""
    series = np.nan_to_num(series.astype(float), posinf=0, neginf=0)
    differences, mean_image = np.diff(series, axis=0), series.mean(axis=0)
    is_varying = differences.any(axis=0)
    if not is_varying.any():
        return differences
    basis = np.column_stack([mean_image, np.ones_like(mean_image)]) * is_varying[:, None]
    return np.sign(differences - differences @ np.linalg.pinv(basis).T @ basis.T)


def find_identical_rows(values: Floats, groups: Ints, test_count: int) -> tuple[int, int] | None:
    """Find two scans whose features are equal, with more digits than chance explains.

    Parameters
    ----------
    values : ndarray of shape (n_scans, n_features)
        A row with a single distinct value is not compared. It marks a failure, or is one feature,
        which can tie at a bound or on a lattice.
    groups : ndarray of shape (n_scans,)
        Scans of one group may be equal.
    test_count : int
        The number of matrices that the caller checks, which share ``_FALSE_COPY_RATE``.

    Returns
    -------
    (int, int) or None
        The row indices of the first such pair.
    """
    first_rows: dict[int, int] = {}
    matches = [first_rows.setdefault(hash(row.tobytes()), i) for i, row in enumerate(values)]
    candidates = np.flatnonzero(groups[matches] != groups)
    if not candidates.size:
        return None
    columns = slice(None, None, 1 + values.shape[1] // _MAX_COMPARED_FEATURES)
    distinct = values[list(first_rows.values()), columns].astype(float)
    # A repeated feature is no further evidence.
    kept = np.unique(np.nan_to_num(distinct), axis=1, return_index=True)[1]
    distinct = np.ma.masked_invalid(np.where(np.isinf(distinct), np.nan, distinct)[:, kept])
    tie_rates = _estimate_tie_rates(distinct)
    max_probability = _FALSE_COPY_RATE / test_count / (len(values) ** 2 / 2)
    for index in candidates.tolist():
        row = values[index, columns][kept]
        is_finite = np.isfinite(row)
        frequencies = ((distinct.data == row).sum(axis=0) - 1) / len(distinct)
        probability = np.prod(np.maximum(tie_rates, frequencies), where=is_finite)
        is_constant = len(np.unique(row[is_finite])) < 2
        if probability < max_probability and not is_constant:
            return matches[index], index
    return None


def _estimate_tie_rates(values: np.ma.MaskedArray) -> Floats:
    """Return each column's chance that two rows are equal, from its resolution and spread."""
    resolution = np.full(values.shape[1], 1e-9)
    for decimals in range(8, -1, -1):
        is_rounded = np.ma.abs(values - values.round(decimals)) <= 1e-7 * np.ma.abs(values)
        resolution[is_rounded.all(axis=0).filled(True)] = 10.0**-decimals
    spread = np.ma.median(np.ma.abs(values - np.ma.median(values, axis=0)), axis=0)
    rates = np.ma.minimum(resolution / (4 * spread), 1).filled(1)
    # Values on another lattice, such as proportions of a count, show as ties between rows.
    gaps = np.ma.diff(np.ma.sort(values, axis=0), axis=0)
    tie_counts = (gaps == 0).filled(False).sum(axis=0)
    return np.asarray(np.maximum(rates, 2 * tie_counts / len(values) ** 2))

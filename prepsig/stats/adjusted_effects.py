"""Each feature's effect of the target, adjusted for covariates and blocks by least squares."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from prepsig.arrays import Floats, Ints
from prepsig.stats.design import ScanDesign, as_columns
from prepsig.stats.effects import EFFECTS, class_effects

_TOLERANCE = 1e-9


def _sum_by_group(values: Floats, groups: Ints) -> Floats:
    """Sum the rows of each group; ``groups`` counts from 0."""
    return np.asarray(csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ values)


def _average_by_group(values: Floats, groups: Ints) -> Floats:
    return _sum_by_group(values, groups) / np.bincount(groups)[:, None]


def _compute_basis(columns: Floats) -> Floats:
    axes, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(axes[:, sizes > _TOLERANCE * np.sqrt(len(columns))])


def _compute_margin(weights: Floats, basis: Floats, residuals: Floats, clusters: Ints) -> Floats:
    """Half of the 95% interval of ``weights @ values``, by Bell and McCaffrey's CR2 estimator.

    With one row in each cluster, that is HC2. The degrees of freedom are Satterthwaite's.
    """
    sizes, order = np.bincount(clusters), np.argsort(clusters, kind="stable")
    inflated = np.empty((len(weights), 1))
    for size in np.unique(sizes):
        rows = order[sizes[clusters[order]] == size].reshape(-1, size)
        variances, axes = np.linalg.eigh(np.eye(size) - basis[rows] @ basis[rows].mT)
        rotated, is_exact = axes.mT @ weights[rows][..., None], variances < _TOLERANCE
        # The estimate rests on a row that the model fits exactly, whose variance is unknown.
        if (np.abs(rotated[is_exact]) > 1e-6 * np.abs(weights).max()).any():
            return np.full(residuals.shape[1], np.nan)
        inflated[rows] = axes @ (
            rotated / np.sqrt(np.where(is_exact, np.inf, variances))[..., None]
        )
    squares = np.bincount(clusters, np.square(inflated[:, 0]))
    projected = _sum_by_group(inflated * basis, clusters)
    explained = np.square(projected).sum(axis=1)
    degrees_of_freedom = np.square((squares - explained).sum()) / (
        squares @ (squares - 2 * explained) + np.square(projected.T @ projected).sum()
    )
    standard_error = np.linalg.norm(_sum_by_group(inflated * residuals, clusters), axis=0)
    return np.asarray(stdtrit(degrees_of_freedom, 0.975) * standard_error)


def _fit_effect(
    values: Floats, target: Floats, nuisance: Floats, clusters: Ints, is_continuous: bool = False
) -> tuple[Floats, Floats]:
    """Return ``EFFECTS`` × features of the coefficient of ``target``, and the residuals."""
    effects = np.full((len(EFFECTS), values.shape[1]), np.nan)
    basis = _compute_basis(nuisance)
    partial_target = target - basis @ (basis.T @ target)
    if (norm := np.linalg.norm(partial_target)) <= _TOLERANCE * np.linalg.norm(target):
        return effects, values * np.nan
    weights, basis = partial_target / norm**2, np.column_stack([basis, partial_target / norm])
    mean, residuals = weights @ values, values - basis @ (basis.T @ values)
    effects[0] = mean
    if degrees_of_freedom := len(values) - basis.shape[1]:
        scatter = np.square(residuals).sum(axis=0)
        if is_continuous:
            effects[2] = mean * norm / np.sqrt(np.square(mean * norm) + scatter)
        else:
            effects[2] = mean / np.sqrt(scatter / degrees_of_freedom)
        margin = _compute_margin(weights, basis, residuals, clusters)
        effects[3:] = mean - margin, mean + margin
    return effects, residuals


def _fit_slope(
    table: Floats, split: int, target: Floats, participants: Ints, units: Ints, within: bool
) -> Floats:
    """``table`` is scans × (``split`` features, then nuisance). ``units`` is by participant."""
    table = np.column_stack([table, target])
    means = _average_by_group(table, participants)
    rows = table - means[participants] if within else means
    clusters = units[participants] if within else units
    return _fit_effect(rows[:, :split], rows[:, -1], rows[:, split:-1], clusters, True)[0]


def _fit_class(
    table: Floats,
    split: int,
    labels: Ints,
    participants: Ints,
    units: Ints,
    within: bool,
    index: int,
) -> Floats:
    """Class ``index`` minus class 0, from each participant's mean in each class."""
    class_count = max(labels.max(), index) + 1
    cells, cell_of_scan = np.unique_inverse(participants * class_count + labels)
    means, (owners, classes) = _average_by_group(table, cell_of_scan), np.divmod(cells, class_count)
    first, second = classes == 0, classes == index
    if within:
        complete = np.isin(owners, np.intersect1d(owners[first], owners[second]))
        rows = means[second & complete] - means[first & complete]
        target, nuisance, owners = np.ones(len(rows)), rows[:, split:], owners[first & complete]
    else:
        others = as_columns(classes)[:, 1:] * ~second[:, None]
        rows, target, nuisance = means, second.astype(float), np.hstack([means[:, split:], others])
    if not (len(rows) and first.any() and second.any()):
        return np.full((len(EFFECTS), split), np.nan)
    clusters = np.unique_inverse(units[owners])[1]
    effects, residuals = _fit_effect(rows[:, :split], target, nuisance, clusters)
    if within:
        effects[1] = effects[0] + np.median(residuals, axis=0)
    else:
        shift = np.median(residuals[second], axis=0) - np.median(residuals[first], axis=0)
        effects[1] = effects[0] + shift
    return effects


def compute_effects(values: Floats, design: ScanDesign) -> Floats:
    """Compute the target's effect on each feature, given the covariates and blocks.

    Participants are the units, and a feature is fitted on the scans that have it. A paired design
    is fitted within participants, where a covariate that is constant has no influence. The
    intervals allow for any dependence within a cluster, such as a family.

    Parameters
    ----------
    values : ndarray of shape (n_scans, n_features)
        Values that are not finite are missing.
    design : ScanDesign

    Returns
    -------
    ndarray of shape (n_contrasts, len(EFFECTS), n_features)
        Each class minus the first, in the features' unit; or the slope per unit of a continuous
        target, which has no median and is standardized as a partial correlation. NaN where the
        effect is not estimable.
    """
    labels, indices = design.labellings[0], range(1, design.classes)
    has_clusters = design.unit_noun != "participant"
    if design.classes and not (design.covariates.size or design.blocks.any() or has_clusters):
        pairs = (np.isin(labels, (0, index)) for index in indices)
        return np.array(
            [class_effects(values[two], labels[two] > 0, design.participants[two]) for two in pairs]
        )
    # The blocks' indicators sum to the intercept.
    nuisance = np.hstack([design.covariates, as_columns(design.blocks)])
    within = bool(design.within_members.any())
    groups = design.members
    if not (design.classes and within):
        within = design.is_paired
    # Discordant relatives are compared within their cluster, as a participant's scans are.
    if within and not design.within_members.any():
        groups = design.participants
    effects = np.full((max(len(indices), 1), len(EFFECTS), values.shape[1]), np.nan)
    known, by_pattern = np.isfinite(values), dict[bytes, list[int]]()
    for feature in np.flatnonzero(known.any(axis=0)):
        by_pattern.setdefault(known[:, feature].tobytes(), []).append(int(feature))
    for features in by_pattern.values():
        scans = known[:, features[0]]
        measured = values[np.ix_(scans, np.array(features))].astype(float)
        # The offset makes a constant feature exactly 0, and not rounding error with an effect size.
        table = np.hstack([measured - measured[0], nuisance[scans]])
        _, first_scans, participants, _ = np.unique_all(groups[scans])
        grouping = participants, np.unique_inverse(design.participants[scans][first_scans])[1]
        with np.errstate(invalid="ignore", divide="ignore"):
            effects[..., features] = [
                _fit_class(table, len(features), labels[scans].astype(int), *grouping, within, i)
                for i in indices
            ] or _fit_slope(table, len(features), labels[scans], *grouping, within)
    return effects

"""A test of each feature on its own. The score is the largest statistic among them.

The standard errors assume neither equal variances nor independent scans of one participant.
Permutations do not keep such structure, and a t that relied on its absence would be too large.
Even so, permutations reject too often where a small group varies more than a large one, and a wild
bootstrap does where the noise is skewed. A test between participants has to pass both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, triu

from prepsig.arrays import Floats, Ints
from prepsig.options import option
from prepsig.stats.design import ScanDesign, as_columns
from prepsig.stats.permutations import draw_signs
from prepsig.stats.preparation import in_parts

_MIN_BOOTSTRAP_DRAWS = 999
"""With fewer, the Monte Carlo error of a second p-value costs small samples over 0.05 in power."""
_MIN_PARTICIPANTS = 6
"""Fewer pairs cannot reach p ≤ 0.05, but their |z| would raise the threshold of all features.

A feature with over half of the study's participants is tested even so.
"""
_CHUNK_VALUES = 2**16  # labellings × features that stay in the processor's cache
Statistic = Callable[[slice, Floats], tuple[Floats, Floats]]
"""From some of the labellings and some features, t and its degrees of freedom."""
Residual = Callable[[Floats], Floats]


@dataclass(frozen=True)
class TTests:
    """The t-tests of J pipelines.

    Attributes
    ----------
    statistics : list of ndarray of shape (3, n_features)
        Each feature's t, its |z|, and its statistic in the wild bootstrap.
    permutation_maxima : ndarray of shape (J, 1 + Z)
        The largest |z| under each labelling.
    bootstrap_maxima : ndarray of shape (J, 1 + B)
        The largest bootstrap statistic: observed, then in each draw. NaN for a paired design.
    """

    statistics: list[Floats]
    permutation_maxima: Floats
    bootstrap_maxima: Floats


@option(
    "model",
    methods="Each feature was given a t-test that does not assume equal variances, and a "
    "pipeline's score was the largest of their equivalent |z|.",
    many_classes=True,
    continuous=True,
)
def ttest(features: Sequence[Floats], design: ScanDesign, seed: int) -> TTests:
    """Test every feature under each labelling and, between participants, each bootstrap draw.

    Each of many classes is set against the rest, and a feature has the test that stands out most.
    A feature is tested on the scans that have it, and has NaN statistics if they are too few.

    Parameters
    ----------
    features : sequence of ndarray of shape (n_scans, n_features)
        One array per pipeline.
    design : ScanDesign
        Without permutations, there are no bootstrap draws either.
    seed : int
        Seeds the signs of the bootstrap.
    """
    columns = as_columns(design.labellings)
    labelling_count, scan_count, contrast_count = columns.shape
    targets = columns.transpose(1, 0, 2).reshape(scan_count, -1)
    values = np.hstack(features) if len(features) > 1 else features[0]
    widths = [array.shape[1] for array in features]
    pipeline_indices = np.repeat(np.arange(len(features)), widths)
    row_count = max(labelling_count, 1 + _MIN_BOOTSTRAP_DRAWS) if labelling_count > 1 else 1
    signs = draw_signs(row_count, design.participants.max() + 1, seed)
    observed = np.full((3, values.shape[1]), np.nan)
    is_paired = design.is_paired
    total_count = _count_participants(design.participants, is_paired)
    min_count = np.clip(total_count // 2 + 1, 2, _MIN_PARTICIPANTS)
    maxima = np.zeros((len(features), targets.shape[1]))
    bootstrap_maxima = np.full((len(features), row_count), np.nan if is_paired else 0.0)
    for scans, indices in _group_by_missing_scans(values):
        if _count_participants(design.participants[scans], is_paired) < min_count:
            continue
        residual, statistic, bootstrap = _model(design, scans, targets[scans])
        participant_signs = signs[1:, np.unique(design.participants[scans])]
        for part in in_parts(len(indices)):
            selected = indices[part]
            residuals = _unit(residual, values[:, selected][scans].astype(float))
            pipelines, starts = np.unique(pipeline_indices[selected], return_index=True)
            for rows in _split_rows(targets.shape[1], len(selected)):
                t, degrees_of_freedom = statistic(rows, residuals)
                z = _convert_to_z(t, degrees_of_freedom)
                largest = np.maximum.reduceat(z, starts, axis=1).T
                maxima[pipelines, rows] = np.maximum(maxima[pipelines, rows], largest)
                if rows.start == 0:
                    observed_t = t[:contrast_count]
                    best = z[:contrast_count].argmax(axis=0), np.arange(len(selected))
                    observed[0, selected] = t[best] if contrast_count == 1 else abs(t[best])
                    observed[1, selected] = z[best]
            if bootstrap is None:
                continue
            for contrast, t in enumerate(observed_t):
                draws = bootstrap.draw_maxima(contrast, residuals, participant_signs, starts)
                z = _convert_to_z(t, bootstrap.degrees_of_freedom[contrast])
                largest = np.vstack([np.maximum.reduceat(z, starts), draws]).T
                observed[2, selected] = np.fmax(observed[2, selected], z)
                bootstrap_maxima[pipelines] = np.maximum(bootstrap_maxima[pipelines], largest)
    return TTests(
        np.split(observed, np.cumsum(widths)[:-1], axis=1),
        maxima.reshape(len(features), labelling_count, contrast_count).max(axis=2),
        bootstrap_maxima,
    )


def _group_by_missing_scans(values: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Yield scan indices, and the indices of the features that are finite in exactly those."""
    is_finite = np.isfinite(values)
    indices_by_pattern: dict[bytes, list[int]] = {}
    for index, pattern in enumerate(np.packbits(is_finite, axis=0).T):
        indices_by_pattern.setdefault(pattern.tobytes(), []).append(index)
    for indices in indices_by_pattern.values():
        yield np.flatnonzero(is_finite[:, indices[0]]), np.array(indices)


def _count_participants(participants: Ints, is_paired: bool) -> int:
    """Count those with one of these scans or, if ``is_paired``, with two."""
    return int((np.bincount(participants) > is_paired).sum())


def _split_rows(row_count: int, column_count: int) -> Iterator[slice]:
    """The first slice holds all contrasts of the observed labels, which are fewer than 64."""
    step = max(_CHUNK_VALUES // column_count, 64)
    return (slice(start, start + step) for start in range(0, row_count, step))


def _convert_to_z(t: Floats, degrees_of_freedom: Floats) -> Floats:
    """Wallace's approximation puts |t| of any degrees of freedom on one scale."""
    return np.sqrt((degrees_of_freedom - 0.5) * np.log1p(np.square(t) / degrees_of_freedom))


@dataclass(frozen=True)
class _WildBootstrap:
    """Sign flips of the participants' residuals under the null, which keep each one's variance.

    ``nuisance`` is orthonormal, participants × columns. ``labels`` and their HC2 ``weights`` are
    contrasts × participants. The ``degrees_of_freedom`` of each contrast depend on the design
    alone: estimated in each draw, they halve the power for a very small group.
    """

    nuisance: Floats
    labels: Floats
    weights: Floats
    degrees_of_freedom: Floats

    def draw_maxima(self, contrast: int, residuals: Floats, signs: Floats, starts: Ints) -> Floats:
        """Return draws × pipelines: the largest |z| of the features from each of ``starts``."""
        residual_variance = 1 - np.square(self.nuisance).sum(axis=1, keepdims=True)
        scaled = residuals / np.sqrt(np.where(residual_variance > 1e-9, residual_variance, np.inf))
        basis = np.column_stack([self.labels[contrast], self.nuisance])
        # With Q the basis and W the weights, the HC2 variance of a draw y is
        # yᵀWy − (Qᵀy)ᵀ(2WQ − QQᵀWQ)ᵀy, whose first term does not depend on the signs.
        weighted = self.weights[contrast, :, None] * basis
        factors = np.hstack([basis, 2 * weighted - basis @ (basis.T @ weighted)])
        total = self.weights[contrast] @ np.square(scaled)
        largest = np.empty((len(signs), len(starts)))
        for rows in _split_rows(len(signs), sum(scaled.shape)):
            signed = factors.T[:, None] * signs[rows]
            products = (signed.reshape(-1, len(scaled)) @ scaled).reshape(*signed.shape[:2], -1)
            coefficients, corrections = np.split(products, 2)
            variance = total - np.einsum("kbf,kbf->bf", coefficients, corrections)
            t_squared = np.square(coefficients[0]) / np.maximum(variance, 2e-14, out=variance)
            largest[rows] = np.sqrt(np.maximum.reduceat(t_squared, starts, axis=1))
        return _convert_to_z(largest, self.degrees_of_freedom[contrast])


def _unit(residual: Residual, columns: Floats) -> Floats:
    """What is left of each column, at unit length; zero if that is only rounding error."""
    left = residual(columns - columns[:1])
    size = np.linalg.norm(left, axis=0)
    return np.asarray(left / np.where(size > 1e-10 * np.ptp(columns, axis=0), size, np.inf))


def _model(
    design: ScanDesign, scans: Ints, targets: Floats
) -> tuple[Residual, Statistic, _WildBootstrap | None]:
    """What removes the nuisance from these scans, the t of what it leaves, and its bootstrap."""
    _, participants, counts = np.unique(
        design.participants[scans], return_inverse=True, return_counts=True
    )
    paired, order = design.is_paired, np.argsort(participants, kind="stable")
    starts = np.append(0, np.cumsum(counts))
    own = csr_array((np.ones(len(scans)), order, starts), shape=(len(counts), len(scans)))

    def rows(values: Floats) -> Floats:
        """Each participant's mean or, if paired, each scan less that."""
        means = own @ values / counts[:, None]
        return np.asarray(values - means[participants] if paired else means)

    levels = np.hstack([design.covariates[scans], as_columns(design.blocks[scans])])
    axes, sizes, _ = np.linalg.svd(rows(levels), full_matrices=False)
    nuisance = axes[:, sizes > 1e-10 * np.linalg.norm(levels)]

    def residual(values: Floats) -> Floats:
        left = rows(values)
        return np.asarray(left - nuisance @ (nuisance.T @ left))

    labels = _unit(residual, targets).T
    if paired:
        return residual, _within(labels, participants, own, targets), None
    return residual, *_between(labels, nuisance, len(labels) // len(design.labellings))


def _between(
    labels: Floats, nuisance: Floats, contrast_count: int
) -> tuple[Statistic, _WildBootstrap]:
    """The slope over its HC2 standard error. For two groups, that is Welch's test.

    The degrees of freedom are Satterthwaite's, for the samples on either side of the mean label.
    """
    spare = 1 - np.square(nuisance).sum(axis=1) - np.square(labels)
    # A class of one participant has no variance to estimate.
    labels = labels * ~((spare < 1e-9) & (np.abs(labels) > 1e-6)).any(axis=1, keepdims=True)
    weights = np.square(labels) / np.maximum(spare, 1e-9) * np.array([labels > 0, labels < 0])
    sizes = np.square(weights.sum(axis=2)) / np.maximum(np.square(weights).sum(axis=2), 1e-300)
    own_freedom, cross = np.maximum(sizes - 1, 1)[..., None], weights * labels
    fourth = np.vecdot(cross, labels)[..., None]

    def statistic(some: slice, left: Floats) -> tuple[Floats, Floats]:
        slope = labels[some] @ left
        sides = weights[:, some] @ np.square(left)
        sides += slope * (slope * fourth[:, some] - 2 * cross[:, some] @ left)
        variance = np.maximum(sides, 1e-14, out=sides).sum(axis=0)
        freedom = np.square(variance) / (np.square(sides) / own_freedom[:, some]).sum(axis=0)
        return slope / np.sqrt(variance), freedom

    # Under equal variances, each side's fraction of the variance is its sum of squared labels.
    observed_labels, observed_weights = labels[:contrast_count], weights[:, :contrast_count]
    fractions = np.vecdot(observed_weights, spare[:contrast_count])
    inverse = (np.square(fractions) / own_freedom[:, :contrast_count, 0]).sum(axis=0)
    return statistic, _WildBootstrap(
        nuisance, observed_labels, observed_weights.sum(axis=0), 1 / np.where(inverse, inverse, 1)
    )


def _within(labels: Floats, participants: Ints, own: csr_array, targets: Floats) -> Statistic:
    """The one-sample t of the participants' own covariances. For pairs, that is the paired t."""
    first, second = triu(own.T @ own).nonzero()
    products = labels[:, first] * labels[:, second] * np.where(first == second, 1, 2)
    pairs = csr_array((np.ones(len(first)), (participants[first], np.arange(len(first)))))
    differing = pairs @ (targets[first] != targets[second])
    count = (differing > 0).sum(axis=0)[:, None]

    def statistic(some: slice, left: Floats) -> tuple[Floats, Floats]:
        total, n = labels[some] @ left, count[some]
        scatter = n * (products[some] @ (left[first] * left[second])) - np.square(total)
        t = total * np.sqrt(np.maximum(n - 1, 0) / np.maximum(scatter, 1e-14))
        return t, np.maximum(n - 1, 1)

    return statistic

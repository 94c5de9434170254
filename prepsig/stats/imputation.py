"""Stochastic imputation of missing features, conditional on each scan's observed features.

A model can tell a median from a measurement, and so predict the target from where values are
missing. A draw from the conditional distribution is hard to tell from one. The distribution is a
Gaussian copula with a factor covariance. It is fitted to the training scans, without the labels.

Below `impute_fold`, arrays are pipelines × features × scans, with the training scans first.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from prepsig.arrays import Bools, Floats, Ints
from prepsig.jit import cached_njit
from prepsig.stats.design import ScanDesign
from prepsig.stats.permutations import generator
from prepsig.stats.preparation import in_parts
from prepsig.stats.splits import Fold

_MAX_FACTORS = 5
_MAX_PREDICTORS = 64
"""The factors are estimated from this many features, so the cost is linear in the feature count."""
_EM_ITERATIONS = 2
_NOISE_ROWS = 1024
"""Features beyond this count reuse the noise of others."""


def impute_fold(stack: Floats, fold: Fold, design: ScanDesign, seed: int) -> Floats:
    """Replace the values of a fold that are not finite with random draws.

    A test scan's draws depend only on the training scans and on its own features and covariates.
    They do not depend on the order of scans, features or pipelines.

    Parameters
    ----------
    stack : ndarray of shape (n_pipelines, n_scans, n_features)
    fold : Fold
    design : ScanDesign
        Its members seed the draws, and its covariates are predictors. Its labels are not used.
    seed : int

    Returns
    -------
    ndarray of shape (n_pipelines, n_scans, n_features)
        ``stack`` itself if it is finite. Otherwise a copy that is finite in the fold's scans. A
        feature with no training value is 0 in all of them.
    """
    is_finite = np.asarray(np.isfinite(stack).all(axis=1))
    if is_finite.all():
        return stack
    pipelines = np.flatnonzero(~is_finite.all(axis=1))
    scans, training_count = np.concatenate([fold.train, fold.test]), len(fold.train)
    members = design.members[scans]
    covariates = design.covariates[scans] if design.covariates.size else np.empty((len(scans), 0))
    rng = generator(seed, "imputation", str(np.sort(members[:training_count]).tolist()))
    noise_shape = 1 + _MAX_FACTORS + min(stack.shape[2], _NOISE_ROWS), design.members.max() + 1
    noise = rng.standard_normal(noise_shape)[:, members]
    projection, factor_noise, feature_noise = np.split(noise, [1, 1 + _MAX_FACTORS])

    order = _sort_features(stack, fold.train, projection[0, :training_count])[pipelines]
    predictors = stack[pipelines[:, None, None], scans, order[:, :_MAX_PREDICTORS, None]]
    marginals = _Marginals(predictors, covariates, training_count)
    means, covariances = _fit_factors(marginals.scores, marginals.observed, training_count)
    factors = means + np.einsum(
        "pnkl,ln->pnk", np.linalg.cholesky(covariances), factor_noise[: means.shape[2]]
    )
    moments = _compute_moments(means, covariances, training_count)

    noise_rows, result = order.argsort(axis=1) % _NOISE_ROWS, stack.copy()
    incomplete = np.flatnonzero(~is_finite.all(axis=0))
    for part in in_parts(len(incomplete)):
        features = incomplete[part]
        cells = pipelines[:, None, None], scans, features[:, None]
        marginals = _Marginals(stack[cells], covariates, training_count)
        loadings, variances = _fit_loadings(marginals.scores, marginals.observed, means, moments)
        draws = loadings @ factors.mT + np.sqrt(variances) * feature_noise[noise_rows[:, features]]
        variances += np.vecdot(loadings @ moments.mean(axis=1), loadings)[..., None]
        result[cells] = marginals.fill(draws / np.sqrt(variances))
    return result


def _sort_features(stack: Floats, training_scans: Ints, projection: Floats) -> Ints:
    """Return an order that depends only on the training values: the most complete come first."""
    counts, keys = np.empty((2, len(stack), stack.shape[2]))
    for part in in_parts(stack.shape[2]):
        deviations = stack[:, training_scans, part].astype(float, copy=False).mT
        missing = ~np.isfinite(deviations)
        counts[:, part] = len(training_scans) - missing.sum(axis=2)
        deviations[missing] = 0
        deviations -= (deviations.sum(axis=2) / counts[:, part].clip(1))[..., None]
        deviations[missing] = 0
        norms = np.sqrt(np.einsum("pfn,pfn->pf", deviations, deviations))
        keys[:, part] = deviations @ projection / np.where(norms > 0, norms, np.inf)
    return np.lexsort((keys, -counts))


class _Marginals:
    """Each feature's training distribution around its regression on the covariates.

    ``scores`` are the normal scores of the residuals, and 0 where a value is not ``observed``.
    """

    def __init__(self, values: Floats, covariates: Floats, training_count: int) -> None:
        self._values, self.observed = values.astype(float, copy=False), np.isfinite(values)
        self._counts = self.observed[..., :training_count].sum(axis=2, keepdims=True)
        self.observed &= self._counts > 0
        self._trend = _fit_trend(self._values, self.observed, covariates, training_count)
        residuals = np.ascontiguousarray(np.where(self.observed, values - self._trend, np.inf))
        self._sorted = np.sort(residuals[..., :training_count], axis=2)
        scores = ndtri(_compute_quantiles(residuals, self._sorted))
        squares = np.square(scores[..., :training_count]).sum(axis=2, keepdims=True)
        self.scores = scores * np.sqrt(self._counts / np.where(squares > 0, squares, np.inf))

    def fill(self, draws: Floats) -> Floats:
        """Replace each missing value with the training value at the quantile of a normal draw."""
        ranks = np.minimum((ndtr(draws) * self._counts).astype(int), self._counts - 1)
        donors = self._trend + np.take_along_axis(self._sorted, ranks, axis=2)
        return np.where(self.observed, self._values, np.where(self._counts > 0, donors, 0))


@cached_njit()
def _compute_quantiles(values: Floats, training: Floats) -> Floats:
    """Return each value's mid-rank quantile in the sorted ``training``; 0.5 if it is infinite."""
    quantiles = np.full(values.shape, 0.5)
    for pipeline, feature in np.ndindex(values.shape[:2]):
        sample = training[pipeline, feature]
        count = np.searchsorted(sample, np.inf)
        for scan, value in enumerate(values[pipeline, feature]):
            if value < np.inf:
                below = above = np.searchsorted(sample, value)
                while above < count and sample[above] == value:
                    above += 1
                quantiles[pipeline, feature, scan] = (below + above + 1) / (2 * count + 2)
    return quantiles


def _fit_trend(values: Floats, observed: Bools, covariates: Floats, training_count: int) -> Floats:
    """Return the covariates' part of a ridge regression on each feature's training values."""
    if not covariates.size:
        return np.zeros(1)
    covariates = covariates - covariates[:training_count].mean(axis=0)
    spread = covariates[:training_count].std(axis=0)
    covariates /= np.where(spread > 1e-9, spread, np.inf)
    terms = np.column_stack([np.ones(training_count), covariates[:training_count]])
    weights, term_count = observed[..., :training_count], terms.shape[1]
    products = weights @ (terms[:, :, None] * terms[:, None]).reshape(training_count, -1)
    penalty = np.diag([1e-12, *np.ones(term_count - 1)])
    targets = np.where(weights, values[..., :training_count], 0) @ terms
    slopes = np.linalg.solve(
        products.reshape(*targets.shape, term_count) + penalty, targets[..., None]
    )
    return np.asarray(slopes[..., 1:, 0] @ covariates.T)


def _fit_factors(scores: Floats, observed: Bools, training_count: int) -> tuple[Floats, Floats]:
    """Return each scan's posterior mean and covariance of the factors, by EM from a PCA."""
    factor_count = max(1, min(_MAX_FACTORS, scores.shape[1] // 3, training_count // 6))
    training = scores[..., :training_count]
    counts = observed[..., :training_count].sum(axis=2, keepdims=True)
    training = training / np.sqrt(counts.clip(1))
    eigenvalues, axes = np.linalg.eigh(training @ training.mT)
    loadings = axes[..., -factor_count:] * np.sqrt(eigenvalues[:, None, -factor_count:].clip(0))
    # The sign of an eigenvector is arbitrary, and would change the draws.
    signs = np.sign(np.cos(np.arange(loadings.shape[1])) @ loadings)
    loadings *= signs[:, None]
    variances = (1 - np.vecdot(loadings, loadings)).clip(0.1)[..., None]
    posterior = _infer_factors(scores, observed, loadings, variances)
    for _ in range(_EM_ITERATIONS):
        moments = _compute_moments(*posterior, training_count)
        loadings, variances = _fit_loadings(scores, observed, posterior[0], moments)
        posterior = _infer_factors(scores, observed, loadings, variances)
    return posterior


def _sum_matrices(weights: Bools, matrices: Floats) -> Floats:
    """Return the identity plus the sum of the ``matrices`` that each row of ``weights`` selects."""
    size = matrices.shape[-1]
    sums = weights @ matrices.reshape(*matrices.shape[:2], -1)
    return np.asarray(sums.reshape(*weights.shape[:2], size, size) + np.eye(size))


def _infer_factors(
    scores: Floats, observed: Bools, loadings: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """The E step: pipelines × scans × factors, and their covariances."""
    weighted = loadings / variances
    precisions = _sum_matrices(observed.mT, weighted[..., None] * loadings[..., None, :])
    covariances = np.linalg.inv(precisions)
    return np.vecdot(covariances, (scores.mT @ weighted)[..., None, :]), covariances


def _compute_moments(means: Floats, covariances: Floats, training_count: int) -> Floats:
    """Return the second moments of the training scans' factors."""
    means = means[:, :training_count]
    return covariances[:, :training_count] + means[..., None] * means[..., None, :]


def _fit_loadings(
    scores: Floats, observed: Bools, means: Floats, moments: Floats
) -> tuple[Floats, Floats]:
    """The M step: each feature's loadings and residual variance, with a prior worth one scan."""
    training = slice(moments.shape[1])
    products = scores[..., training] @ means[:, training]
    normal_matrices = _sum_matrices(observed[..., training], moments)
    loadings = np.linalg.solve(normal_matrices, products[..., None])[..., 0]
    counts = observed[..., training].sum(axis=2)
    return loadings, (1 - np.vecdot(loadings, products) / (counts + 1))[..., None]

"""Relabellings that keep the labels' relation to covariates.

A free shuffle would cut that relation, and so make a confound look like an effect. This is the
conditional permutation test of Berrett et al. (2020): a rearrangement is drawn with the probability
exp(Σᵢ tᵢᵀ B zᵢ) that a model of the labels t, given the covariates z, assigns to it. That is a
logistic model for classes, and a normal one for a continuous target.
"""

import numpy as np
from scipy.special import expit, ndtri

from prepsig.arrays import Floats, Ints

ROUNDS = 100
PRIOR_SD = 10.0
"""Of B, in standard units. It only keeps B finite where the covariates separate the labels."""


def standard_units(columns: Floats) -> Floats:
    """Columns of mean 0 and SD 1, without those that do not vary."""
    varying = columns[:, np.ptp(columns, axis=0) > 1e-12 * np.abs(columns).max(axis=0)]
    return np.asarray((varying - varying.mean(axis=0)) / varying.std(axis=0))


def _pairings(strata: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Rounds × pairs: the two sides of random, disjoint pairs of units from one stratum."""
    ranked = np.sort(strata)
    even = (np.arange(len(ranked)) - np.searchsorted(ranked, ranked)) % 2 == 0
    left = np.flatnonzero(even[:-1] & (ranked[:-1] == ranked[1:]))
    order = np.argsort(strata + rng.random((ROUNDS, len(strata))), axis=1)
    return order[:, left], order[:, left + 1]


def _fit(labels: Floats, covariates: Floats) -> Floats:
    """B, from the differences within pairs. Each stratum's own level cancels in them."""
    from scipy.optimize import minimize  # slow to import, and most studies have no covariates

    shape, slot_count = (covariates.shape[2], labels.shape[2]), labels.shape[1]
    labels, covariates = labels.reshape(-1, shape[1]), covariates.reshape(-1, shape[0])

    def loss(flat: Floats) -> tuple[float, Floats]:
        kept = np.vecdot(covariates @ flat.reshape(shape), labels).reshape(-1, slot_count).sum(1)
        slope = -(covariates.T @ (expit(-kept).repeat(slot_count)[:, None] * labels)).ravel()
        misfit = np.logaddexp(0, -kept).sum() / ROUNDS
        return misfit + flat @ flat / (2 * PRIOR_SD**2), slope / ROUNDS + flat / PRIOR_SD**2

    found = minimize(loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", tol=1e-12)
    return np.asarray(found.x.reshape(shape))


def conditional_orders(
    labels: Floats,
    covariates: Floats,
    cells: Ints,
    strata: Ints,
    wanted: int,
    rng: np.random.Generator,
) -> Ints:
    """(1 + ``wanted``) × units: whose label each unit takes, the truth first.

    ``labels`` is rows × columns: the target, or an indicator of each class. ``cells`` is units ×
    slots: the row of ``labels`` and ``covariates``, or -1 for an empty slot. A chain of swaps runs
    backwards from the truth, and every draw runs forwards from where it ends. So the truth and the
    draws are exchangeable, however well the chain has mixed.
    """
    labels, covariates = (
        columns[cells] * (cells >= 0)[..., None]
        for columns in (standard_units(labels), _terms(standard_units(covariates)))
    )
    first, second = _pairings(strata, rng)
    a, b = first.ravel(), second.ravel()
    leaning = covariates @ _fit(labels[a] - labels[b], covariates[a] - covariates[b])
    labels, leaning = labels.reshape(len(cells), -1), leaning.reshape(len(cells), -1)

    def run(orders: Ints, rounds: range) -> Ints:
        for a, b in zip(first[rounds], second[rounds], strict=True):
            left, right = orders[:, a], orders[:, b]
            gain = np.vecdot(labels[right] - labels[left], leaning[a] - leaning[b])
            swap = rng.random(gain.shape) < expit(gain)
            orders[:, a], orders[:, b] = np.where(swap, right, left), np.where(swap, left, right)
        return orders

    truth = np.arange(len(strata), dtype=np.int32)[None]
    hub = run(truth.copy(), range(ROUNDS)[::-1])
    return np.vstack([truth, run(hub.repeat(wanted, axis=0), range(ROUNDS))])


def _terms(covariates: Floats) -> Floats:
    """With their squares and, if each term then has four units, their ranks and products.

    A confound that acts on labels and features through a term that is not here looks like an
    effect. Too many terms would fit the labels themselves, and leave little to permute.
    """
    from scipy.stats import rankdata

    numbers = covariates[:, [len(np.unique(own)) > 2 for own in covariates.T]]
    few = np.hstack([covariates, np.square(numbers)])
    first, second = np.triu_indices(covariates.shape[1], 1)
    scores = ndtri(rankdata(numbers, axis=0) / (len(numbers) + 1))
    many = standard_units(np.hstack([few, scores, covariates[:, first] * covariates[:, second]]))
    return many if 4 * np.linalg.matrix_rank(many) <= len(many) else standard_units(few)

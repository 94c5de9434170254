"""Which choices matter: the variance of the scores over pipelines, divided among the steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_array

from prepsig.arrays import Bools, Floats, Ints
from prepsig.stats.corrections import TIE


@dataclass(frozen=True)
class Share:
    """Of one step, of a pair's interaction, or with no ``steps`` of all higher interactions.

    The interval is for the share without sampling noise, and is None without resamples.
    """

    steps: tuple[str, ...]
    share: float
    low: float | None
    high: float | None


def _explained(scores: Floats, cells: Ints, others: Sequence[Ints]) -> Floats:
    """Each column's sum of squares that a mean for each cell and the other factors fit."""
    cells = np.unique_inverse(cells)[1]
    root = np.sqrt(np.bincount(cells))
    basis = csr_array((1 / root[cells], (np.arange(len(cells)), cells)))
    total = np.square(basis.T @ scores).sum(axis=0)
    if others:
        levels = np.hstack(
            [own[:, None] == np.arange(own.max() + 1) for own in others], dtype=float
        )
        left = levels - basis @ (basis.T @ levels)
        if np.abs(left).max() > 1e-9:
            total += np.square(orth(left, rcond=1e-9).T @ scores).sum(axis=0)
    return np.asarray(total)


def variance_shares(
    options: Mapping[str, Sequence[Any]],
    scores: Floats,
    resampled: Floats,
    subset: Bools | None = None,
) -> list[Share]:
    """From each step's option in every pipeline, and pipelines × resamples of the ``scores``.

    On a full grid this is the analysis of variance. With combinations left out, a step has what it
    adds to all the other steps, and a pair what its interaction adds to them all. Only the
    pipelines in ``subset`` count, if it is provided.
    """
    if subset is not None:
        options = {step: list(compress(labels, subset)) for step, labels in options.items()}
        scores, resampled = scores[subset], resampled[subset]
    numbered = {step: np.unique_inverse(list(map(str, own)))[1] for step, own in options.items()}
    factors = {step: own for step, own in numbered.items() if own.any()}
    if not factors or np.ptp(scores) <= TIE:
        return []
    resampled = resampled[:, np.isfinite(resampled).all(axis=0)]
    columns = np.column_stack([scores, resampled, resampled - scores[:, None]])
    columns -= columns.mean(axis=0)

    def fit(cells: Ints, *without: str) -> Floats:
        return _explained(columns, cells, [f for s, f in factors.items() if s not in without])

    nothing, total = np.zeros(len(scores), int), np.square(columns).sum(axis=0)
    additive = fit(nothing)
    steps = {(step,): additive - fit(nothing, step) for step in factors}
    pairs = {
        (a, b): fit(factors[a] * len(scores) + factors[b], a, b) - additive
        for a, b in combinations(factors, 2)
    }
    rest = {(): total - additive - sum(pairs.values())} if len(factors) > 2 else {}
    terms = [*steps, *pairs, *rest]
    sums = np.array([*steps.values(), *pairs.values(), *rest.values()])
    shares = np.clip(sums[:, 0] / total[0], 0, 1)
    bounds: Any = [(None, None)] * len(terms)
    if resampled.size:
        # The last row is what steps have in common, where combinations are left out.
        low, high = _interval(*np.split(np.vstack([sums, total - sums.sum(axis=0)])[:, 1:], 2, 1))
        bounds = (
            np.c_[np.minimum(low[:-1], shares), np.maximum(high[:-1], shares)].round(10).tolist()
        )
    return [
        Share(t, s, *b) for t, s, b in zip(terms, shares.round(10).tolist(), bounds, strict=True)
    ]


def _interval(resampled: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """From terms × resamples: sums of squares of the scores, and of their change from the sample's.

    Noise adds to every sum of squares, once in the sample and again in a resample. Left in, it
    would make the true causes look small and the interactions large.
    """
    clean = np.maximum(resampled - 2 * noise.mean(axis=1, keepdims=True), 0)
    total = clean.sum(axis=0)
    known = total > TIE * resampled.sum(axis=0)
    shares = clean / np.where(known, total, np.inf)
    # A resample that is all noise says nothing, so it counts as 0 below and as 1 above.
    low = np.quantile(shares, 0.025, axis=1)
    high = np.quantile(np.where(known, shares, 1), 0.975, axis=1)
    return low, high

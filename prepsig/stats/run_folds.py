"""Cross-validation of a time series: each fold of whole runs is predicted from the others."""

from collections.abc import Callable, Sequence

import numpy as np

from prepsig.arrays import Bools, Floats, Ints, Labels
from prepsig.stats.crossval import chunks
from prepsig.stats.npairs import Half, balancing, confidence, predicted
from prepsig.stats.protocol import Model, labellings_of
from prepsig.stats.splits import INNER_FOLDS

_DEALS = 200


def deal_runs(classes: Bools, wanted: int, rng: np.random.Generator) -> Bools:
    """Folds × runs, true for those tested; empty if some fold could not be trained.

    ``classes`` (runs × classes) says which classes each run holds, which no relabelling changes.
    """
    count = min(wanted, len(classes))
    for _ in range(_DEALS):
        folds = np.equal.outer(range(count), rng.permutation(len(classes)) % count)
        if (~folds @ classes).all():
            return folds
    return folds[:0]


def inner_of(blocks: Sequence[Ints]) -> Ints:
    """Each sample's inner fold, from each run's samples' blocks. A lone run's are contiguous."""
    if len(blocks) > 1:
        return np.repeat(np.arange(len(blocks)) % INNER_FOLDS, list(map(len, blocks)))
    present, number = np.unique(blocks[0], return_inverse=True)
    return number * min(INNER_FOLDS, len(present)) // max(len(present), 1)


def across_runs(
    part: Callable[[Bools], Half],
    labels: Sequence[Labels],
    folds: Bools,
    models: Sequence[Model],
    classes: int,
    min_scales: Floats,
) -> Floats:
    """Accuracy and prediction, pooled over the folds: models × 2 × labellings.

    ``part`` joins some runs, and ``labels`` has each run's labellings × samples. In each fold,
    log-odds are raised by at least ``min_scales``, as in ``split_half``.
    """
    run, pooled = np.repeat(range(len(labels)), [own.shape[1] for own in labels]), np.hstack(labels)
    weights, count = balancing(labellings_of(pooled, classes)), len(pooled)
    # Two classes' scores are sums about ½, which is to be counted once.
    level = 0.5 if classes == 2 else 0.0
    metrics, sizes = np.full((len(models), 2, count), level), np.empty((len(models), count))
    for fold in folds:
        test = np.flatnonzero(fold[run])
        if not len(test):
            continue
        split, seen = part(~fold).against(part(fold))
        # Censoring can leave a labelling without a class to train on. It then decides nothing.
        complete = (seen[..., None] == np.arange(classes)).any(axis=1).all(axis=1)
        for rows in chunks(count, split.train.shape[2] * (classes - 1)):
            labellings, tested = labellings_of(seen, classes, rows), weights[test, rows]
            for model, own, size in zip(models, metrics, sizes, strict=True):
                log_odds = model(split, labellings, True).decisions[0].astype(float)
                log_odds[:, ~complete[rows]] = 0
                size[rows] = confidence(log_odds)
                scale = np.maximum(size[0] / size[rows], min_scales[rows])
                own[:, rows] += np.subtract(predicted(log_odds, scale, tested), level)
    return metrics

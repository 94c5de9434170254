"""What is done to a fold's features before a model sees them. All is learnt from training alone."""

from collections.abc import Iterator

import numpy as np

from prepsig.arrays import Floats
from prepsig.stats.protocol import Split
from prepsig.stats.splits import Fold

_FEATURES_AT_ONCE = 1024  # few enough to stay in the processor's cache


def remove_covariates(
    train: Floats, test: Floats, covariates: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """The residuals of a regression, in training, on the covariates (samples × columns)."""
    centre = covariates[0].mean(axis=0)
    seen, unseen = (own - centre for own in covariates)
    slopes = np.linalg.pinv(seen, rcond=1e-10) @ (train - train.mean(axis=1, keepdims=True))
    left = train - seen @ slopes
    # A feature that the covariates explain is left as rounding error, which scaling would inflate.
    varies = np.ptp(left, axis=1, keepdims=True) > 1e-10 * np.ptp(train, axis=1, keepdims=True)
    return left * varies, (test - unseen @ slopes) * varies


def standardise(split: Split) -> tuple[Floats, Floats]:
    """To the training mean and SD. A feature that is constant in training becomes zero."""
    samples = split.train.shape[1]
    mean = np.full((1, samples), 1 / samples) @ split.train
    train, test = split.train - mean, split.test - mean
    if not split.scaled:
        sd = np.sqrt(np.einsum("pnf,pnf->pf", train, train) / samples)[:, None]
        scale = 1 / np.where(sd > 1e-13 * np.abs(mean), sd, np.inf)
        train *= scale
        test *= scale
    return train, test


def in_parts(features: int) -> Iterator[slice]:
    return (slice(i, i + _FEATURES_AT_ONCE) for i in range(0, features, _FEATURES_AT_ONCE))


def prepare(
    stack: Floats, fold: Fold, covariates: Floats, standardised: bool = False, scaled: bool = False
) -> Split:
    """A fold of finite pipelines × scans × features, with the covariates removed.

    For a ``standardised`` model, features that outnumber the scans are standardised here, and
    rotated into one column for each scan. That keeps all inner products.
    """

    def cleaned(values: Floats) -> Split:
        train, test = (values[:, s].astype(float, copy=False) for s in (fold.train, fold.test))
        if covariates.size:
            fold_covariates = covariates[fold.train], covariates[fold.test]
            train, test = remove_covariates(train, test, fold_covariates)
        return Split(train, test, fold.inner, scaled=scaled)

    if scaled or not standardised or stack.shape[2] <= stack.shape[1]:
        return cleaned(stack)
    gram: Floats = np.zeros(1)
    for part in in_parts(stack.shape[2]):
        both = np.concatenate(standardise(cleaned(stack[..., part])), axis=1)
        gram = gram + both @ both.mT
    sizes, axes = np.linalg.eigh(gram)
    both = axes * np.sqrt(np.where(sizes > 1e-13 * sizes[:, -1:], sizes, 0))[:, None]
    return Split(both[:, : len(fold.train)], both[:, len(fold.train) :], fold.inner, scaled=True)

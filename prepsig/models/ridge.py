"""Ridge regression with an intercept, on features standardised in the training fold."""

import numpy as np
from pydantic import PositiveFloat

from prepsig.arrays import Floats, Ints
from prepsig.errors import InputError
from prepsig.models.discriminant import standard_components
from prepsig.models.tuning import first_best, held_out_errors, inner_folds
from prepsig.options import option
from prepsig.stats.protocol import Prediction, Split, Targets

PENALTIES = (1e3, 1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3)
"""Tried in the inner folds, times the number of features that vary. A tie goes to the first."""


@option(
    "model",
    methods="The target was predicted by ridge regression on standardised features, with "
    "{alpha:a penalty of %|a penalty chosen in inner folds}.",
    citation="Hoerl and Kennard (1970), Technometrics 12:55.",
    standardised=True,
    continuous=True,
)
def ridge(
    split: Split, targets: Targets, detail: bool, *, alpha: PositiveFloat | None = None
) -> Prediction:
    if not isinstance(targets, Targets):
        raise InputError("ridge takes a continuous target. For classes, use lda.")
    components, level = split.once(standard_components), targets.values.mean(axis=0)
    centred = targets.values - level
    if alpha is None:
        choice = _least_error(split, centred)
        gains = np.take_along_axis(split.once(_gains).mT, choice[:, None], axis=2)
    else:
        gains = 1 / (components.scatter[..., None] + alpha)
    weights = components.train.mT @ centred * gains
    return Prediction(
        components.test @ weights + level, components.maps(weights) if detail else None
    )


def _gains(split: Split) -> Floats:
    """Pipelines × penalties × axes. The total variance counts the features, even once rotated."""
    components = split.once(standard_components)
    features = np.square(components.train).sum(axis=2).mean(axis=1)
    return 1 / (components.scatter[:, None] + np.outer(features, PENALTIES)[..., None])


def _errors(split: Split) -> Floats:
    train = split.once(standard_components).train
    return held_out_errors(train, split.once(_gains), inner_folds(split, "alpha"))[1]


def _least_error(split: Split, centred: Floats) -> Ints:
    """Pipelines × labellings: the penalty with the best inner R²."""
    if len(inner_folds(split, "alpha")) < 2:
        return np.zeros((len(split.train), 1), dtype=int)
    size = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(size > 0, size, 1)
    errors = (operators @ unit for operators in split.once(_errors))
    return first_best(-np.array([np.einsum("vnl,vnl->vl", own, own) for own in errors]))

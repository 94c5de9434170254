"""Two classes and many in one form, and classes that a labelling leaves out of a training set."""

from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from prepsig.arrays import Floats, Ints
from prepsig.stats.protocol import Labellings, ManyLabellings

Cost: TypeAlias = Annotated[float, Field(ge=1e-6, le=1e4)]
"""Of a sample's loss against the penalty. Beyond these limits, rounding would decide."""

NEVER = -1e30
"""The log-likelihood of such a class. It absorbs what is added to it, so all samples tie on it."""


def numbered(labellings: Labellings | ManyLabellings) -> tuple[Ints, Ints]:
    """Each sample's class, labellings × samples; and their sizes, labellings × classes."""
    if isinstance(labellings, ManyLabellings):
        return labellings.members.argmax(axis=2).T.copy(), labellings.counts
    labels = (labellings.signs.T > 0).astype(int, order="C")
    return labels, np.column_stack([labellings.n0, labellings.n1])


def balanced(labels: Ints, counts: Ints) -> Floats:
    """Labellings × samples: weights of mean 1, under which the classes weigh the same."""
    sizes = np.take_along_axis(counts, labels, axis=1)
    return np.asarray(labels.shape[1] / (sizes * np.count_nonzero(counts, axis=1, keepdims=True)))


def among_present(likelihoods: Floats, counts: Ints) -> Floats:
    """In place, for (..., labellings, classes). With one class, there is no decision."""
    present = counts > 0
    if not present.all():
        likelihoods[..., ~present] = NEVER
        likelihoods[..., present.sum(axis=1) < 2, :] = 0
    return likelihoods


def centring(counts: Ints) -> Floats:
    """Weights along the last axis that average over the classes that are present."""
    return np.asarray((counts > 0) / np.count_nonzero(counts, axis=-1, keepdims=True))

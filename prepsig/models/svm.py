"""The linear support vector machine with balanced classes, on standardised features."""

from itertools import combinations

import numpy as np

from prepsig.arrays import Floats
from prepsig.models.classes import Cost, among_present, balanced, numbered
from prepsig.models.discriminant import standard_components
from prepsig.models.hinge import minimise_hinge
from prepsig.options import option
from prepsig.stats.protocol import Labellings, ManyLabellings, Prediction, Split
from prepsig.stats.scores import UNDECIDED


@option(
    "model",
    methods="Samples were classified by a linear support vector machine on standardised "
    "features, with balanced class weights and C = {C}.",
    citation="Cortes and Vapnik (1995), Machine Learning 20:273.",
    standardised=True,
    many_classes=True,
)
def svm(
    split: Split,
    labellings: Labellings | ManyLabellings,
    detail: bool,
    *,
    C: Cost = 1.0,
) -> Prediction:
    """Of many classes each pair votes, and the sum of a class's decision values breaks ties."""
    components, (labels, counts) = split.once(standard_components), numbered(labellings)
    costs = C * balanced(labels, counts)

    def separate(first: int, second: int) -> tuple[Floats, Floats]:
        both = counts[:, first] * counts[:, second] > 0
        signs = (labels[both] == second) - (labels[both] == first).astype(float)
        weights = np.zeros((*components.scatter.shape, len(labels)))
        offsets, rounding = np.zeros((2, len(weights), 1, len(labels)))
        for number, train in enumerate(components.train if both.any() else ()):
            duals, offsets[number, 0, both] = minimise_hinge(train, signs * costs[both])
            weights[number][:, both] = (duals @ train).T
            size = np.square(train).sum() / len(train)
            rounding[number, 0, both] = 1e-13 * size * np.abs(duals).sum(axis=1)
        # Equal samples with opposite labels can put a test sample exactly on the boundary.
        decisions = components.test @ weights + offsets
        return decisions * (np.abs(decisions) > rounding), weights

    if isinstance(labellings, Labellings):
        decisions, weights = separate(0, 1)
        return Prediction(decisions, components.maps(weights) if detail else None)
    classes = counts.shape[1]
    votes, margins = np.zeros((2, *components.test.shape[:2], *counts.shape))
    summed = np.zeros((*components.scatter.shape, *counts.T.shape))
    for first, second in combinations(range(classes), 2):
        decisions, weights = separate(first, second)
        won = np.sign(decisions) * (np.abs(decisions) > UNDECIDED)
        for own, sign in ((first, -1), (second, 1)):
            votes[..., own] += (counts[:, first] * counts[:, second] > 0) * (1 + sign * won) / 2
            margins[..., own] += sign * decisions
            summed[:, :, own] += sign * weights
    votes += margins / (3 * (np.abs(margins) + 1))
    summed /= np.count_nonzero(counts, axis=1)
    return Prediction(among_present(votes, counts), components.maps(summed) if detail else None)

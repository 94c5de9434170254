"""Logistic regression with an L2 penalty and balanced classes, on standardised features.

All labellings take Newton's steps together. Each step is found by conjugate gradients, whose
products with the Hessians are two matrix products in all. On principal axes the Hessians are nearly
diagonal, so few are needed. Arrays are classes × axes or samples × labellings.
"""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.models.classes import Cost, among_present, balanced, numbered
from prepsig.models.discriminant import standard_components
from prepsig.options import option
from prepsig.stats.protocol import Labellings, ManyLabellings, Prediction, Split

_CONVERGED = 1e-7  # a step this small leaves an error that is far smaller still
_VALUES_AT_ONCE = 20_000


@option(
    "model",
    methods="Samples were classified by logistic regression on standardised features, with "
    "balanced class weights and an L2 penalty of C = {C}.",
    standardised=True,
    many_classes=True,
)
def logistic(
    split: Split,
    labellings: Labellings | ManyLabellings,
    detail: bool,
    *,
    C: Cost = 1.0,
) -> Prediction:
    components, (labels, counts) = split.once(standard_components), numbered(labellings)
    many, present = isinstance(labellings, ManyLabellings), np.count_nonzero(counts, axis=1)
    # Two classes have one vector of weights. Shared out between them, it costs half the penalty.
    costs = C * balanced(labels, counts).T / np.where(many & (present == 2), 2, 1)
    members = np.arange(counts.shape[1])[:, None, None] == labels.T
    pipelines, samples, axes = components.train.shape
    weights = np.zeros((pipelines, len(members) if many else 1, 1 + axes, len(labels)))
    fitted = np.flatnonzero(present > 1)
    step = max(_VALUES_AT_ONCE // (samples * weights.shape[1]), 64)
    for start in range(0, len(fitted), step):
        some = fitted[start : start + step]
        loss = (_Multinomial if many else _Binomial)(members.take(some, -1), costs.take(some, -1))
        for train, own in zip(components.train, weights, strict=True):
            own[..., some] = _minimise(np.column_stack([np.ones(samples), train]), loss)
    decisions = np.moveaxis(components.test[:, None] @ weights[:, :, 1:] + weights[:, :, :1], 1, -1)
    slopes = weights[:, :, 1:].swapaxes(1, 2)
    if many:
        return Prediction(
            among_present(decisions, counts), components.maps(slopes) if detail else None
        )
    return Prediction(decisions[..., 0], components.maps(slopes[:, :, 0]) if detail else None)


@dataclass
class _Binomial:
    """The loss as a function of the samples' scores. Derivatives are at the last ones given."""

    members: Bools
    costs: Floats

    def __post_init__(self) -> None:
        self.away = np.where(self.members[1:], -1.0, 1.0)
        self.shape = self.away.shape

    def __call__(self, scores: Floats) -> Floats:
        odds = np.exp(np.minimum(scores * self.away, 700))
        right = 1 / (1 + odds)
        wrong = odds * right * self.costs
        self.slope, self.curvature = wrong * self.away, wrong[0] * right[0]
        return np.asarray(np.einsum("nl,nl->l", self.costs, np.log1p(odds[0])))

    def bend(self, change: Floats) -> Floats:
        change *= self.curvature
        return change

    def identified(self, gradient: Floats) -> Floats:
        return gradient


@dataclass
class _Multinomial:
    """The same for many classes. One that is absent keeps weights of zero."""

    members: Bools
    costs: Floats

    def __post_init__(self) -> None:
        self.present, self.shape = self.members.any(axis=1, keepdims=True), self.members.shape

    def __call__(self, scores: Floats) -> Floats:
        # All is relative to the true class, whose probability may round to 1.
        lead = np.minimum(scores - (scores * self.members).sum(axis=0), 700)
        odds = np.exp(lead) * (self.present & ~self.members)
        against = odds.sum(axis=0)
        self.chances = (odds + self.members) / (1 + against)
        self.weighted = self.chances * self.costs
        self.slope = (odds - self.members * against) * (self.costs / (1 + against))
        self.curvature = (self.weighted * (1 - self.chances)).sum(axis=0) / self.present.sum(axis=0)
        return np.asarray(np.einsum("nl,nl->l", self.costs, np.log1p(against)))

    def bend(self, change: Floats) -> Floats:
        change -= np.einsum("cnl,cnl->nl", self.chances, change)
        change *= self.weighted
        return change

    def identified(self, gradient: Floats) -> Floats:
        """Less what all classes share, which is rounding: the loss is flat in that direction."""
        return np.asarray(
            gradient - self.present * (gradient.sum(axis=0) / self.present.sum(axis=0))
        )


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("cal,cal->l", a, b))


def _minimise(design: Floats, loss: _Binomial | _Multinomial) -> Floats:
    """Of the loss and ½ |weights|². The first column of ``design`` is the free intercept's."""
    penalised = np.minimum(np.arange(design.shape[1]), 1.0)[:, None]
    weights = np.zeros((loss.shape[0], len(penalised), loss.shape[2]))
    scores, moved = np.zeros(loss.shape), np.ones(loss.shape[2])
    value = loss(scores)
    for _ in range(200):
        gradient = loss.identified(design.T @ loss.slope + penalised * weights)
        tolerance = np.clip(moved.max(), 3e-3, 0.3)
        step = loss.identified(_newton_step(design, penalised, loss, gradient, tolerance))
        change = design @ step
        moved = np.maximum(np.abs(change).max(axis=(0, 1)), np.abs(step).max(axis=(0, 1)))
        if moved.max() < _CONVERGED:
            return weights + step
        for _ in range(60):
            tried = weights + step
            reached = loss(scores + change) + _dot(tried[:, 1:], tried[:, 1:]) / 2
            if not (worse := reached > value * (1 + 1e-10)).any():
                break
            step[..., worse] /= 2
            change[..., worse] /= 2
        weights, scores, value = tried, scores + change, reached
    raise ArithmeticError("logistic regression did not converge.")


def _newton_step(
    design: Floats,
    penalised: Floats,
    loss: _Binomial | _Multinomial,
    gradient: Floats,
    tolerance: float,
) -> Floats:
    """−H⁻¹ gradient, by conjugate gradients that are preconditioned with H's diagonal."""
    gains = 1 / (np.square(design.T) @ loss.curvature + penalised)
    step, residual = np.zeros_like(gradient), -gradient
    direction = residual * gains
    size = _dot(residual, direction)
    enough = size * np.square(tolerance) + 1e-60
    for _ in range(10 * gradient[..., 0].size):
        if not (going := size > enough).any():
            break
        bent = design.T @ loss.bend(design @ direction)
        bent[:, 1:] += direction[:, 1:]
        length = np.divide(size, _dot(direction, bent), out=np.zeros_like(size), where=going)
        step += length * direction
        residual -= length * bent
        gained = residual * gains
        before, size = size, _dot(residual, gained)
        direction *= np.divide(size, before, out=np.zeros_like(size), where=going)
        direction += gained
    return step

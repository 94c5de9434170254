"""Choosing a ridge in inner folds, for every labelling, without refitting.

The discriminant of two classes is a ridge regression on labels of ±1. With M = I − (its hat
matrix), the fit without the inner fold T errs on T by e = M[T, T]⁻¹ (M y)[T], and its penalised sum
of squares is yᵀM y − eᵀ(M y)[T]. So the inner fits share the outer fold's scaling and ridge.
"""

import numpy as np

from prepsig.arrays import Bools, Floats, Ints
from prepsig.errors import InputError
from prepsig.jit import cached_njit
from prepsig.models.classes import among_present, numbered
from prepsig.models.discriminant import (
    Components,
    class_means,
    class_mixing,
    principal_components,
    standard_components,
)
from prepsig.stats.corrections import TIE
from prepsig.stats.protocol import Labellings, ManyLabellings, Split
from prepsig.stats.scores import shared_votes, tally

_FEW_SAMPLES, _SAMPLES_AN_AXIS = 64, 3
"""Past both, matrices of samples × samples cost more than fitting each inner fold."""


def inner_folds(split: Split, tuned: str) -> Bools:
    """Inner folds × training samples: those that each holds out."""
    if split.inner is None:
        raise InputError(
            f"these samples have no inner folds to choose {tuned} in. Give it a value."
        )
    return np.equal.outer(np.unique(split.inner), split.inner)


def first_best(scores: Floats) -> Ints:
    """Along the second axis."""
    return np.argmax(scores >= scores.max(axis=1, keepdims=True) - TIE, axis=1)


def held_out_errors(train: Floats, gains: Floats, held_out: Bools) -> tuple[Floats, Floats]:
    """M, and the operator that takes y to e: each pipelines × variants × samples × samples."""
    samples = train.shape[1]
    residual = (
        np.eye(samples) - 1 / samples - (train[:, None] * gains[:, :, None]) @ train.mT[:, None]
    )
    errors = np.empty_like(residual)
    for fold in held_out:
        rows = residual[:, :, fold]
        errors[:, :, fold] = np.linalg.inv(rows[..., fold]) @ rows
    return residual, errors


def best_ridge(split: Split, ridges: Floats, labellings: Labellings | ManyLabellings) -> Ints:
    """Pipelines × labellings: the first of ``ridges`` with the best inner balanced accuracy."""
    held_out = inner_folds(split, "shrinkage")
    if len(held_out) < 2:
        return np.zeros((len(split.train), 1), dtype=int)
    if isinstance(labellings, ManyLabellings):
        return first_best(_many_accuracies(split, ridges, labellings, held_out))
    own = split.once(standard_components)
    if own.train.shape[1] > max(_FEW_SAMPLES, _SAMPLES_AN_AXIS * own.train.shape[2]):
        return first_best(_refitted_accuracies(split, ridges, labellings, held_out))
    return first_best(_accuracies(own, ridges, labellings, held_out))


def _accuracies(own: Components, ridges: Floats, labellings: Labellings, held_out: Bools) -> Floats:
    gains = 1 / (own.scatter[:, None] + ridges[:, None])
    residual, operator = held_out_errors(own.train, gains, held_out)
    kept = (~held_out).sum(axis=1, keepdims=True).astype(float)
    level = (~held_out) @ labellings.signs / kept
    fold_of = held_out.argmax(axis=0)
    operator += 1 / kept[fold_of]
    operator *= held_out[fold_of] - 1.0
    accuracy = np.empty((*gains.shape[:2], level.shape[1]))
    for number in range(len(gains)):
        decisions = labellings.apply(operator[number])
        if level.any():
            residuals = labellings.apply(residual[number])
            _move_to_midpoint(decisions, residuals, labellings.signs, fold_of, level, kept[:, 0])
        accuracy[number] = tally(decisions, labellings.contrast)
    return accuracy


def _inner_components(split: Split) -> list[Components]:
    train, found = split.once(standard_components).train, []
    for fold in inner_folds(split, "shrinkage"):
        centred = train - train[:, ~fold].mean(axis=1, keepdims=True)
        found.append(principal_components(centred[:, ~fold], centred[:, fold]))
    return found


def _refitted_accuracies(
    split: Split, ridges: Floats, labellings: Labellings, held_out: Bools
) -> Floats:
    """What ``_accuracies`` gives, in a time that is linear in the number of samples."""
    train, signs = split.once(standard_components).train, labellings.signs
    products = np.array([train[:, fold].mT @ signs[fold] for fold in held_out])
    whole, kept_sums = products.sum(axis=0), ~held_out @ signs
    accuracy = np.zeros((len(train) * len(ridges), signs.shape[1]))
    for fold, product, total, own in zip(
        held_out, products, kept_sums, split.once(_inner_components), strict=True
    ):
        kept, gains = (~fold).sum(), 1 / (own.scatter[:, None] + ridges[:, None])
        sums = own.axes @ (whole - product - train[:, ~fold].mean(axis=1)[..., None] * total)
        decisions = (own.test[:, None] * gains[:, :, None]) @ sums[:, None]
        if total.any():
            spread = np.where(abs(total) < kept, kept**2 - total**2, np.nan)
            decisions += (gains @ np.square(sums) * total / spread)[:, :, None]
        accuracy += tally(decisions.reshape(-1, *decisions.shape[2:]), labellings.contrast[fold])
    return accuracy.reshape(len(train), len(ridges), -1)


def _many_accuracies(
    split: Split, ridges: Floats, labellings: ManyLabellings, held_out: Bools
) -> Floats:
    """Here each inner fold is factored, once for all ridges and labellings."""
    labels, classes = numbered(labellings)[0], labellings.counts.shape[1]
    accuracy = np.zeros((len(split.train), len(ridges), len(labels)))
    for fold, own in zip(held_out, split.once(_inner_components), strict=True):
        seen = ManyLabellings(labels[:, ~fold], classes)
        worth = np.ascontiguousarray(labellings.means[fold].mT)
        for total, train, test, scatter in zip(
            accuracy, own.train, own.test, own.scatter, strict=True
        ):
            means, gains = class_means(train, seen), 1 / (scatter + ridges[:, None])
            products = np.stack(
                [np.tensordot(gains, means * means[:, c, None], 1) for c in range(classes)], axis=1
            )
            mixing = class_mixing(products, seen.counts)
            nearness = np.tensordot(test * gains[:, None], means, 1)
            likelihoods = np.einsum("vncl,vcdl->vndl", nearness, mixing)
            likelihoods -= np.einsum("vcdl,vcdl->vdl", products, mixing)[:, None] / 2
            votes = shared_votes(among_present(likelihoods.mT, seen.counts))
            total += np.einsum("vncl,ncl->vl", votes.mT, worth)
    return accuracy


@cached_njit(error_model="numpy")
def _move_to_midpoint(
    decisions: Floats, residuals: Floats, signs: Floats, fold_of: Ints, level: Floats, kept: Floats
) -> None:
    """Move each inner fit's threshold from the mean of its samples to between its class means.

    ``level`` (folds × labellings) is the mean label of the ``kept`` samples that each fit uses.
    """
    variants, samples, count = decisions.shape
    for variant in range(variants):
        total = np.zeros(count)
        shift = np.zeros(level.shape)
        for i in range(samples):
            y, r, d = signs[i], residuals[variant, i], decisions[variant, i]
            mean, left_out = level[fold_of[i]], shift[fold_of[i]]
            for z in range(count):
                total[z] += y[z] * r[z]
                left_out[z] += (y[z] - mean[z] - d[z]) * r[z]
        for fold in range(len(kept)):
            for z in range(count):
                spread = kept[fold] * (1 - level[fold, z] ** 2)
                explained = spread - total[z] + shift[fold, z]
                # With one class there is no fit, and NaN counts as no decision.
                shift[fold, z] = explained * level[fold, z] / spread if spread > 0 else np.nan
        for i in range(samples):
            d, move = decisions[variant, i], shift[fold_of[i]]
            for z in range(count):
                d[z] += move[z]

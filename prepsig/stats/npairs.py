"""The NPAIRS evaluator: each half predicts the other, and the halves' maps are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import softmax

from prepsig.arrays import Bools, Floats, Ints, Labels
from prepsig.errors import InputError
from prepsig.stats.protocol import Course, Labellings, ManyLabellings, Model, Split, labellings_of
from prepsig.stats.scores import (
    UNDECIDED,
    balanced_accuracy,
    correlation,
    distance,
    mean_posterior,
    shared_votes,
)

METRICS = ("accuracy", "prediction", "reproducibility", "distance")
_MAP_VALUES = 2_000_000  # labellings are taken in chunks whose maps hold about this many values


@dataclass(frozen=True)
class Half:
    """Samples × features, and labellings × samples. All are tested; only ``trained`` train.

    ``inner`` has each sample's inner fold, for models that tune themselves.
    """

    samples: Floats
    labels: Labels
    trained: Bools | None = None
    courses: tuple[Course, ...] = ()
    inner: Ints | None = None

    def against(self, other: "Half") -> tuple[Split, Labels]:
        """The split that trains on this half and tests the other, and its training labels."""
        used = slice(None) if self.trained is None or self.trained.all() else self.trained
        inner = None if self.inner is None else self.inner[used]
        split = Split(self.samples[used][None], other.samples[None], inner, self.courses)
        return split, self.labels[:, used]


def confidence(log_odds: Floats) -> Floats:
    """Each labelling's mean size of log-odds, which are samples × labellings (× classes)."""
    spread = np.abs(log_odds) if log_odds.ndim == 2 else np.ptp(log_odds, axis=2)
    return np.asarray(spread.mean(axis=0) + UNDECIDED)


def split_half(
    halves: tuple[Half, Half], models: Sequence[Model], min_scales: Floats | None = None
) -> tuple[Floats, Floats]:
    """Accuracy, prediction and reproducibility of one split: models × 3 × labellings.

    Also each model's map for the first labelling, which ``standardised`` turns into rSPM{Z}.
    With ``min_scales``, each labelling's log-odds are scaled to the first labelling's mean size,
    or by its entry if that is more, so that posteriors deviate from chance as much as the first's.
    """
    splits, labels = zip(*map(Half.against, halves, halves[::-1]), strict=True)
    count, features = len(labels[0]), halves[0].samples.shape[-1]
    classes = max(int(half.labels.max()) for half in halves) + 1
    # Each chunk reads all the samples, so a long run takes more labellings at a time.
    fewest = max(16, len(halves[0].samples) // 16)
    step = max(fewest, _MAP_VALUES // features) // max(classes - 1, 1) + 1
    metrics, maps = np.empty((len(models), 3, count)), []
    sizes = np.empty((len(models), count))
    for start in range(0, count, step):
        chunk = slice(start, min(start + step, count))
        a, b = (labellings_of(own, classes, chunk) for own in labels)
        tested = [labellings_of(half.labels, classes, chunk) for half in halves[::-1]]
        weights = np.concatenate(list(map(balancing, tested))) / 2
        for number, (model, size) in enumerate(zip(models, sizes, strict=True)):
            forth, back = model(splits[0], a, True), model(splits[1], b, True)
            if forth.maps is None or back.maps is None:
                raise InputError('it has no maps to compare. Use scheme = "cv".')
            log_odds = np.concatenate([forth.decisions[0], back.decisions[0]], dtype=float)
            scale = np.ones(log_odds.shape[1])
            if min_scales is not None:
                size[chunk] = confidence(log_odds)
                scale = np.maximum(size[0] / size[chunk], min_scales[chunk])
            metrics[number, :2, chunk] = predicted(log_odds, scale, weights)
            metrics[number, 2, chunk] = correlation(forth.maps[0], back.maps[0])
            if start == 0:
                maps.append(_pooled(forth.maps[0, 0], back.maps[0, 0]))
    return metrics, np.array(maps)


def balancing(labellings: Labellings | ManyLabellings) -> Floats:
    """Weights in the shape of log-odds, under which every class counts the same."""
    if isinstance(labellings, Labellings):
        return labellings.contrast
    return labellings.means / labellings.counts.shape[1]


def predicted(log_odds: Floats, scale: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Accuracy, and the mean posterior of the true class at ``scale`` times the log-odds."""
    if log_odds.ndim == 2:
        accuracy = balanced_accuracy(log_odds[None], weights)[0]
        return accuracy, mean_posterior(log_odds * scale, weights)
    votes, posterior = shared_votes(log_odds), softmax(log_odds * scale[:, None], axis=2)
    return (votes * weights).sum(axis=(0, 2)), (posterior * weights).sum(axis=(0, 2))


def _pooled(first: Floats, second: Floats) -> Floats:
    """The sum of two maps of unit norm about their means, over the norm of their difference."""
    a, b = (x / (np.linalg.norm(x - x.mean(axis=-1, keepdims=True)) or 1) for x in (first, second))
    return np.asarray((a + b) / np.sqrt(2 * max(1 - correlation(a[None], b[None])[0], 1e-6)))


def standardised(pooled: Floats) -> Floats:
    """rSPM{Z} = (z1 + z2) / √(2 (1 − R)), from a map of ``split_half`` over all the voxels.

    Many classes' maps become one of where they differ, as no sign would suit every participant:
    their χ², on the scale of Z by the cube root of Wilson and Hilferty.
    """
    z = (pooled - pooled.mean(axis=-1, keepdims=True)) * np.sqrt(pooled.size)
    if z.ndim == 2:
        variance = 2 / (9 * (len(z) - 1))
        z = (np.cbrt(np.square(z).mean(axis=0)) - 1 + variance) / np.sqrt(variance)
    return np.asarray(z, np.float32)


def with_distance(metrics: Floats) -> Floats:
    """(..., 3, labellings) → (..., 4, labellings), in the order of ``METRICS``."""
    return np.concatenate([metrics, distance(metrics[..., 1:2, :], metrics[..., 2:3, :])], axis=-2)


def compress(samples: Floats) -> Floats:
    """Rotate samples × voxels into at most samples + 1 columns, from one Gram matrix.

    The rotation keeps all inner products, and keeps a flat map flat. So a model that depends only
    on the geometry of the samples gives the same predictions and the same correlation of maps,
    after any temporal filter, at a cost that no longer depends on the number of voxels.
    """
    count, voxels = samples.shape
    if voxels <= count + 1:
        return samples.astype(float)
    level = samples.mean(axis=1, dtype=float, keepdims=True)
    gram = np.zeros((count, count))
    for start in range(0, voxels, 4096):
        block = samples[:, start : start + 4096] - level
        gram += block @ block.T
    factor, pivots, rank, _ = dpstrf(gram, lower=1)
    columns = np.hstack([level * np.sqrt(voxels), np.tril(factor)[np.argsort(pivots), :rank]])
    # A Householder reflection takes the first axis, the flat map, to the vector of equal entries.
    mirror = np.eye(1, rank + 1)[0] + 1 / np.sqrt(rank + 1)
    return np.outer(columns @ mirror, 2 * mirror / (mirror @ mirror)) - columns

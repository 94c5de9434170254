"""Whether the order of blocks coincides with time, so that a drift alone would be significant.

No relabelling can tell a response from a drift of the same shape. A pipeline whose filter leaves
the drift in is then no evidence, however small its p-value.
"""

from collections.abc import Sequence

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.bold.blocks import Sampling, Segment
from prepsig.bold.filters import Filter
from prepsig.bold.relabelling import Draw
from prepsig.bold.samples import take_samples
from prepsig.stats.corrections import p_values
from prepsig.stats.scores import correlation

CONFOUNDED_P = 0.1
"""Above the test's own level, as noise lifts an order that is nearly the worst past the rest."""
CONFOUNDED_SHARE = 0.1
"""A smaller score is no confound, however it ranks. In a group of random orders it is near 0."""
_LEFT_IN = 0.25
_MIN_SESSION_SEGMENTS = 4
"""Fewer segments cannot tell a gradual change of the drift from a counterbalanced order."""


def drift_scores(
    segments: Sequence[Segment], filters: Sequence[Filter], sampling: Sampling, draw: Draw
) -> Floats:
    """Labellings × 3: how well segments predict each other from each of three drifts.

    These are a linear drift, a curved one, and a linear one whose slope changes linearly from the
    first segment to the last. The score is the product of two segments' correlations of labels
    with the filtered drift, averaged over pairs; and zero where the filter leaves less than a
    quarter of the drift's variance.
    """
    classes = np.arange(segments[0].classes)
    loads = np.zeros((len(segments), len(draw.labels[0]), 2, len(classes)))
    for load, segment, filtered, labels in zip(loads, segments, filters, draw.labels, strict=True):
        samples = take_samples(segment, filtered, sampling)
        time = np.linspace(-1, 1, segment.volumes)
        for column, trend in enumerate((time, time**2 - 1 / 3)):
            passed = filtered.matrix @ trend
            if len(samples.blocks) and passed @ passed >= _LEFT_IN * (trend @ trend):
                for label in classes:
                    members = labels[:, samples.blocks] == label
                    load[:, column, label] = correlation(members * 1.0, samples.of(trend)[None])
    session_trend = np.zeros(len(segments))
    if len(segments) >= _MIN_SESSION_SEGMENTS:
        session_trend = np.linspace(-1, 1, len(segments))
        session_trend /= session_trend.std()
    changing = loads[:, :, :1] * session_trend[:, None, None, None]
    loads = np.concatenate([loads, changing], axis=2)
    pairs = len(segments) * (len(segments) - 1)
    products = (loads.sum(axis=0) ** 2 - (loads**2).sum(axis=0)) / pairs
    return np.asarray(products.sum(axis=-1) * (1 - 1 / len(classes)))


def confounded(scores: Floats) -> Bools:
    """By pipeline, from drift scores: labellings × pipelines × drifts, the truth first."""
    extreme = p_values(scores[0], scores[1:]) <= CONFOUNDED_P
    return np.asarray((extreme & (scores[0] > CONFOUNDED_SHARE)).any(axis=-1))

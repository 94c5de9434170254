"""A segment's samples, as linear combinations of its volumes that are blind to the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import orth
from scipy.special import gammainc

from prepsig.arrays import Bools, Floats, Ints
from prepsig.bold.blocks import Sampling, Segment
from prepsig.bold.filters import Filter

HRF_MEAN_S, HRF_SD_S = 6.0, 3.0
RIDGE = 0.3
"""Of a trial's own sum of squares. In simulations from 0.05 to 1 did about equally well."""
_IMPULSE_S = 0.1


def responses(spans: Sequence[tuple], segment: Segment) -> Floats:
    """Volumes × spans: each (onset, end) convolved with a gamma HRF, at each volume's middle."""
    onsets, ends = np.array([span[:2] for span in spans]).reshape(-1, 2).T
    times = (np.arange(segment.volumes)[:, None] + 0.5) * segment.tr

    def after_step(at: Floats) -> Floats:
        scaled = np.maximum(times - at, 0) * HRF_MEAN_S / HRF_SD_S**2
        return np.asarray(gammainc((HRF_MEAN_S / HRF_SD_S) ** 2, scaled))

    return after_step(onsets) - after_step(np.maximum(ends, onsets + _IMPULSE_S))


@lru_cache(maxsize=64)
def design(segment: Segment) -> tuple[Floats, Floats]:
    """The response to each block; and that to each other trial type, to all blocks, and a level."""
    blocks = responses(segment.blocks, segment)
    types = sorted({event.trial_type for event in segment.others})
    others = [responses([e for e in segment.others if e.trial_type == t], segment) for t in types]
    sums = [own.sum(axis=1) for own in (*others, blocks)]
    return blocks, np.column_stack([*sums, np.ones(segment.volumes)])


@dataclass(frozen=True)
class Samples:
    """``rows`` (samples × volumes) gives them from the unfiltered volumes.

    ``blocks`` has each one's block. Models are tested on all, and trained on those ``trained``.
    """

    rows: Floats
    blocks: Ints
    trained: Bools

    def of(self, values: Floats) -> Floats:
        return self.rows.astype(values.dtype) @ values


def take_samples(segment: Segment, filtered: Filter, sampling: Sampling) -> Samples:
    """Filtered volumes or, for trials, an estimate of each one's response."""
    if segment.trials:
        count = len(segment.blocks)
        return Samples(_trial_estimates(segment, filtered), np.arange(count), np.ones(count, bool))
    volumes, blocks = segment.sample(sampling)
    return Samples(filtered.matrix[volumes], blocks, filtered.kept[volumes])


def _trial_estimates(segment: Segment, filtered: Filter) -> Floats:
    """How far each trial's response lies from the mean one, over the volumes not censored.

    All are fitted at once, along with the other events. The ridge steadies those that overlap.
    """
    passed = filtered.matrix * filtered.kept[:, None]
    trials, nuisance = (passed @ own for own in design(segment))
    basis = orth(np.column_stack([nuisance, filtered.kept]), rcond=1e-8)
    trials -= basis @ (basis.T @ trials)
    gram = trials.T @ trials
    ridge = RIDGE * gram.diagonal().mean() + 1e-12
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), trials.T @ passed)

"""Each participant's best pipeline against the best for all, and maps combined (Zhang et al.)."""

import numpy as np
from scipy.spatial.distance import squareform
from scipy.special import stdtr

from prepsig.arrays import Bools, Floats

ACTIVE_Z = 3.0


def held_out(apart: Floats, shared: bool) -> tuple[Floats, Floats]:
    """Each participant's distance on the runs that chose the pipeline, and on the others.

    ``apart`` is participants × pipelines × two sets of runs × (tuned on that set, on the other).
    Each set chooses in turn: for each participant or, if ``shared``, one pipeline for them all.
    """
    own = apart[..., 0]
    best = (own.mean(axis=0, keepdims=True) if shared else own).argmin(axis=1, keepdims=True)
    chosen, other = (np.take_along_axis(x, best, axis=1) for x in (own, apart[:, :, ::-1, 1]))
    return chosen.mean(axis=(1, 2)), other.mean(axis=(1, 2))


def overlaps(active: Bools) -> Floats:
    """For each pair of participants, the active voxels in common over their mean number.

    ``active`` is participants × voxels. Two who have none overlap by 0.
    """
    anywhere = active[:, active.any(axis=0)].astype(np.float32)
    common = (anywhere @ anywhere.T).astype(float)
    first, second = np.triu_indices(len(active), 1)
    return 2 * common[first, second] / np.maximum(common[first, first] + common[second, second], 1)


def jackknife_p(pairs: Floats) -> float:
    """Of a mean of 0 over all pairs of participants, with its error from leaving each one out."""
    sums = squareform(pairs).sum(axis=1)
    if (count := len(sums)) < 3:
        return np.nan
    without = (pairs.sum() - sums) / (len(pairs) - count + 1)
    error = np.sqrt((count - 1) * without.var())
    return float(2 * stdtr(count - 1, -abs(pairs.mean()) / error)) if error else np.nan


def consensus(maps: Floats) -> Floats:
    """The mean of maps (models × voxels) that are first given one histogram, their average one.

    So no model counts for more because its values have longer tails (Hansen et al. 2001).
    """
    order, equalised = np.argsort(maps, axis=1, kind="stable"), np.empty_like(maps)
    typical = np.take_along_axis(maps, order, axis=1).mean(axis=0, keepdims=True)
    np.put_along_axis(equalised, order, typical, axis=1)
    return np.asarray(equalised.mean(axis=0))

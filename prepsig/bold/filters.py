"""Temporal filters. Each is a volumes × volumes matrix, blind to the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from prepsig.arrays import Bools, Floats
from prepsig.bold.blocks import Segment
from prepsig.errors import InputError
from prepsig.options import option


@option(
    "detrending",
    methods="The mean and the cosine trends of up to {cycles} cycles a run were removed.",
    citation="Zhang et al. (2008), NeuroImage 41:1242.",
)
def cosine(volumes: int, tr: float, run_volumes: int, *, cycles: NonNegativeFloat) -> Floats:
    """Remove cos(πj(i + ½)/N) for j ≤ 2 × cycles. Half of a lone run gets half the cycles."""
    if cycles > run_volumes / 4:
        raise InputError(
            f"{run_volumes} volumes allow at most {run_volumes / 4:g} cycles, not {cycles:g}. "
            "The number counts cycles a run, not seconds."
        )
    # Rounded so that halves of slightly different lengths get the same.
    highest = ceil(int(2 * cycles) * volumes / run_volumes - 0.25)
    basis = np.cos(np.pi * np.outer(np.arange(volumes) + 0.5, np.arange(highest + 1)) / volumes)
    basis /= np.linalg.norm(basis, axis=0)
    return np.eye(volumes) - basis @ basis.T


@option(
    "detrending",
    methods="Drift was removed with a Gaussian-weighted running line, as in FSL, at a cut-off of "
    "{cutoff} s.",
    citation="Zhang et al. (2008), NeuroImage 41:1242.",
)
def highpass(volumes: int, tr: float, run_volumes: int, *, cutoff: PositiveFloat = 100) -> Floats:
    """Subtract the line fitted under weights of σ = cutoff / (2 TR), cut at ⌊3σ⌋; then the mean."""
    if cutoff < 4 * tr:
        raise InputError(
            f"a cut-off of {cutoff:g} s is under four volumes. It is a period in seconds, not a "
            "frequency."
        )
    sigma, offsets = cutoff / (2 * tr), np.arange(volumes) - np.arange(volumes)[:, None]
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= int(3 * sigma))
    s0, s1, s2 = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in range(3))
    passed = np.eye(volumes) - weights * (s2 - s1 * offsets) / (s0 * s2 - s1**2)
    return np.asarray(passed - passed.mean(axis=0))


def operator_for(segment: Segment, function: Callable[[int, float, int], Floats]) -> Floats:
    """The matrix of any option of the step, a user's own too."""
    volumes = segment.volumes
    operator = np.asarray(function(volumes, segment.tr, segment.run_volumes), dtype=float)
    if operator.shape != (volumes, volumes) or not np.isfinite(operator).all():
        raise InputError(f"it should return a finite {volumes} × {volumes} matrix.")
    return operator


@dataclass(frozen=True)
class Nuisance:
    """Volumes × regressors to remove, and the volumes that are not censored."""

    regressors: Floats
    kept: Bools


@dataclass(frozen=True)
class Filter:
    """All that a pipeline does to a segment in time, as one volumes × volumes matrix."""

    matrix: Floats
    kept: Bools


def combine(detrending: Floats, nuisance: Nuisance | None = None) -> Filter:
    """Trends and confounds are fitted to the kept volumes, and removed from all of them.

    The confounds are detrended first; otherwise removing them would bring the trends back.
    """
    identity = np.eye(len(detrending))
    if nuisance is None:
        return Filter(detrending, np.ones(len(identity), bool))
    kept, volumes = nuisance.kept, np.arange(len(identity))
    bridged = np.column_stack([np.interp(volumes, volumes[kept], own) for own in identity[:, kept]])
    passed = identity - (identity - detrending) @ bridged
    centred = nuisance.regressors - nuisance.regressors[kept].mean(axis=0)
    sizes = np.linalg.norm(centred[kept], axis=0)
    confounds = passed @ (centred / np.where(sizes > 0, sizes, 1))
    return Filter(passed - confounds @ np.linalg.pinv(confounds[kept], 1e-8) @ passed[kept], kept)

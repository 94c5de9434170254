"""Whether labels belong to a T1w image: if so, moving them makes their regions less uniform."""

from itertools import product
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import erode
from prepsig.anatomy.names import is_brain, is_grey, mask_of
from prepsig.anatomy.sampling import bounding_box, sample, transform
from prepsig.anatomy.types import Head, Labels
from prepsig.arrays import Bools, Floats, Ints
from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

_POINTS = 12_000
_MAX_MISFIT_MM = 2.2
# Of a few regions, and of labels for a whole brain.
_MAX_OUTSIDE = (0.6, 0.25)
# Smaller or fewer regions can slide to a place that is more uniform than their own.
_MIN_ML = 250.0
_MIN_GAIN = 1.08
_MIN_SHARPNESS = 1.12
_ADVICE = "Check that they are this participant's, and in the space of this very T1w image."


class _Spread:
    """The mean deviation of intensities from their region's mean, after a rigid motion."""

    def __init__(self, t1w: Image, points: Floats, regions: Ints) -> None:
        # Interpolation averages noise away between voxels; after a blur there is little to gain.
        self._image = gaussian(t1w, fwhm=1.5 * float(t1w.voxel_mm.min()))
        self._points, self._regions = points, regions
        self._sizes = np.maximum(np.bincount(regions), 1)
        self._centre = points.mean(axis=1)

    def __call__(self, motion: Floats) -> float:
        values = sample(self._image, self._moved(motion))
        means = np.bincount(self._regions, values) / self._sizes
        return float(np.abs(values - means[self._regions]).mean() / (values.mean() + 1e-9)) + 1e-9

    def distance_mm(self, motion: Floats) -> float:
        return float(np.sqrt(((self._moved(motion) - self._points) ** 2).sum(axis=0).mean()))

    def _moved(self, motion: Floats) -> Floats:
        """Three shifts, and three turns in mm at 60 mm from the centre."""
        turn = Rotation.from_rotvec(motion[3:] / 60).as_matrix()
        shift = motion[:3] + self._centre - turn @ self._centre
        return transform(from_matvec(turn, shift), self._points)


class Match(NamedTuple):
    """The best rigid motion of the labels: its size, and by what factor it lowers the spread.

    ``sharpness`` is the factor by which the spread rises again 4 mm from there.
    """

    misfit_mm: float
    gain: float
    sharpness: float


def check_alignment(labels: Labels, head: Head) -> float:
    """How far, in mm RMS, the labels lie from where they fit the T1w best.

    Raises ``InputError`` if they plainly do not belong to it. Labels that do not outline the cortex
    can only be refused for lying outside the brain, and their misfit is NaN.
    """
    _require_inside(labels, head)
    if not _outlines_cortex(labels):
        return float("nan")
    misfit_mm, gain, sharpness = match(labels, head)
    if sharpness < _MIN_SHARPNESS:
        raise InputError(f"The labelled cortex does not follow the T1w image's folds. {_ADVICE}")
    if misfit_mm > _MAX_MISFIT_MM and gain > _MIN_GAIN:
        raise InputError(f"The labels lie about {misfit_mm:.1f} mm off the T1w image. {_ADVICE}")
    return misfit_mm


def match(labels: Labels, head: Head) -> Match:
    spread = _Spread(head.t1w, *_drawn(labels))
    best = _best_motion(spread)
    beside = [spread(best + sign * shift) for shift in np.eye(6)[:3] for sign in (-4, 4)]
    lowest = spread(best)
    return Match(spread.distance_mm(best), spread(np.zeros(6)) / lowest, sum(beside) / 6 / lowest)


def _drawn(labels: Labels) -> tuple[Floats, Ints]:
    """A sample of the world points in regions of the brain, and their regions."""
    offsets = np.flatnonzero(mask_of(labels, is_brain).T)
    if not len(offsets):
        raise InputError("The labels hold no region of the brain.")
    chosen = np.sort(np.random.default_rng(0).choice(offsets, _POINTS))
    voxels = np.unravel_index(chosen, labels.data.shape, order="F")
    return transform(labels.affine, np.array(voxels)), labels.data[voxels].astype(np.intp)


def _require_inside(labels: Labels, head: Head) -> None:
    points = _drawn(labels)[0]
    whole = not head.problem and _is_large(mask_of(labels, is_brain), labels)
    if head.problem:
        outside = sample(head.t1w, points) <= 0
    else:
        outside = sample(template("t1"), transform(np.linalg.inv(head.from_mni), points)) == 0
    if outside.mean() > _MAX_OUTSIDE[whole]:
        raise InputError(
            f"{outside.mean():.0%} of the labelled voxels lie outside the T1w image's brain. "
            f"{_ADVICE}"
        )


def _best_motion(spread: _Spread) -> Floats:
    shifts = [np.array([*shift, 0, 0, 0], float) for shift in product(range(-6, 7, 3), repeat=3)]
    start = min(shifts, key=spread)
    simplex = np.vstack([start, start + 1.5 * np.eye(6)])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1.0, "maxfev": 400}
    return minimize(spread, start, method="Nelder-Mead", options=options).x


def _is_large(mask: Bools, labels: Labels) -> bool:
    return bool(np.count_nonzero(mask) * abs(np.linalg.det(labels.affine)) >= 1000 * _MIN_ML)


def _outlines_cortex(labels: Labels) -> bool:
    """Whether the grey regions are a thin, folded sheet, as against lobes or blobs."""
    grey = mask_of(labels, is_grey)
    if not _is_large(grey, labels):
        return False
    grey = grey[bounding_box(grey, 1)]
    thick = erode(grey, 4, voxel_sizes(labels.affine))
    return bool(np.count_nonzero(thick) < 0.35 * np.count_nonzero(grey))

"""Boundary-based registration: the contrast across the 0.5 level of a white-matter map.

Greve and Fischl (2009) maximise that contrast, and give it one sign. At the resolution of PET it
has no one sign: at the crown of a gyrus the fall to the fluid outweighs the step to the cortex.
So it is compared, patch by patch, with the contrast that the blurred anatomy predicts. Each patch
has its own levels of white and grey matter, which leaves sign and regional uptake free.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.ascent import Score, ascend
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.motions import distance_mm
from prepsig.imaging.pyramid import blurred, thinned
from prepsig.imaging.registration import Registration, RegistrationError

BBR = "BBR"

_DEPTH_MM = 3.0
_FWHM_MM = 4.0
_PATCHES, _PATCH_POINTS = 2**8, 96
# Mixed, these views of the anatomy span the resolutions of scanners.
_BLURS_MM = (4, 7, 12)
# Added to each patch's unexplained share, so that no patch can outweigh many.
_FLOOR = 0.1
_MIN_IN_VIEW = 0.1
_MAX_DRIFT_MM = 4.0
_MAX_SPLIT_MM = 3.5


@dataclass(frozen=True)
class _Boundary:
    pairs: Floats  # (4, 2 n): the points just inside, patch by patch, and then those just outside
    predictors: Floats  # (patches, points of a patch, k)


_PREPARED: WeakKeyDictionary[Image, _Boundary] = WeakKeyDictionary()


def refine_on_boundary(image: Image, t1w: Image, white: Image, start: Floats) -> Floats:
    """Improve ``start``, the transform from world points of ``t1w`` to those of ``image``.

    ``white`` is the share of white matter in each voxel of that T1w.
    """
    if white not in _PREPARED:
        _PREPARED[white] = _prepare(t1w, white)
    boundary = _PREPARED[white]
    volume = blurred(Image(zero_filled(image.data), image.affine), _FWHM_MM)
    trust = volume.sample(start, boundary.pairs)[1].reshape(2, _PATCHES, -1).min(axis=0)
    if trust.mean() < _MIN_IN_VIEW:
        raise InputError(
            "Boundary-based registration failed: the image shows too little of the white matter."
        )

    def fit(trust: Floats, pose: Floats, tolerance_mm: float) -> Floats:
        score = _agreement(boundary.predictors, trust)
        return ascend(score, volume, boundary.pairs, pose, tolerance_mm)

    best = fit(trust, start, 0.05)
    odd = np.arange(_PATCHES)[:, None] % 2
    halves = fit(trust * odd, best, 0.2), fit(trust * (1 - odd), best, 0.2)
    _check(best, distance_mm(best, start, boundary.pairs), distance_mm(*halves, boundary.pairs))
    return best


def _check(transform: Floats, drift_mm: float, split_mm: float) -> None:
    if drift_mm > _MAX_DRIFT_MM:
        cause = f"it moved {drift_mm:.1f} mm from the result of mutual information"
    elif split_mm > _MAX_SPLIT_MM:
        cause = f"two interleaved halves of the boundary give poses {split_mm:.1f} mm apart"
    else:
        return
    raise RegistrationError(
        f"Boundary-based registration failed: {cause}. The image has too much noise for it, or too "
        "little contrast between grey and white matter.",
        Registration(transform, BBR),
    )


def _agreement(predictors: Floats, trust: Floats) -> Score:
    """The patches' mean of −log(1 − R²), for the regression of contrast on ``predictors``."""
    basis = np.linalg.qr(predictors * trust[:, :, None])[0]
    # A patch with few points in view would fit anything.
    shares = (2 * trust.mean(axis=1, keepdims=True) - 1).clip(0)
    shares /= max(shares.sum(), 1)

    def score(values: Floats, _trust: Floats) -> tuple[float, Floats]:
        inner, outer = values.reshape(2, *trust.shape).astype(np.float64)
        contrast = trust * (outer - inner)
        fitted = (basis @ (contrast[:, None] @ basis).transpose(0, 2, 1))[:, :, 0]
        total = (contrast**2).sum(axis=1, keepdims=True) + 1e-200
        misfit = (1 + _FLOOR) * total - (fitted**2).sum(axis=1, keepdims=True)
        slopes = (
            2 * shares * trust * (contrast / total - ((1 + _FLOOR) * contrast - fitted) / misfit)
        )
        return float((shares * np.log(total / misfit)).sum()), np.ravel([-slopes, slopes])

    return score


def _prepare(t1w: Image, white: Image) -> _Boundary:
    crossings = _crossings(white)
    if not crossings.size:
        raise InputError("Boundary-based registration failed: the T1w shows no white matter.")
    points = _in_patches(crossings)
    thin_white = thinned(white, 3)
    normals = -blurred(thin_white, 1).gradient(np.eye(4), points)
    normals *= _DEPTH_MM / (np.linalg.norm(normals, axis=0) + 1e-9)
    offsets = np.pad(normals, ((0, 1), (0, 0)))
    pairs = np.ascontiguousarray(np.hstack([points - offsets, points + offsets]), np.float32)
    # The boundary lies halfway from white to grey; between these shares of it, fluid turns to grey.
    level = np.median(blurred(thinned(t1w, 3), 1).values(np.eye(4), points))
    tissue = thinned(Image(t1w.data.clip(0.4 * level, 0.8 * level), t1w.affine), 3)
    views = [blurred(image, fwhm_mm) for image in (thin_white, tissue) for fwhm_mm in _BLURS_MM]
    values = np.transpose([view.values(np.eye(4), pairs) for view in views])
    inner, outer = values.reshape(2, _PATCHES, _PATCH_POINTS, -1).astype(np.float64)
    return _Boundary(pairs, outer - inner)


def _crossings(white: Image) -> Floats:
    """World points, (4, n), at which lines of voxels about 2 mm apart cross the 0.5 level."""
    found = []
    for axis, along in enumerate(np.eye(3, dtype=int)):
        steps = np.where(along, 1, np.maximum(2 // white.voxel_mm, 1)).astype(int)
        lines = white.data[:: steps[0], :: steps[1], :: steps[2]]
        before = np.array(np.nonzero(np.diff(lines > 0.5, axis=axis))) * steps[:, None]
        a, b = white.data[tuple(before)], white.data[tuple(before + along[:, None])]
        found.append(before + np.outer(along, (0.5 - a) / (b - a)))
    return white.affine @ np.pad(np.hstack(found), ((0, 1), (0, 0)), constant_values=1)


def _in_patches(points: Floats) -> Floats:
    """A sample of the points, ordered into equal patches by halving each along its longest side."""
    order = np.random.default_rng(0).permutation(points.shape[1])
    chosen = points.T[np.resize(order, _PATCHES * _PATCH_POINTS)]
    for depth in range(_PATCHES.bit_length() - 1):
        patches = chosen.reshape(2**depth, -1, 4)
        longest = patches.var(axis=1).argmax(axis=1)
        ranks = patches[np.arange(len(patches)), :, longest].argsort(axis=1, kind="stable")
        chosen = np.take_along_axis(patches, ranks[:, :, None], axis=1).reshape(-1, 4)
    return np.ascontiguousarray(chosen.T, np.float32)

"""A similarity measure that is insensitive to shading, dropout and regional uptake.

In each small patch, the functional image is regressed on a quadratic function of the T1w, after
an offset and a linear ramp are removed from both. Only structure smaller than a patch counts.
"""

import numpy as np

from prepsig.arrays import Floats
from prepsig.imaging.image import Image
from prepsig.imaging.pyramid import Blurred

_POINTS_PER_PATCH = 48
# A patch of the T1w that varies by less than this fraction of its range predicts nothing.
_T1W_NOISE = 0.005


def make_patches(image: Image, centers: Floats, side_mm: float) -> Floats:
    """Sample congruent boxes inside the field of view of ``image``.

    Parameters
    ----------
    image : Image
        A volume. Along an axis shorter than ``side_mm``, a box spans the whole axis.
    centers : ndarray of shape (4, n_patches)
        World points. A box that would cross the edge of the grid is moved inwards.
    side_mm : float
        The side of a box.

    Returns
    -------
    ndarray of shape (4, n_patches, n_points)
        Homogeneous world points in mm, at the same offsets in every patch.
    """
    last = np.array(image.data.shape[:3])[:, None] - 1
    radius = np.minimum(side_mm / image.voxel_mm[:, None], last) / 2
    voxels = np.linalg.solve(image.affine, centers)
    voxels[:3] = voxels[:3].clip(radius, last - radius)
    # An additive recurrence covers the box more evenly than random points do.
    fractions = np.outer(1.22074408 ** -np.arange(1, 4), np.arange(_POINTS_PER_PATCH)) % 1
    offsets = image.affine[:, :3] @ (radius * (2 * fractions - 1))
    return ((image.affine @ voxels)[:, :, None] + offsets[:, None]).astype(np.float32)


class LocalCorrelation:
    """A ``Score``: the mean R² over ``patches``, in which one outside the T1w counts as 0.

    Parameters
    ----------
    image : Blurred
        The functional image.
    patches : ndarray of shape (4, n_patches, n_points)
        From ``make_patches``, in the world of ``image``.
    t1w_max : float
        The upper end of the T1w's intensities.
    """

    def __init__(self, image: Blurred, patches: Floats, t1w_max: float) -> None:
        self.points = np.ascontiguousarray(patches.reshape(4, -1))
        self._ramps = np.linalg.qr(patches[:, 0].T.astype(np.float64))[0]
        self._t1w_max = t1w_max
        values = image.values(np.eye(4), self.points).reshape(patches.shape[1:])
        detail = self._detrend(values)
        norms = np.linalg.norm(detail, axis=1, keepdims=True)
        self._target = detail / (norms + 1e-4 * np.abs(values).max() + 1e-30)

    def __call__(self, values: Floats, trust: Floats) -> tuple[float, Floats]:
        shape = self._target.shape
        t1w = values.reshape(shape).astype(np.float64) / self._t1w_max
        linear, square = self._detrend(t1w), self._detrend(t1w**2)
        ridge = shape[1] * _T1W_NOISE**2
        ll, ss = _dot_rows(linear, linear) + ridge, _dot_rows(square, square) + ridge
        ls = _dot_rows(linear, square)
        lt, st = _dot_rows(linear, self._target), _dot_rows(square, self._target)
        determinant = ll * ss - ls**2
        a, b = (ss * lt - ls * st) / determinant, (ll * st - ls * lt) / determinant
        weights = (4 * trust.reshape(shape).mean(axis=1) - 3).clip(0) / shape[0]
        residuals = self._target - a[:, None] * linear - b[:, None] * square
        slopes = residuals * (a[:, None] + 2 * b[:, None] * t1w) * weights[:, None]
        return float(weights @ (a * lt + b * st)), slopes.ravel() * (2 / self._t1w_max)

    def _detrend(self, values: Floats) -> Floats:
        return values - values @ self._ramps @ self._ramps.T


def _dot_rows(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))

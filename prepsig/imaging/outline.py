"""Where the head is in an image of any contrast, roughly."""

import numpy as np
from scipy import ndimage

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.imaging.pyramid import thick_axes, thinned
from prepsig.imaging.spline import grid_points

# The brain lies within this distance of the top of the head, however long the neck.
_CRANIUM_MM = 130.0


class Outline:
    """A finite image on a grid of about 8 mm, scaled from 0 in the air to 1 in its bright parts."""

    def __init__(self, image: Image, name: str) -> None:
        smooth = thinned(image, 12)
        low, high = np.percentile(smooth.data, [5, 99])
        if not thick_axes(image).all() or not high - low > 1e-4 * abs(high):
            raise InputError(f"Coregistration failed: the {name} is blank, or has too few slices.")
        self._levels, self._affine = (smooth.data - low) / (high - low), smooth.affine
        self._voxels = grid_points(smooth.data.shape)

    @property
    def centre(self) -> Floats:
        """The middle of the cranium, in the world."""
        points = (self._affine @ self._voxels[:, self._levels.ravel("F") > 0.25])[:3]
        return points[:, points[2] > np.percentile(points[2], 99.5) - _CRANIUM_MM].mean(axis=1)

    def scatter(self, count: int) -> Floats:
        """Up to ``count`` world points, (4, n), in and around the head, in a fixed random order.

        They are off the grid, since points on it would favour poses that line two grids up.
        """
        rng = np.random.default_rng(0)
        near = np.flatnonzero(ndimage.maximum_filter(self._levels, 5).ravel("F") > 0.1)
        voxels = self._voxels[:, np.resize(rng.permutation(near), count)]
        voxels[:3] += rng.uniform(-0.5, 0.5, (3, count))
        inside = ((voxels[:3] >= 0) & (voxels[:3] <= self._voxels[:3, -1:])).all(axis=0)
        return np.ascontiguousarray(self._affine @ voxels[:, inside], np.float32)

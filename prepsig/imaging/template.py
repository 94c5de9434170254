"""What registration needs of its reference: telling points, and how motion would change them."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Floats, Ints
from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.imaging.motions import generators
from prepsig.imaging.pyramid import Level
from prepsig.imaging.spline import grid_points

# Images of up to this many voxels cannot spare any.
_FEW_POINTS = 1000
_TILE_VOXELS = 6


@dataclass(frozen=True)
class Template:
    """A blurred reference at n points, linearised in k small rigid motions."""

    points: Floats  # (4, n), in the world
    trust: Floats  # (n,), from 0 to 1
    regressors: Floats  # rows of n: the change under each motion, shadings, the values, and ones
    motions: Floats  # (k, 4, 4) generators, each of which moves the points by 1 mm, RMS


def make_template(
    reference: Image, fwhm_mm: float, max_points: int, directions: Floats
) -> Template:
    """Linearise ``reference`` in the motions within the span of the rows of ``directions``."""
    level = Level(reference, fwhm_mm)
    blurred = level.blur(reference.volumes[0])
    voxels = grid_points(level.shape)
    points = level.affine.astype(np.float32) @ voxels
    values, trust = blurred.sample(np.eye(4), points)
    if not _has_contrast(values[trust > 0]):
        raise InputError("The reference image is blank, so nothing can be aligned to it.")
    gradient = blurred.gradient(np.eye(4), points)
    chosen = _steepest(trust * np.linalg.norm(gradient, axis=0), max_points)
    points, values, trust = points.take(chosen, axis=1), values[chosen], trust[chosen]

    motions = generators(directions, points)
    changes = ((motions @ points)[:, :3] * gradient[:, chosen]).sum(axis=1)
    changes = _without_local_gain(changes, values, trust, voxels[:3, chosen])
    shading = values * _ramps(directions, points)
    scaled = np.vstack([changes, shading, values - values.mean()]) / values.std()
    regressors = np.ascontiguousarray([*scaled, np.ones(len(chosen))], np.float32)
    return Template(points, trust, regressors, motions)


def _has_contrast(values: Floats) -> bool:
    return len(values) > 0 and bool(np.ptp(values) > 1e-4 * np.abs(values).max())


def _steepest(slopes: Floats, limit: int) -> Ints:
    """Up to ``limit`` indices, spread evenly over the steepest third of the points."""
    count = max(len(slopes) // 3, min(len(slopes), _FEW_POINTS))
    steep = np.sort(np.argpartition(-slopes, count - 1)[:count])
    return steep[np.linspace(0, count - 1, min(count, limit)).astype(int)]


def _ramps(directions: Floats, points: Floats) -> Floats:
    """Gains that rise across the head, as they do when it lies differently in the coil."""
    positions = directions @ points[:3]
    return (positions - positions.mean(axis=1, keepdims=True)) / np.ptp(positions)


def _without_local_gain(changes: Floats, values: Floats, trust: Floats, voxels: Floats) -> Floats:
    """Remove from each motion's effect whatever a gain on a small tile of voxels would also do.

    Activation is such a gain, and then no longer looks like motion. This is the
    projection of Hager and Belhumeur (1998), which costs nothing at each step.
    """
    corners = (voxels // _TILE_VOXELS).astype(int)
    tiles = np.ravel_multi_index(tuple(corners), corners.max(axis=1) + 1)
    weighted = trust * values.astype(np.float64)
    energy = np.bincount(tiles, weighted * values)
    gains = np.array([np.bincount(tiles, weighted * change) for change in changes])
    return changes - (gains / np.where(energy > 0, energy, 1))[:, tiles] * values

"""Rigid registration to a running mean, of volumes whose contrast differs from place to place.

The head is cut into small tiles. Within one, a volume is taken to be the mean times any gain,
plus a ramp. A change of contrast can do that much; what is left over is motion. Weighting each
tile by its own misfit makes the cost a local mutual information.

A change of contrast also seems to move blurred edges: as activity passes from the cortex to the
white matter, the brain shrinks. Where one side of the head shows that better than the other, it
would pass for a shift. So a swelling of all bright parts is fitted beside the motions, and ignored.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from prepsig.arrays import Floats, Ints
from prepsig.imaging.image import Image
from prepsig.imaging.motions import generators, moved_by, nudges
from prepsig.imaging.pyramid import Blurred
from prepsig.imaging.spline import grid_points

_MAX_STEPS = 25
# A tile belongs to the head if its mean is above this share of the bright tiles'.
_HEAD_LEVEL = 0.1
# Blur leaves about this many independent values in a tile.
_FREEDOM = 10
_NUDGE_MM = 6.0
_MIN_POINT_WEIGHT = 0.01


class Peak(NamedTuple):
    """The tiles' mean correlation at a pose, its mean a nudge away, and its standard error."""

    height: float
    nearby: float
    chance: float


class Mosaic:
    """A weighted mean of aligned volumes, in tiles of ``side``³ points that cover ``head``."""

    def __init__(self, head: Image, spacing_mm: float, side: int) -> None:
        to_world, grid, stencils = _tiling(head, spacing_mm, side)
        used = np.zeros(grid.shape[1], bool)
        used[stencils] = True
        self._stencils = (used.cumsum() - 1)[stencils]
        self._points = np.ascontiguousarray(to_world @ grid[:, used], np.float32)
        self.clear()

        self.spacing_mm = spacing_mm
        self.points = self._points.take(self._stencils[0].ravel(), axis=1)
        cubes, ends = self.points.reshape(4, -1, side, side, side), slice(None, None, side - 1)
        self.corners = cubes[:, :, ends, ends, ends].reshape(4, -1)
        centres = cubes.mean(axis=(2, 3, 4))
        self.motions = generators(np.eye(3), centres)
        # (tiles, 3, motions): by how many points each motion moves each tile along each axis.
        self.shifts = (np.linalg.inv(to_world)[:3] @ self.motions @ centres).transpose(2, 1, 0)
        within = grid_points((side,) * 3)
        self.ramps = np.linalg.qr(within.T)[0]
        products = [a * b for a, b in combinations_with_replacement(within, 2)]
        self.quadratics = np.linalg.qr(np.transpose(products))[0]

    def clear(self) -> None:
        self._sum, self._coverage = np.zeros((2, self._points.shape[1]), np.float32)
        self._weight = 0.0
        self._missing_weight = np.zeros_like(self._sum)

    def add(self, volume: Blurred, pose: Floats, weight: float) -> None:
        """Take in the volume, or with a negative weight take it out again."""
        values, trust = volume.sample(pose, self._points)
        if volume.known is not None:
            # Each point is the mean of the volumes that measured it, or of all if none did.
            measured = trust.clip(_MIN_POINT_WEIGHT, 1)
            values = values * measured
            self._missing_weight += np.float32(weight) * (1 - measured)
        self._sum += np.float32(weight) * values
        self._coverage += np.float32(weight) * trust
        self._weight += weight

    def target(self) -> "Target":
        around = (self._sum / (np.float32(self._weight) - self._missing_weight))[self._stencils]
        detail = _residuals(around[0], self.ramps)
        contrast = _length(detail)
        pattern = detail / contrast
        rises = around[1:4] - around[4:]
        slopes = _residuals(rises, self.ramps) / (2 * contrast)
        slopes -= _dot(slopes, pattern) * pattern
        basis = np.stack([pattern, *slopes], axis=1)
        grams = basis[:, 1:] @ basis[:, 1:].transpose(0, 2, 1)
        steepness = np.sqrt((rises**2).sum(axis=0)).mean(axis=1) + 1e-30
        swelling = rises.mean(axis=2) / (steepness * self.spacing_mm)
        shifts = np.dstack([self.shifts, swelling.T])
        curvatures = shifts.transpose(0, 2, 1) @ grams @ shifts
        # Where some volumes ended, their edge would be a feature of the mean.
        trust = (self._coverage[self._stencils[0]].min(axis=1) / self._weight).clip(0, 1) ** 4
        return Target(self, basis, contrast[:, 0].astype(np.float64), shifts, curvatures, trust)


@dataclass(frozen=True)
class Target:
    """A mosaic's mean at one moment, linearised in its motions. Poses take it to a volume."""

    mosaic: Mosaic
    basis: Floats  # (tiles, 4, points): the pattern, of length 1, and its slope along each axis
    contrast: Floats  # (tiles,): the pattern's length in the mean
    shifts: Floats  # (tiles, 3, motions + 1): the mosaic's, and those of the swelling
    curvatures: Floats  # (tiles, motions + 1, motions + 1)
    trust: Floats  # (tiles,)

    def align(self, volume: Blurred, pose: Floats, tolerance_mm: float) -> Floats:
        """Improve ``pose`` by inverse compositional Gauss-Newton steps."""
        for _ in range(_MAX_STEPS):
            step_mm = self._tile_steps(volume, pose).sum(axis=1)
            size_mm = float(np.linalg.norm(step_mm))
            # Far from the fit the gains are too low, and so the steps too long.
            step_mm /= max(size_mm / self.mosaic.spacing_mm, 1)
            pose = pose @ moved_by(-step_mm, self.mosaic.motions)
            if size_mm < tolerance_mm:
                break
        return pose

    def errors_mm2(self, volume: Blurred, pose: Floats) -> Floats:
        """The variance of a step in each motion, from how the tiles disagree (a sandwich)."""
        return (self._tile_steps(volume, pose) ** 2).sum(axis=1)

    def response(self, volume: Blurred, pose: Floats) -> Floats:
        """For each motion, the share of a small displacement from ``pose`` that a step takes back.

        Noise in the mean passes for detail, which shortens the steps and hides part of the error.
        """
        by_mm = self.mosaic.spacing_mm / 2
        nudged = pose @ nudges(self.mosaic.motions, by_mm)
        steps_mm = np.array([self._tile_steps(volume, other).sum(axis=1) for other in nudged])
        forwards, backwards = np.split(steps_mm, 2)
        return np.diag(forwards - backwards) / (2 * by_mm)

    def likeliest(self, volume: Blurred, poses: list[Floats]) -> Floats:
        trusts = [self._tile_trust(volume, pose) for pose in poses]
        return poses[int((self._correlations(volume, poses) * trusts).sum(axis=1).argmax())]

    def peak(self, volume: Blurred, pose: Floats) -> Peak:
        trust = self._tile_trust(volume, pose)
        if (count := trust.sum()) < _FREEDOM:
            return Peak(0, 0, 1)
        poses = [pose, *pose @ nudges(self.mosaic.motions, _NUDGE_MM)]
        correlations = self._correlations(volume, poses)
        height, *nearby = correlations @ trust / count
        chance = np.sqrt(trust @ (correlations[0] - height) ** 2) / count
        return Peak(float(height), float(np.mean(nearby)), float(chance))

    def _correlations(self, volume: Blurred, poses: list[Floats]) -> Floats:
        """(poses, tiles), of the detail that is too fine for the head's mere outline to match."""

        def fine(tiles: Floats) -> Floats:
            detail = _residuals(tiles, self.mosaic.quadratics)
            return detail / _length(detail)

        pattern = fine(self.basis[:, 0])
        return np.array([_dot(pattern, fine(self._values(volume, pose)))[:, 0] for pose in poses])

    def _tile_steps(self, volume: Blurred, pose: Floats) -> Floats:
        """(motions, tiles): each tile's part in the next step."""
        detail = _residuals(self._values(volume, pose), self.mosaic.ramps)
        products = (self.basis @ detail[:, :, None])[:, :, 0].astype(np.float64)
        gains = products[:, 0]
        misfit = (_dot(detail, detail)[:, 0] - gains**2).clip(0)
        # The floor keeps a tile that happens to fit, or is empty, from deciding alone.
        floor = 0.05 * np.median(misfit) + 1e-4 * np.mean(gains**2) + 1e-100
        weights = self._tile_trust(volume, pose) / (misfit + floor)
        weights *= _shrunk(gains, misfit / _FREEDOM, self.contrast, weights)
        pulls = np.einsum("ta,tak->kt", products[:, 1:], self.shifts) * weights
        curvature = np.tensordot(weights * gains, self.curvatures, 1)
        return np.linalg.pinv(curvature, 1e-6)[:-1] @ pulls

    def _values(self, volume: Blurred, pose: Floats) -> Floats:
        return volume.values(pose, self.mosaic.points).reshape(len(self.trust), -1)

    def _tile_trust(self, volume: Blurred, pose: Floats) -> Floats:
        if volume.known is not None:
            _, trust = volume.sample(pose, self.mosaic.points)
            return self.trust * trust.reshape(len(self.trust), -1).min(axis=1)
        inside = volume.level.inside(pose, self.mosaic.corners)
        return self.trust * inside.reshape(-1, 8).min(axis=1)


def _tiling(head: Image, spacing_mm: float, side: int) -> tuple[Floats, Floats, Ints]:
    """A grid's affine, its points, and (7, tiles, side³) indices: the head's and neighbours'."""
    extent_mm = (np.array(head.data.shape) - 1) * head.voxel_mm
    counts = np.maximum(extent_mm // (side * spacing_mm), 2).astype(int)
    # One more point on every side, for the slopes.
    shape = counts * side + 2
    to_voxels = np.diag([*spacing_mm / head.voxel_mm, 1])
    to_voxels[:3, 3] = (extent_mm - (shape - 1) * spacing_mm) / 2 / head.voxel_mm
    grid = grid_points(tuple(shape))
    strides = np.array([1, shape[0], shape[0] * shape[1]])
    firsts = strides @ (1 + side * grid_points(tuple(counts))[:3].astype(int))
    tiles = firsts[:, None] + strides @ grid_points((side,) * 3)[:3].astype(int)
    values = ndimage.map_coordinates(head.data, (to_voxels @ grid)[:3], order=0, mode="nearest")
    levels = np.abs(values[tiles].mean(axis=1))
    tiles = tiles[levels >= _HEAD_LEVEL * np.percentile(levels, 95)]
    return head.affine @ to_voxels, grid, tiles + np.array([0, *strides, *-strides])[:, None, None]


def _shrunk(gains: Floats, variances: Floats, contrast: Floats, weights: Floats) -> Floats:
    """Noisy gains, drawn towards one multiple of the mean's ``contrast`` by empirical Bayes."""
    common = contrast * (weights * gains @ contrast) / (weights @ contrast**2 + 1e-100)
    spread = weights @ ((gains - common) ** 2 - variances) / (weights @ common**2 + 1e-100)
    real = max(float(spread), 0.02) * common**2
    return common + real / (real + variances + 1e-100) * (gains - common)


def _residuals(tiles: Floats, basis: Floats) -> Floats:
    """(…, points of a tile), without what the orthonormal columns of ``basis`` explain."""
    rows = tiles.reshape(-1, len(basis))
    return (rows - rows @ basis @ basis.T).reshape(tiles.shape)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i", first, second)[..., None]


def _length(tiles: Floats) -> Floats:
    lengths = np.sqrt(_dot(tiles, tiles))
    return lengths + 1e-5 * lengths.max() + 1e-30

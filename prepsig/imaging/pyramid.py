"""Blurred and thinned views of a grid, on which registration works from coarse to fine."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.motions import shift
from prepsig.imaging.separable import FWHM_PER_SIGMA, SeparableFilter
from prepsig.imaging.spline import interpolate, prefilter


def thick_axes(image: Image) -> Bools:
    """The axes with enough voxels to show movement along them."""
    return np.array(image.data.shape[:3]) > 3


def thinned(image: Image, fwhm_mm: float) -> Image:
    """A finite image or series, blurred, on as few voxels as that needs."""
    blurs, _, steps = _thinning(image, fwhm_mm)
    shape = (*map(len, blurs), *image.data.shape[3:])
    thin = Image(np.empty(shape, np.float32, order="F"), image.affine @ np.diag([*steps, 1]))
    blur = SeparableFilter(blurs)
    for volume, target in zip(image.volumes, thin.volumes, strict=True):
        target[...] = blur(volume)
    return thin


class Level:
    """The grid of ``image``, blurred by ``fwhm_mm``, with only as many voxels as that needs."""

    def __init__(self, image: Image, fwhm_mm: float) -> None:
        blurs, sigmas, steps = _thinning(image, fwhm_mm)
        kept = np.array([len(blur) for blur in blurs])
        self.shape = tuple(kept)
        self.affine = image.affine @ np.diag([*steps, 1])
        self.to_knots = SeparableFilter(prefilter(len(blur)) @ blur for blur in blurs)
        self._to_voxels = np.linalg.inv(self.affine)
        # Near an edge the blur lacks what lies beyond. A thin axis is all edge, and is kept whole.
        margins = np.where(thick_axes(image), sigmas / steps, -1.5)
        self._centre = (kept - 1) / 2
        self._reach = (self._centre - margins).astype(np.float32)[:, None]

    def to_voxels(self, transform: Floats) -> Floats:
        return self._to_voxels @ transform

    def inside(self, transform: Floats, points: Floats) -> Floats:
        """1 for world points ``transform @ points`` inside the grid, falling to 0 at its edge."""
        from_centre = self.to_voxels(transform)[:3]
        from_centre[:, 3] -= self._centre
        depth = self._reach - np.abs(from_centre.astype(np.float32) @ points)
        return depth.min(axis=0).clip(0, 1)

    def blur(self, volume: Floats) -> "Blurred":
        finite = np.isfinite(volume)
        if finite.all():
            return Blurred(self, self.to_knots(volume), None)
        known = self.to_knots(finite.astype(np.float32))
        return Blurred(self, self.to_knots(np.where(finite, volume, np.float32(0))), known)


@dataclass(frozen=True)
class Blurred:
    """Splines through a blurred volume and, if it has non-finite voxels, the share of the rest."""

    level: Level
    knots: Floats
    known: Floats | None

    def sample(self, transform: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The values at world points ``transform @ points``, and the trust in each, from 0 to 1."""
        values, known = self._interpolate(transform, points)
        trust = self.level.inside(transform, points)
        return values, trust if known is None else trust * (2 * known - 1).clip(0, 1) ** 4

    def values(self, transform: Floats, points: Floats) -> Floats:
        return self._interpolate(transform, points)[0]

    def gradient(self, transform: Floats, points: Floats) -> Floats:
        """(3, n) at ``transform @ points``, per millimetre along the world's axes."""
        step_mm = 0.05 * np.linalg.norm(self.level.affine[:3, :3], axis=0).min()
        differences = [
            self.values(shift(step) @ transform, points)
            - self.values(shift(-step) @ transform, points)
            for step in step_mm * np.eye(3)
        ]
        return np.array(differences) / (2 * step_mm)

    def linearised(self, transform: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The values, and a gradient by forward differences, which costs half of ``gradient``."""
        values = self.values(transform, points)
        step_mm = 0.01 * float(np.linalg.norm(self.level.affine[:3, :3], axis=0).min())
        ahead = [self.values(shift(step) @ transform, points) for step in step_mm * np.eye(3)]
        return values, (np.array(ahead) - values) / step_mm

    def _interpolate(self, transform: Floats, points: Floats) -> tuple[Floats, Floats | None]:
        matrix = self.level.to_voxels(transform)
        values = interpolate(self.knots, matrix, points)
        if self.known is None:
            return values, None
        # Normalised convolution, so that a hole in the data is not an edge to align.
        known = interpolate(self.known, matrix, points).clip(0.5, None)
        return values / known, known


def blurred(image: Image, fwhm_mm: float) -> Blurred:
    return Level(image, fwhm_mm).blur(image.volumes[0])


def _thinning(image: Image, fwhm_mm: float) -> tuple[list[Floats], Floats, Floats]:
    """For each axis, the matrix that blurs and thins it, and its sigma and step in voxels."""
    sizes = np.array(image.data.shape[:3])
    # Blur that is wide for its axis would leave no voxel clear of the edges.
    sigmas = np.minimum(fwhm_mm / FWHM_PER_SIGMA / image.voxel_mm, sizes / 12)
    kept = np.minimum(sizes, np.ceil((sizes - 1) / (1.5 * sigmas)).astype(int) + 1)
    steps = np.maximum(sizes - 1, 1) / np.maximum(kept - 1, 1)
    return list(map(_blur_matrix, sizes, kept, sigmas)), sigmas, steps


def _blur_matrix(size: int, kept: int, sigma: float) -> Floats:
    distances = np.linspace(0, size - 1, kept)[:, None] - np.arange(size)
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)

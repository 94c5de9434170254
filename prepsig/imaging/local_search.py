"""The coarse-to-fine search for the pose that maximizes local correlation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from prepsig.arrays import Floats
from prepsig.imaging.ascent import Objective
from prepsig.imaging.image import Image
from prepsig.imaging.local_correlation import LocalCorrelation, make_patches
from prepsig.imaging.motions import distance_mm, generators, nudges, shift
from prepsig.imaging.pyramid import Blurred

_BRAIN_DIAMETER_MM = 150.0
_CENTER_ERROR_MM = 10.0
# Slices are often tilted about the left-right axis, and seldom about the others.
_MAX_ROTATION_DEGREES = np.array([35.0, 20.0, 20.0])
_SCREENED_COUNT, _COARSE_COUNT, _START_COUNT = 1500, 40, 12
_FINE_SIDE_MM, _MEDIUM_SIDE_MM = 18.0, 28.0
_DUPLICATE_MM, _NEIGHBOR_MM = 5.0, 12.0


class LocalSearch:
    """Poses map the world of a functional image to that of the T1w.

    Parameters
    ----------
    image : Image
        The functional volume.
    image_levels, t1w_levels : tuple of Blurred
        The coarse and the fine level of each image.
    t1w_max : float
        The upper end of the T1w's intensities.
    points : ndarray of shape (4, n)
        World points of ``image`` in and around the head, in random order.
    """

    def __init__(
        self,
        image: Image,
        image_levels: tuple[Blurred, Blurred],
        t1w_levels: tuple[Blurred, Blurred],
        t1w_max: float,
        points: Floats,
    ) -> None:
        self._image, self._t1w_max = image, t1w_max
        self._levels = list(zip(image_levels, t1w_levels, strict=True))
        candidates = np.ascontiguousarray(points[:, :3000])
        values = image_levels[0].values(np.eye(4), candidates)
        low, high = np.percentile(values, [1, 90])
        self._centers = candidates[:, values >= low + 0.25 * (high - low)]

    @cached_property
    def fine(self) -> Objective:
        """On small patches all over the head."""
        return self._make_objective(1, _FINE_SIDE_MM, patch_count=300)

    @cached_property
    def interior(self) -> Objective:
        """On the more uniform half of the small patches, which excludes the edge of the brain.

        The edge matches that of any head. The folds of the cortex match only the same head's.
        """
        return self._make_objective(1, _FINE_SIDE_MM, patch_count=300, interior_only=True)

    @cached_property
    def _medium(self) -> Objective:
        return self._make_objective(1, _MEDIUM_SIDE_MM, patch_count=100)

    @cached_property
    def _medium_interior(self) -> Objective:
        return self._make_objective(1, _MEDIUM_SIDE_MM, patch_count=100, interior_only=True)

    def refine(self, starts: Sequence[Floats]) -> Floats:
        """Return the best of the local optima that are reached from ``starts``, each (4, 4)."""
        # The edge of the brain attracts from further away, but dropout displaces it.
        objectives = self._medium, self._medium_interior
        optima = [
            o.maximize(pose, 0.5) for pose in self._drop_duplicates(starts) for o in objectives
        ]
        best = max(optima, key=lambda pose: self.fine.evaluate(pose) + self.interior.evaluate(pose))
        return self.fine.maximize(best, 0.1)

    def find_starts(self, t1w_center: Floats) -> list[Floats]:
        """Search every position that the field of view can have in a brain at ``t1w_center``."""
        centers = self._centers[:3]
        axes = np.linalg.eigh(np.cov(centers))[1]
        low, high = np.percentile(axes.T @ centers, [1, 99], axis=1)
        range_mm = (_BRAIN_DIAMETER_MM - (high - low)).clip(0) / 2 + _CENTER_ERROR_MM
        draws = np.random.default_rng(0).uniform(-1, 1, (2, _SCREENED_COUNT, 3))
        rotations = Rotation.from_rotvec(draws[0] * _MAX_ROTATION_DEGREES, degrees=True)
        poses = np.tile(shift(t1w_center), (_SCREENED_COUNT, 1, 1))
        poses[:, :3, :3] = rotations.as_matrix()
        poses[:, :3, 3] -= rotations.apply(((low + high) / 2 + draws[1] * range_mm) @ axes.T)

        coarse = self._make_objective(0, side_mm=44, patch_count=40)
        screened = sorted(poses, key=coarse.evaluate, reverse=True)[:_COARSE_COUNT]
        optima = [coarse.maximize(pose, 1) for pose in screened]
        optima.sort(key=self._medium.evaluate, reverse=True)
        # The outline of the head dominates the coarse level, and leaves its optimum imprecise.
        neighbors = optima[0] @ nudges(generators(np.eye(3), self._centers), _NEIGHBOR_MM)
        return [*self._drop_duplicates(optima)[:_START_COUNT], *neighbors]

    def _make_objective(
        self, level: int, side_mm: float, patch_count: int, interior_only: bool = False
    ) -> Objective:
        image, t1w = self._levels[level]
        candidate_count = 2 * patch_count if interior_only else patch_count
        patches = make_patches(self._image, self._centers[:, :candidate_count], side_mm)
        if interior_only:
            values = image.values(np.eye(4), patches.reshape(4, -1)).reshape(patches.shape[1:])
            order = np.argsort(values.std(axis=1) / (np.abs(values.mean(axis=1)) + 1e-30))
            patches = patches[:, order[: (len(order) + 1) // 2]]
        score = LocalCorrelation(image, patches, self._t1w_max)
        return Objective(score, t1w, score.points)

    def _drop_duplicates(self, poses: Sequence[Floats]) -> list[Floats]:
        distinct: list[Floats] = []
        for pose in poses:
            if all(distance_mm(pose, other, self._centers) > _DUPLICATE_MM for other in distinct):
                distinct.append(pose)
        return distinct

"""A PET scanner: where the head lies in it, how the head moves, and the frames that result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from prepsig.arrays import Floats
from prepsig.simulate.grids import SIGMA_PER_FWHM, Grid, along_axes, voxel_means
from prepsig.simulate.motion import PER_MM, draw_motion, world_matrices
from prepsig.simulate.painting import painted, trilinear
from prepsig.simulate.participant import Participant
from prepsig.simulate.tracer import DECAY_FACTOR, FRAME_DURATION_S, FRAME_START_S

FIELD_OF_VIEW_MM = np.array([256.0, 256, 200])
# The most, along or about each axis, that the brain is from the middle and from the T1w's pose.
POSE_MM, POSE_DEGREES = np.array([15, 15, 6]), np.array([12, 6, 7])
ORIGIN_MM = 40
DRIFT_STEP_S, JUMPS = 10, 3
# A blur this wide hides the difference between working in steps of 1 mm and of 2 mm.
COARSE_FROM_FWHM_MM = 4
# A voxel's variance is this, times activity and decay factor, over duration and volume.
NOISE_BQ_S = 300.0
# The share of each neighbour's noise in a voxel's: neighbours then correlate by 0.37.
NOISE_SHARED = 0.2


@dataclass(frozen=True, eq=False)
class Scan:
    """``matrices`` take the T1w's world to this scan's, one for each frame."""

    grid: Grid
    matrices: Floats
    fwhm_mm: float
    noise: float

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        participant: Participant,
        *,
        shape: tuple[int, int, int],
        fwhm_mm: float,
        noise: float,
        motion_mm: float,
    ) -> "Scan":
        middle_mm = rng.uniform(-ORIGIN_MM, ORIGIN_MM, 3)
        grid = Grid(middle_mm - FIELD_OF_VIEW_MM / 2, FIELD_OF_VIEW_MM, shape)
        place_mm = middle_mm + rng.uniform(-POSE_MM, POSE_MM)
        turn = np.radians(rng.uniform(-POSE_DEGREES, POSE_DEGREES))
        pose = world_matrices(np.r_[place_mm, turn][None])
        motion = world_matrices(motion_mm * _draw_unit_motion(rng))
        matrices = pose @ motion @ from_matvec(np.eye(3), -participant.centre_mm)
        return cls(grid, matrices, fwhm_mm, noise)

    def frames(
        self, rng: np.random.Generator, participant: Participant, curves: Floats
    ) -> Iterator[Floats]:
        """Each frame in Bq/mL, from the regions' activities (frames × regions)."""
        step_mm = 2 if self.fwhm_mm >= COARSE_FROM_FWHM_MM else 1
        low_mm, high_mm = self._head_box(participant)
        fine, _ = self.grid.divided(step_mm).around(low_mm, high_mm)
        box, slices = self.grid.around(low_mm - self.fwhm_mm, high_mm + self.fwhm_mm)
        # Variances: means over blocks of 1 mm labels, trilinear weights, and points taken as cells.
        already = (step_mm**2 - 2) / 12 + step_mm**2 / 6 + step_mm**2 / 12
        variance = (SIGMA_PER_FWHM * self.fwhm_mm) ** 2 - already
        weights = voxel_means(fine, box, np.sqrt(max(variance, 0)))
        to_head = np.linalg.inv(self.matrices @ participant.grid.divided(step_mm).affine)
        for matrix, activities, per_bq in zip(to_head, curves, self._variances(), strict=True):
            head = painted(participant.labels, activities, step_mm)
            image = along_axes(weights, trilinear(head, matrix @ fine.affine, fine.shape))
            if self.noise:
                image += np.sqrt(float(per_bq) * image) * _correlated_noise(rng, box.shape)
            frame = np.zeros(self.grid.shape, np.float32)
            frame[slices] = image
            yield frame

    def ceiling(self, curves: Floats) -> float:
        """A value in Bq/mL that no voxel exceeds, but by noise of seven standard deviations."""
        peaks = curves.max(axis=1)
        return float(np.max(peaks + 7 * np.sqrt(self._variances() * peaks)))

    def _variances(self) -> Floats:
        """For each frame, a voxel's variance for each Bq/mL in it."""
        voxel_ml = np.prod(self.grid.zooms) / 1000
        return self.noise**2 * NOISE_BQ_S * DECAY_FACTOR / (FRAME_DURATION_S * voxel_ml)

    def _head_box(self, participant: Participant) -> tuple[Floats, Floats]:
        """The corners of a box that holds the head in every frame."""
        step, margin_mm = 6, 9
        voxels = step * np.argwhere(participant.labels[::step, ::step, ::step])
        points = [apply_affine(m @ participant.grid.affine, voxels) for m in self.matrices]
        low = np.min([cloud.T.copy().min(axis=1) for cloud in points], axis=0)
        high = np.max([cloud.T.copy().max(axis=1) for cloud in points], axis=0)
        return low - margin_mm, high + margin_mm


def _draw_unit_motion(rng: np.random.Generator) -> Floats:
    """Drift and jumps (frames × 6), 1 mm from the first frame as a root mean square over time."""
    middles_s = FRAME_START_S + FRAME_DURATION_S // 2
    end_s = int(FRAME_DURATION_S.sum())
    drift = draw_motion(rng, end_s // DRIFT_STEP_S, rms_mm=1, start_mm=0)
    rests = draw_motion(rng, JUMPS + 1, rms_mm=1, start_mm=0)
    jumps_s = np.sort(rng.uniform(0, end_s, JUMPS))
    motion = drift[middles_s // DRIFT_STEP_S] + rests[np.searchsorted(jumps_s, middles_s)]
    squares = np.sum((motion / PER_MM) ** 2, axis=1)
    return motion / np.sqrt(np.average(squares, weights=FRAME_DURATION_S))


def _correlated_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Gaussian noise of unit variance."""
    sharing = [np.eye(n) + NOISE_SHARED * (np.eye(n, k=1) + np.eye(n, k=-1)) for n in shape]
    weights = [matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in sharing]
    return along_axes(weights, rng.standard_normal(shape, dtype=np.float32))

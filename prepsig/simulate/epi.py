"""A participant as an EPI sees them: where the head lies, and its T2*-weighted signal."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec

from prepsig.arrays import Floats
from prepsig.simulate.grids import Grid, along_axes, voxel_means
from prepsig.simulate.motion import world_matrices
from prepsig.simulate.painting import painted
from prepsig.simulate.participant import Participant
from prepsig.simulate.sampling import smoothly_sampled
from prepsig.simulate.zones import AIR, BONE, CODES, CSF, SCALP, WHITE

GREY_MATTER = 1000.0
# Relative to grey matter's signal.
T2_STAR = {AIR: 0, BONE: 0.04, SCALP: 0.25, CSF: 1.4, WHITE: 0.75}
# A Gaussian's SD. Sharper edges would alias, and then no interpolation could undo the motion.
BLUR_VOXELS = 0.6
# The brain's distance from its place in the T1w, and the most that it is turned about each axis.
POSE_MM, POSE_DEGREES = 10, 4
# The pitches among which slices are planned, so that the brain needs as few as it can.
PITCHES_DEGREES = (-6, -3, 3, 6)
BLOCK_MM = 2


def place(rng: np.random.Generator, participant: Participant) -> tuple[Participant, Floats]:
    """The participant in a new T1w world, and the matrix from there to the EPI's world.

    The brain then lies in the middle of a field of view around the EPI's origin.
    """
    step, grid = 3, participant.grid
    voxels = step * np.argwhere(participant.labels[::step, ::step, ::step] >= WHITE)
    points = voxels + grid.affine[:3, 3]
    roll, yaw = rng.uniform(-POSE_DEGREES, POSE_DEGREES, 2)
    turns = np.radians([[0, 0, 0, pitch, roll, yaw] for pitch in PITCHES_DEGREES])
    rotations = world_matrices(turns)[:, :3, :3]
    turned = np.einsum("pij,nj->pin", rotations, points)
    best = np.ptp(turned[:, 2], axis=1).argmin()
    middle_mm = np.einsum("ij,i->j", rotations[best], turned[best].min(1) + turned[best].max(1)) / 2
    offset_mm = rng.normal(size=3)
    offset_mm *= POSE_MM / np.linalg.norm(offset_mm)
    shift_mm = np.rint(offset_mm - middle_mm)
    moved = replace(
        participant,
        grid=replace(grid, corner_mm=grid.corner_mm + shift_mm),
        centre_mm=participant.centre_mm + shift_mm,
    )
    pose = from_matvec(rotations[best]) @ from_matvec(np.eye(3), -middle_mm - shift_mm)
    return moved, pose


@dataclass(frozen=True, eq=False)
class Epi:
    """``pose`` takes the T1w's world to that of ``grid``, with the head at rest."""

    participant: Participant
    pose: Floats
    grid: Grid

    @property
    def fine(self) -> Grid:
        """Along the T1w's axes, with half the EPI's voxel size, and room for the blur."""
        head, zooms = self.participant.grid, self.grid.zooms / 2
        shape = np.ceil(head.size_mm / zooms).astype(int) + 8
        return Grid(head.corner_mm - 4 * zooms, shape * zooms, tuple(shape.tolist()))

    def signal(self) -> Floats:
        """The T2*-weighted head, for `seen`."""
        return self.blurred(
            GREY_MATTER * np.array([T2_STAR.get(code, 1) for code in CODES.tolist()])
        )

    def share(self, codes: np.ndarray) -> Floats:
        """How much of each voxel has one of the codes marked in ``codes``, at rest."""
        return self.seen(self.blurred(codes.astype(float)), np.eye(4))

    def blurred(self, values: Floats) -> Floats:
        """On the fine grid, the head with a value for each code, so smooth that it cannot alias."""
        blocks, fine = self.participant.grid.divided(BLOCK_MM), self.fine
        # Variances: means over blocks, blocks taken as cells, fine voxels, and `smoothly_sampled`.
        already = BLOCK_MM**2 / 6 + fine.zooms**2 * (1 / 12 + 1 / 4)
        sigmas_mm = np.sqrt(np.maximum((BLUR_VOXELS * self.grid.zooms) ** 2 - already, 0))
        weights = [voxel_means(blocks, fine, sigma)[axis] for axis, sigma in enumerate(sigmas_mm)]
        return along_axes(weights, painted(self.participant.labels, values, BLOCK_MM))

    def seen(self, blurred: Floats, motion: Floats) -> Floats:
        """A blurred head on the EPI's grid, after ``motion`` has taken it from rest."""
        to_fine = np.linalg.inv(motion @ self.pose @ self.fine.affine) @ self.grid.affine
        return smoothly_sampled(blurred, to_fine, self.grid.shape)


def slice_times(slices: int, tr: float) -> Floats:
    """Seconds from a volume's start: slices 0, 2, 4, … and then 1, 3, 5, …, spread over the TR."""
    order = np.r_[0:slices:2, 1:slices:2]
    return np.round(np.argsort(order) * tr / slices, 6)

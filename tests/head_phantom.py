"""An analytic head, evaluated at moved coordinates: known motion with no interpolation at all."""

import numpy as np
from scipy.spatial.transform import Rotation

BRAIN_RADII_MM = np.array([66.0, 82.0, 56.0])
# Centre, radii and contrast of the ventricles and of a patch of signal loss.
_BLOBS = [
    ((-11, 2, 8), (6, 24, 9), 0.6),
    ((12, -3, 6), (7, 20, 8), 0.6),
    ((4, 58, -32), (22, 18, 16), -0.7),
]
_ACTIVE = ((30, -58, 10), (24, 20, 22))


def grid_affine(shape, voxel_mm, tilt_degrees=(0, 0, 0)):
    """The affine of a grid that is centred on the head."""
    affine = rigid_matrix((0, 0, 0), tilt_degrees) @ np.diag([*np.broadcast_to(voxel_mm, 3), 1.0])
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return affine


def rigid_matrix(shift_mm, degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift_mm
    return matrix


def random_pose(rng, mm, degrees):
    """A shift and a turn of exactly these sizes, in random directions."""
    shift, axis = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
    return rigid_matrix(mm * shift, degrees * axis)


def world_points(shape, affine):
    """(3, voxels), in C order."""
    return affine[:3, :3] @ np.indices(shape).reshape(3, -1) + affine[:3, 3:]


def brain_voxels(shape, affine):
    radii = np.linalg.norm(world_points(shape, affine) / BRAIN_RADII_MM[:, None], axis=0)
    return (radii < 1).reshape(shape)


def head(shape, affine, pose=None, activation=0.0):
    """The head after the movement ``pose``: about 1000 in the brain, 0 in the air.

    ``activation`` is the fractional change of a large region at one side of the brain's edge.
    """
    to_head = affine if pose is None else np.linalg.inv(pose) @ affine
    points = world_points(shape, to_head).astype(np.float32)
    brain = _ellipsoid(points, (0, 0, 0), BRAIN_RADII_MM)
    scalp = _ellipsoid(points, (0, 0, 0), BRAIN_RADII_MM + 13)
    scalp -= _ellipsoid(points, (0, 0, 0), BRAIN_RADII_MM + 8)
    tissue = 1 + 0.2 * np.tanh(_folds(points))
    for centre, radii, contrast in _BLOBS:
        tissue += contrast * _ellipsoid(points, centre, radii)
    tissue *= 1 + activation * _ellipsoid(points, *_ACTIVE)
    return (1000 * brain * tissue + 250 * scalp).reshape(shape)


def scan(shape, affine, poses, rng, noise=15.0):
    """(x, y, z, t) magnitude images of the head in each pose, with Rician noise."""
    return np.stack([with_noise(head(shape, affine, p), rng, noise) for p in poses], axis=-1)


def with_noise(volume, rng, noise):
    real, imaginary = noise * rng.standard_normal((2, *volume.shape), np.float32)
    return np.hypot(volume + real, imaginary)


def error_mm(estimated, true, points=None):
    """For each pair of transforms, the RMS distance between where they put the brain's points."""
    if points is None:
        shape = (15, 15, 15)
        affine = grid_affine(shape, 12)
        points = world_points(shape, affine)[:, brain_voxels(shape, affine).ravel()]
    difference = (np.asarray(estimated) - np.asarray(true))[..., :3, :]
    apart = difference[..., :3] @ points + difference[..., 3:]
    return np.sqrt((apart**2).sum(axis=-2).mean(axis=-1))


def _ellipsoid(points, centre, radii):
    """1 inside and 0 outside, with an edge about 4 mm wide."""
    centre, radii = (np.array(v, np.float32)[:, None] for v in (centre, radii))
    depth_mm = (1 - np.linalg.norm((points - centre) / radii, axis=0)) * radii.mean()
    return 0.5 + 0.5 * np.tanh(depth_mm / 2)


def _folds(points):
    """A fixed texture of unit variance, with wavelengths from 12 to 45 mm."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(18, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    waves = 2 * np.pi * directions / rng.uniform(12, 45, (18, 1))
    phases = rng.uniform(0, 2 * np.pi, (18, 1))
    return np.sin(waves.astype(np.float32) @ points + phases.astype(np.float32)).sum(axis=0) / 3

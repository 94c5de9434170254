"""A dynamic PET scan of the ICBM152 head, with known kinetics and poses.

It shares no code with prepsig. ``folder`` is always ``shared / "pet" / "anatomy"``::

    pet = scan(folder, shape=(56, 64, 48), voxel_mm=3.5, motion=wander(rng, 36, 4))
"""

from dataclasses import dataclass
from functools import cache

import nibabel as nib
import numpy as np
from scipy import integrate, ndimage, sparse
from scipy.spatial.transform import Rotation

DURATIONS_S = np.repeat([10.0, 20, 30, 60, 120, 300, 600], [6, 3, 6, 5, 5, 8, 3])
BRAIN_CENTRE_MM = np.array([0.0, -18, 12])
HALF_LIFE_S = 1222.0

# CerebrA ids of the right side; those of the left are 51 higher.
LEFT = 51
CEREBELLUM = [46, 2, 20, 50]
STRIATUM = [4, 21, 49]
THALAMUS = [40]
VENTRICLES = [5, 29, 37, 41]
OTHER_GREY = [19, 25, 26, 27, 48]
OTHER_WHITE = [11, 17, 39]
CORTEX = sorted(
    set(range(1, 52)).difference(
        CEREBELLUM, STRIATUM, THALAMUS, VENTRICLES, OTHER_GREY, OTHER_WHITE
    )
)
WHITE, CSF, SCALP, SKULL, SINUS = range(103, 108)

# Of the reference region, per minute.
K1, K2 = 0.35, 0.1
# BP of the cortex (lowest, highest), striatum, thalamus and white matter.
TRACERS = {
    "cortical": ((0.3, 1.5), 2.5, 2.0, 0.0),
    "raclopride": ((0.0, 0.1), 6.0, 0.3, -0.3),
    "amyloid": ((0.0, 0.1), 0.2, 0.2, 2.0),
}


@dataclass(frozen=True)
class Anatomy:
    """On one 1 mm grid. ``labels`` are CerebrA's, with WHITE, CSF, SCALP, SKULL and SINUS."""

    t1w: np.ndarray
    labels: np.ndarray
    affine: np.ndarray

    @property
    def white(self):
        """The share of white matter in each voxel."""
        inside = np.isin(self.labels, [WHITE, *both_sides(OTHER_WHITE)])
        return ndimage.gaussian_filter(inside.astype(np.float32), 0.6)

    def error_mm(self, estimated, true):
        """The mean distance over the brain between two transforms of the T1w's world, or stacks."""
        coarse = self.labels[::8, ::8, ::8]
        voxels = 8 * np.argwhere((coarse > 0) & (coarse <= WHITE))
        points = self.affine @ np.column_stack([voxels, np.ones(len(voxels))]).T
        return np.linalg.norm((np.asarray(estimated) - true) @ points, axis=-2).mean(axis=-1)


@dataclass(frozen=True)
class Scan:
    data: np.ndarray  # (x, y, z, frames), decay-corrected, in Bq/mL
    affine: np.ndarray
    start: np.ndarray  # seconds
    duration: np.ndarray
    to_pet: np.ndarray  # (frames, 4, 4), from the T1w's world to the PET's
    bp: dict  # by CerebrA id, and WHITE
    tacs: np.ndarray  # (labels, frames), before blur and noise


def scan(
    folder,
    shape=(56, 64, 48),
    voxel_mm=3.5,
    *,
    pose=None,
    motion=None,
    origin_mm=(0, 0, 0),
    tilt_degrees=(0, 0, 0),
    duration=DURATIONS_S,
    first_s=0.0,
    cortical_scale=1.0,
    tracer="cortical",
    asymmetry=(0.0, 0.0),
    fwhm_mm=6.0,
    noise=1.0,
    seed=0,
):
    """Scan the head on a grid whose centre is at ``origin_mm``, its axes turned by the tilt.

    ``pose`` (4, 4) and then ``motion`` (frames, 4, 4) move the brain about its centre, away from
    the grid's. ``asymmetry`` is the change in delivery and BP of the left cortex, and of the front.
    With ``noise`` 1, cortical voxels vary by about 15% at best and 55% in the last frame.
    """
    duration = np.asarray(duration, float)
    start = first_s + np.cumsum(duration) - duration
    delivery, bp, blood = _parameters(folder, tracer, cortical_scale, asymmetry)
    tacs = _frame_means(delivery, bp, blood, start, duration)

    voxel_mm = np.broadcast_to(voxel_mm, 3)
    affine = rigid_matrix(origin_mm, tilt_degrees) @ np.diag([*voxel_mm, 1.0])
    affine[:3, 3] -= affine[:3, :3] @ (np.array(shape) - 1) / 2
    moves = np.broadcast_to(np.eye(4) if motion is None else motion, (len(start), 4, 4))
    moves = moves if pose is None else moves @ pose
    to_pet = rigid_matrix(origin_mm) @ moves @ rigid_matrix(-BRAIN_CENTRE_MM)

    rng = np.random.default_rng(seed)
    counted_s = duration * 0.5 ** ((start + duration / 2) / HALF_LIFE_S)
    data = np.empty((*shape, len(start)), np.float32, order="F")
    for t, matrix in enumerate(to_pet):
        clean = _view(folder, tacs[:, t], np.linalg.inv(matrix) @ affine, shape, fwhm_mm)
        data[..., t] = clean + noise * _noise(rng, clean, counted_s[t], voxel_mm)
    grey = both_sides(CORTEX + CEREBELLUM + STRIATUM + THALAMUS + OTHER_GREY)
    truth = {label: float(bp[label]) for label in sorted([*grey, WHITE])}
    return Scan(data, affine, start, duration, to_pet, truth, tacs)


def rigid_matrix(shift_mm=(0, 0, 0), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift_mm
    return matrix


def wander(rng, frames, largest, still=9):
    """A random walk after ``still`` frames, whose furthest parameter is ``largest`` mm or °."""
    steps = rng.normal(size=(frames, 6))
    steps[: still + 1] = 0
    walk = steps.cumsum(axis=0)
    return np.array([rigid_matrix(p[:3], p[3:]) for p in walk * largest / np.abs(walk).max()])


def both_sides(labels):
    return [*labels, *(label + LEFT for label in labels)]


@cache
def anatomy(folder):
    stored = nib.load(folder / "icbm152_head_T1w.nii.gz")
    t1w = np.asarray(stored.dataobj, np.float32)
    # The stored labels lie half a voxel from the T1w's anatomy on every axis (their midline is at
    # x = −0.5 mm, and its own at 0). The T1w keeps its world, and the labels move to meet it.
    affine = stored.affine @ rigid_matrix((0.5, 0.5, 0.5))
    t1w = ndimage.uniform_filter(t1w, 2, origin=-1)
    labels = np.asarray(nib.load(folder / "cerebra_dseg.nii.gz").dataobj).copy()
    # Closing the cortex takes in the white matter and the sulci. At 2 mm that is quick.
    labelled = labels[::2, ::2, ::2] > 0
    grown = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~labelled) <= 6)
    depth = 2 * (ndimage.distance_transform_edt(grown) - 6)
    depth = depth.astype(np.float32).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    tissues = np.select(
        [(depth > 0) & (t1w > 88), depth > -3, t1w > 45, (t1w > 15) | (depth > -12)],
        np.uint8([WHITE, CSF, SCALP, SKULL]),
    )
    x, _, z = (np.arange(256) + affine[axis, 3] for axis in range(3))
    midline = (np.abs(x) < 4)[:, None, None] & (z > 0)
    tissues[midline & (tissues == CSF) & (depth < 3)] = SINUS
    return Anatomy(t1w, np.where(labels > 0, labels, tissues), affine)


def _parameters(folder, tracer, cortical_scale, asymmetry):
    """Delivery relative to the cerebellum, BP, and blood volume, by label."""
    (lowest, highest), striatum, thalamus, white = TRACERS[tracer]
    rng = np.random.default_rng(0)
    delivery, bp, blood = np.zeros((3, SINUS + 1))
    cortical_bp = cortical_scale * rng.permutation(np.linspace(lowest, highest, len(CORTEX)))
    for labels, r1, binding in [
        (CEREBELLUM, 1, 0),
        (CORTEX, rng.uniform(0.85, 1.1, len(CORTEX)), cortical_bp),
        (STRIATUM, 1.05, striatum),
        (THALAMUS, 1.1, thalamus),
        (OTHER_GREY, 0.75, thalamus / 2),
        (OTHER_WHITE, 0.45, white),
    ]:
        for side in (0, LEFT):
            delivery[np.add(labels, side)], bp[np.add(labels, side)] = r1, binding
    delivery[[WHITE, SCALP, SKULL]], bp[[WHITE, SCALP, SKULL]] = (0.3, 0.1, 0.03), (white, 0, -0.7)
    # Blood within brain tissue would take the regions away from the reference tissue model.
    blood[[SCALP, SKULL, CSF, SINUS]] = 0.04, 0.02, 0.04, 0.7

    cortex = np.array(both_sides(CORTEX))
    fractions, shape, affine = _fractions(folder)
    y = affine[1, 3] + 2 * np.indices(shape)[1].ravel()
    in_front = (fractions.T @ (y - BRAIN_CENTRE_MM[1]))[cortex] > 0
    change = (1 + asymmetry[0] * (cortex > LEFT)) * (1 + asymmetry[1] * in_front)
    delivery[cortex] *= change
    bp[cortex] = (1 + bp[cortex]) * change - 1
    return delivery, bp, blood


def _plasma(minutes):
    t = max(minutes - 0.25, 0)
    tail = 0.09 * np.exp(-0.12 * t) + 0.025 * np.exp(-0.012 * t)
    return 8e4 * (9 * t * np.exp(-4 * t) + tail * (1 - np.exp(-4 * t)))


def _frame_means(delivery, bp, blood, start, duration):
    """Solve dC/dt = R1 K1 Cp − R1 k2 C / (1 + BP), and average C over each frame."""

    def rates(minutes, state):
        tissue, plasma = state[: len(bp)], _plasma(minutes)
        change = delivery * (K1 * plasma - K2 * tissue / (1 + bp))
        return np.concatenate([change, tissue + blood * plasma])

    edges = np.maximum([start, start + duration], 0) / 60
    solution = integrate.solve_ivp(
        rates, (0, edges.max()), np.zeros(2 * len(bp)), dense_output=True, rtol=1e-8, atol=1e-4
    )
    return (solution.sol(edges[1]) - solution.sol(edges[0]))[len(bp) :] / (duration / 60)


@cache
def _fractions(folder):
    """The share of each label in each voxel of a 2 mm grid, and that grid's shape and affine."""
    head = anatomy(folder)
    labels = head.labels[20:236, 12:256, 16:228]
    shape = tuple(size // 2 for size in labels.shape)
    voxels = np.nonzero(labels)
    rows = np.ravel_multi_index([index // 2 for index in voxels], shape)
    entries = np.full(len(rows), 1 / 8, np.float32), (rows, labels[voxels])
    matrix = sparse.csr_array(entries, shape=(np.prod(shape), SINUS + 1))
    return matrix, shape, head.affine @ rigid_matrix((20.5, 12.5, 16.5)) @ np.diag([2, 2, 2, 1])


def _view(folder, activity, to_t1w, shape, fwhm_mm):
    fractions, fine_shape, fine_affine = _fractions(folder)
    fine = (fractions @ activity.astype(np.float32)).reshape(fine_shape)
    # The PET's voxels add their width; the 2 mm grid and linear interpolation have added 1 mm².
    voxel_variance = (to_t1w[:3, :3] ** 2).sum(axis=0).mean() / 12
    sigma_mm = np.sqrt(max((fwhm_mm / 2.355) ** 2 + voxel_variance - 1, 0))
    blurred = _blur_volume(fine, sigma_mm / 2)
    matrix = np.linalg.inv(fine_affine) @ to_t1w
    return ndimage.affine_transform(blurred, matrix, output_shape=shape, order=1)


def _blur_volume(volume, sigma):
    """``ndimage.gaussian_filter`` as one matrix product per axis, which is faster at this size."""
    for size in volume.shape:
        kernel = ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (0, sigma))
        volume = np.tensordot(volume, kernel, (0, 0))
    return volume


def _noise(rng, clean, counted_s, voxel_mm):
    """Correlated over 4 mm, and spread beyond its source, as a reconstruction leaves it."""
    sigmas = 4 / 2.355 / voxel_mm
    field = ndimage.gaussian_filter(rng.standard_normal(clean.shape, np.float32), sigmas)
    # Before the tracer arrives, the solver's error can leave the activity just below zero.
    variance = (clean + 0.1 * np.percentile(clean[::2, ::2, ::2], 95)).clip(0) / counted_s
    large_voxels = np.prod(np.maximum(voxel_mm / 4, 1))
    return 240 * np.sqrt(variance / large_voxels) * field / field.std()

"""Motion correction of PET frames, against the poses that a phantom was scanned in."""

from dataclasses import replace

import head_phantom
import numpy as np
import pet_phantom as phantom
import pytest

from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.imaging.motions import generators
from prepsig.imaging.steadying import steadied
from prepsig.pet import motion
from prepsig.pet.frames import Frames


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "pet" / "anatomy"


@pytest.fixture(scope="module")
def moving(folder):
    """Drift, a lasting jump of 15 mm, and a nod in one frame, far from the origin and oblique."""
    moves = phantom.wander(np.random.default_rng(1), 36, 4)
    moves[22:] = phantom.rigid_matrix((9, -9, 8), (5, 3, -4)) @ moves[22:]
    moves[31] = phantom.rigid_matrix((0, 4, -6), (-7, 0, 0)) @ moves[31]
    return phantom.scan(folder, motion=moves, origin_mm=(200, -700, 900), tilt_degrees=(8, 0, 5))


def inputs(scan):
    return Image(scan.data, scan.affine), Frames(scan.start, scan.duration)


def reference_frame(series, frames):
    _, quality = motion._signal_and_quality(series)
    return motion._reference(quality, motion._usable(quality, frames))


def errors_mm(folder, scan):
    reference = reference_frame(*inputs(scan))
    transforms = motion.rigid(*inputs(scan))
    np.testing.assert_allclose(transforms[reference], np.eye(4), atol=1e-9)
    return phantom.anatomy(folder).error_mm(transforms @ scan.to_pet[reference], scan.to_pet)


def with_frame(scan, t, volume):
    data = scan.data.copy("F")
    data[..., t] = volume
    return replace(scan, data=data)


def dual_window(folder, early_s, late_s):
    """An amyloid scan that resumes at 90 minutes, with the head in a new place."""
    early = phantom.scan(folder, duration=early_s, tracer="amyloid")
    pose = phantom.rigid_matrix((10, -12, 15), (10, -5, 6))
    # Less noise than carbon-11 would leave, as with fluorine-18.
    late = phantom.scan(
        folder, duration=late_s, tracer="amyloid", first_s=5400, pose=pose, noise=0.25, seed=7
    )
    joined = {
        name: np.concatenate([getattr(early, name), getattr(late, name)], axis)
        for name, axis in [("data", 3), ("start", 0), ("duration", 0), ("to_pet", 0)]
    }
    return replace(early, **joined)


@pytest.mark.parametrize(
    ("settings", "limit_mm"),
    [
        ({}, 0.3),
        ({"asymmetry": (-0.3, 0.3)}, 0.3),
        ({"tracer": "raclopride"}, 0.3),
        ({"tracer": "amyloid"}, 0.3),
    ],
)
def test_changing_contrast_is_not_taken_for_motion(folder, settings, limit_mm):
    assert errors_mm(folder, phantom.scan(folder, seed=3, **settings)).max() < limit_mm


def test_triple_noise_feigns_little_motion(folder):
    errors = errors_mm(folder, phantom.scan(folder, seed=3, noise=3))
    assert errors.mean() < 0.3
    assert errors.max() < 0.5


@pytest.mark.parametrize(
    ("early_s", "late_s", "limit_mm"),
    [([30] * 4 + [60] * 4, [300] * 4, 0.75), ([300], [1200], 0.5), ([30] * 4, [1200], 1)],
)
def test_two_windows_of_opposite_contrast_are_bridged(folder, early_s, late_s, limit_mm):
    scan = dual_window(folder, early_s, late_s)
    assert errors_mm(folder, scan).max() < limit_mm


def test_a_window_that_cannot_be_aligned_is_an_error(folder):
    scan = dual_window(folder, [300, 300], [600, 600])
    scan.data[..., :2] = scan.data[:, :, ::-1, :2]
    with pytest.raises(InputError, match="could not be aligned"):
        motion.rigid(*inputs(scan))


@pytest.mark.parametrize(
    ("duration", "settings", "limit_mm"),
    [
        ([1800] * 2, {}, 0.3),
        ([600, 4800], {"tracer": "amyloid"}, 0.3),
        ([300, 900, 2400], {"tracer": "raclopride", "noise": 0}, 0.3),
        ([900] * 4, {"shape": (40, 46, 36), "voxel_mm": 5, "noise": 3}, 1),
        ([300] * 4, {"tracer": "amyloid", "first_s": 3000, "noise": 3}, 2),
    ],
)
def test_scans_of_few_frames_are_aligned(folder, duration, settings, limit_mm):
    moves = phantom.wander(np.random.default_rng(1), len(duration), 4, still=0)
    scan = phantom.scan(folder, duration=duration, motion=moves, **settings)
    assert errors_mm(folder, scan).max() < limit_mm


def test_drift_and_jumps_are_recovered(folder, moving):
    errors = errors_mm(folder, moving)
    assert errors.mean() < 0.35
    assert errors.max() < 0.75


def test_slow_drift_is_not_smoothed_away_or_taken_for_kinetics(folder):
    along = np.linspace(-1, 2, 36).clip(0)
    drift = np.array([phantom.rigid_matrix((0, 0, mm), (mm / 2, 0, 0)) for mm in along])
    assert errors_mm(folder, phantom.scan(folder, motion=drift)).max() < 0.5


def test_early_dropped_and_countless_frames_follow_their_neighbours(moving):
    noise = np.random.default_rng(0).normal(0, 1e4, moving.data.shape[:3])
    transforms = motion.rigid(*inputs(with_frame(with_frame(moving, 20, 0), 25, noise)))
    np.testing.assert_array_equal(transforms[:9], transforms[[9] * 9])
    np.testing.assert_array_equal(transforms[[20, 25]], transforms[[19, 24]])
    assert np.abs(transforms[21] - transforms[19]).max() > 0.1


@pytest.mark.parametrize("t", [16, 28, 35])
def test_a_frame_that_cannot_be_aligned_is_an_error(moving, t):
    with pytest.raises(InputError, match=f"frame {t + 1} could not be aligned"):
        motion.rigid(*inputs(with_frame(moving, t, moving.data[:, :, ::-1, t])))


def test_the_reference_is_late_and_has_good_counts(moving):
    assert 25 <= reference_frame(*inputs(moving)) <= 29


def test_a_late_scan_of_an_analytic_head():
    rng = np.random.default_rng(0)
    shape = (48, 56, 44)
    affine = head_phantom.grid_affine(shape, 4)
    poses = np.array([head_phantom.random_pose(rng, 5, 4) for _ in range(4)])
    series = Image(head_phantom.scan(shape, affine, poses, rng, noise=60), affine)
    frames = Frames(3000 + 300 * np.arange(4), np.full(4, 300))
    estimated = motion.rigid(series, frames) @ poses[reference_frame(series, frames)]
    assert head_phantom.error_mm(estimated, poses).max() < 0.3


def test_a_series_of_noise_is_an_error():
    series = Image(np.random.default_rng(0).random((40, 40, 30, 3)), np.diag([4, 4, 4, 1]))
    with pytest.raises(InputError, match="could not be aligned"):
        motion.rigid(series, Frames(300 * np.arange(3), np.full(3, 300)))


@pytest.mark.parametrize("correct", [motion.none, motion.rigid])
def test_a_static_scan_stays_where_it_is(correct):
    image, frames = Image(np.random.default_rng(0).random((9, 9, 9)), np.eye(4)), Frames(600, 600)
    assert reference_frame(image, frames) == 0
    np.testing.assert_array_equal(correct(image, frames), [np.eye(4)])


def test_steadying_removes_jitter_and_keeps_a_jump():
    rng = np.random.default_rng(0)
    motions = generators(np.eye(3), np.vstack([rng.normal(0, 40, (3, 99)), np.ones(99)]))
    true = np.outer(np.arange(20) >= 10, [2, 0, 0])
    poses = np.array([phantom.rigid_matrix(mm) for mm in true + rng.normal(0, 0.12, (20, 3))])
    shifts = steadied(poses, np.full((20, 6), 0.12**2), motions)[:, :3, 3]
    assert np.abs(shifts - true).max() < 0.15 < np.abs(poses[:, :3, 3] - true).max()

import numpy as np
import pytest
from head_phantom import error_mm, grid_affine, rigid_matrix, scan, world_points
from numpy.testing import assert_allclose, assert_array_equal

from prepsig.bold.motion import none, reference_volume, rigid
from prepsig.imaging.image import Image, load_image
from prepsig.imaging.movement import motion_parameters
from prepsig.imaging.resample import resample

SHAPE = (24, 28, 18)
AFFINE = grid_affine(SHAPE, 8)
COLUMNS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def test_the_reference_is_an_ordinary_volume():
    poses = [np.eye(4)] * 10
    poses[5] = rigid_matrix((3, 0, 0), (0, 0, 0))
    data = scan(SHAPE, AFFINE, poses, np.random.default_rng(0))
    data[..., :3] *= [1.6, 1.3, 1.1]
    data[9, 9, 9, 4] = 1e5
    data[..., 6] = 0
    data[0, 0, 0] = np.nan
    chosen = reference_volume(Image(data, AFFINE)).data
    assert any(np.array_equal(chosen, data[..., t], equal_nan=True) for t in (3, 7, 8, 9))


def test_no_correction_is_the_identity():
    series = Image(np.ones((*SHAPE, 3)), AFFINE)
    assert_array_equal(none(series, reference_volume(series)), [np.eye(4)] * 3)


@pytest.mark.parametrize("column", range(6))
def test_each_parameter_is_about_the_centre_of_the_grid(column):
    place = rigid_matrix((30, -20, 50), (0, 0, 0))
    reference = Image(np.zeros(SHAPE), place @ grid_affine(SHAPE, 3, (13, 0, 0)))
    expected = 0.02 * np.eye(6)[column]
    pose = place @ rigid_matrix(expected[:3], np.degrees(expected[3:])) @ np.linalg.inv(place)
    parameters = motion_parameters(pose[None], reference)
    assert list(parameters) == [*COLUMNS, "framewise_displacement"]
    assert_allclose([parameters[name][0] for name in COLUMNS], expected, atol=1e-12)


def test_framewise_displacement_is_powers():
    pose = rigid_matrix((1, -2, 0), (0, np.degrees(0.01), 0))
    parameters = motion_parameters(
        np.array([np.eye(4), pose, pose, np.eye(4)]), Image(np.zeros(SHAPE), AFFINE)
    )
    assert_allclose(parameters["framewise_displacement"], [np.nan, 3.5, 0, 3.5], atol=1e-12)


@pytest.fixture(scope="module")
def forrest(shared):
    series = load_image(next(shared.glob("fmri/forrest-localizer/sub-01/func/*_bold.nii.gz")))
    first = Image(series.data[..., 0], series.affine)
    return series, first, rigid(series, first)


def test_a_real_run_agrees_with_niimath(shared, forrest):
    _, first, transforms = forrest
    # niimath gives the correction, along the axes of the voxels and not of the scanner.
    tilt = np.eye(4)
    tilt[:3, :3] = first.affine[:3, :3] / first.voxel_mm
    upright = Image(first.data, tilt.T @ first.affine)
    ours = motion_parameters(tilt.T @ transforms @ tilt, upright)
    theirs = np.genfromtxt(shared / "fmri/oracle/motion/niimath_moco.tsv", names=True)
    shifts = [theirs["dL_mm"], theirs["dP_mm"], -theirs["dS_mm"]]
    angles = [theirs["pitch_deg"], theirs["yaw_deg"], -theirs["roll_deg"]]
    found = [ours[name] for name in COLUMNS]
    assert_allclose(found[:3], shifts, atol=0.1)
    assert_allclose(np.degrees(found[3:]), angles, atol=0.1)
    # Some parameters barely leave the tolerance, so agreement in time is asked for as well.
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(found, shifts + angles, strict=True)) > 0.95


def test_correction_raises_the_tsnr_of_a_real_run(shared, forrest):
    series, first, transforms = forrest
    mask = load_image(shared / "fmri/oracle/motion/brain_mask.nii.gz").data > 0
    corrected = resample(series, transforms, first).data[mask]
    # It is 69.6 before correction, and 79.9 after niimath's.
    assert np.median(corrected.mean(axis=1) / corrected.std(axis=1, ddof=1)) > 78


@pytest.mark.parametrize(("dataset", "voxels"), [("haxby-1slice", 0.25), ("haxby-25mm", 0.1)])
def test_small_images_that_are_already_corrected_stay_put(shared, dataset, voxels):
    runs = [load_image(p) for p in sorted(shared.glob(f"fmri/{dataset}/sub-01/func/*.nii.gz"))]
    reference = reference_volume(runs[0])
    bright = (reference.data > reference.data.mean()).ravel()
    brain = world_points(reference.data.shape, reference.affine)[:, bright]
    for run in runs[::3]:
        moved_mm = error_mm(rigid(run, reference), np.eye(4), brain)
        assert moved_mm.max() < voxels * reference.voxel_mm.min()

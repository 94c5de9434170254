import numpy as np
import pytest
from head_phantom import brain_voxels, grid_affine, head, random_pose, rigid_matrix, world_points
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from prepsig.imaging.image import Image
from prepsig.imaging.resample import resample


def random_image(rng, volumes=()):
    shape = tuple(rng.integers(1, 40, 3))
    affine = grid_affine(shape, rng.uniform(1, 4, 3), rng.uniform(-40, 40, 3))
    return Image(rng.normal(size=shape + volumes), affine)


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_scipy_on_any_pair_of_grids(seed):
    rng = np.random.default_rng(seed)
    series, grid = random_image(rng, (2,)), random_image(rng)
    transforms = np.array([random_pose(rng, 4, 20) for _ in range(2)])
    moved = resample(series, transforms, grid)
    assert moved.data.shape == (*grid.data.shape, 2)
    assert_array_equal(moved.affine, grid.affine)
    for t, transform in enumerate(transforms):
        at = world_points(grid.data.shape, np.linalg.inv(series.affine) @ transform @ grid.affine)
        at = at.clip(0, np.array(series.data.shape[:3])[:, None] - 1)
        expected = map_coordinates(series.data[..., t], at, order=3, mode="nearest")
        assert_allclose(moved.data[..., t].ravel(), expected, atol=1e-4)


def test_undoes_the_movement_of_an_analytic_head():
    shape = (72, 84, 64)
    affine = grid_affine(shape, 2.5)
    pose = rigid_matrix((4, -3, 2), (5, 3, -6))
    still, moved = Image(head(shape, affine), affine), Image(head(shape, affine, pose), affine)
    difference = resample(moved, pose, still).data - still.data
    assert np.sqrt(np.mean(difference[brain_voxels(shape, affine)] ** 2)) < 10  # 1% of the brain


def test_edge_slices_keep_their_level():
    flat = Image(np.full((8, 8, 4), 7.0), np.eye(4))
    assert_allclose(resample(flat, rigid_matrix((1, 0, 2.5), (9, 0, 0)), flat).data, 7, rtol=1e-5)


def test_non_finite_voxels_count_as_zero_and_the_input_is_untouched():
    data = np.random.default_rng(0).normal(size=(9, 9, 9))
    data[4, 4, 3:6] = np.nan, np.inf, -np.inf
    holed = Image(data, np.eye(4))
    holed.data.flags.writeable = False
    zeroed = Image(np.nan_to_num(data, posinf=0, neginf=0), np.eye(4))
    pose = rigid_matrix((0.3, 0.2, 0.1), (1, 2, 3))
    assert_array_equal(resample(holed, pose, holed).data, resample(zeroed, pose, holed).data)


def test_the_identity_on_the_same_grid_returns_the_data():
    series = random_image(np.random.default_rng(0), (3,))
    assert resample(series, np.tile(np.eye(4), (3, 1, 1)), series).data is series.data


def test_the_identity_on_a_shifted_grid_moves_the_data():
    image = Image(np.random.default_rng(0).normal(size=(6, 7, 8)), np.eye(4))
    grid = Image(image.data, rigid_matrix((2, 0, 0), (0, 0, 0)))
    assert_allclose(resample(image, np.eye(4)[None], grid).data[:-2], image.data[2:], atol=1e-5)


@pytest.mark.parametrize("transforms", [np.eye(4), np.full((3, 4, 4), np.nan)])
def test_wrong_transforms_are_refused(transforms):
    series = Image(np.ones((4, 4, 4, 3)), np.eye(4))
    with pytest.raises(ValueError, match="each of 3 volumes"):
        resample(series, transforms, series)

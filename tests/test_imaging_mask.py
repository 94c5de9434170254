import numpy as np
import pytest
from head_phantom import brain_voxels, grid_affine, head, with_noise

from prepsig.errors import InputError
from prepsig.imaging.image import Image, load_image
from prepsig.imaging.mask import brain_mask

SHAPE = (60, 68, 50)
AFFINE = grid_affine(SHAPE, 3)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("zero_background", [False, True])
@pytest.mark.parametrize(
    ("shape", "voxel_mm"),
    [(SHAPE, 3), ((128, 128, 40), 4), ((64, 64, 3), 3), ((64, 64, 1), 3), ((12, 14, 10), 15)],
)
def test_finds_the_brain_of_the_phantom(shape, voxel_mm, zero_background):
    affine = grid_affine(shape, voxel_mm)
    brain = brain_voxels(shape, affine)
    volume = with_noise(head(shape, affine), np.random.default_rng(0), 30)
    mask = brain_mask(Image(volume * brain if zero_background else volume, affine))
    assert mask.dtype == bool and dice(mask, brain) > 0.95


def test_a_bright_scalp_and_an_eye_are_left_out():
    volume, brain = head(SHAPE, AFFINE), brain_voxels(SHAPE, AFFINE)
    volume[:, :, 25:] = np.where(brain, volume, 3 * volume)[:, :, 25:]
    volume[2:9, 58:65, 2:9] = 2000
    mask = brain_mask(Image(volume, AFFINE))
    assert dice(mask, brain) > 0.95 and not mask[2:9, 58:65, 2:9].any()


def test_a_slab_keeps_both_lobes_and_their_dark_insides():
    volume = np.ones((40, 20, 1))
    volume[2:18, 3:17] = volume[24:36, 3:17] = 100
    lobes = volume > 1
    volume[8:11, 8:11] = 5
    assert (brain_mask(Image(volume, np.diag([3, 3, 3, 1]))) == lobes).all()


def test_a_grid_that_is_all_brain_loses_only_its_missing_voxels():
    volume = np.random.default_rng(0).normal(100, 5, (8, 8, 8))
    volume[3, 3, 3], volume[5, 5, 5] = np.nan, 0
    assert (brain_mask(Image(volume, np.diag([3, 3, 3, 1]))) == (volume > 0)).all()


@pytest.mark.parametrize("value", [0, np.nan, -1])
def test_an_empty_image_is_refused(value):
    with pytest.raises(InputError, match="No brain"):
        brain_mask(Image(np.full((5, 5, 5), value), np.eye(4)))


def real_mask(dataset):
    run = load_image(min(dataset.glob("sub-01/func/*_bold.nii.gz")))
    return brain_mask(Image(run.data.mean(axis=3), run.affine))


def published_mask(dataset):
    return load_image(next(dataset.glob("derivatives/**/*_mask.nii.gz"))).data > 0


def test_a_real_head_agrees_with_nilearn(shared):
    expected = load_image(shared / "fmri/oracle/motion/brain_mask.nii.gz").data > 0
    assert dice(real_mask(shared / "fmri/forrest-localizer"), expected) > 0.95


def test_a_real_slice_agrees_with_its_published_mask(shared):
    dataset = shared / "fmri/haxby-1slice"
    assert dice(real_mask(dataset), published_mask(dataset)) > 0.9


def test_a_real_coarse_head_has_the_volume_of_a_brain(shared):
    # The published mask holds 2 litres, as it takes every 25 mm voxel that touches the brain.
    dataset = shared / "fmri/haxby-25mm"
    mask = real_mask(dataset)
    assert published_mask(dataset)[mask].all()
    assert 1.1 < mask.sum() * 0.25**3 < 1.7

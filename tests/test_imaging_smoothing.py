import nibabel as nib
import numpy as np
import pytest
from head_phantom import grid_affine
from nilearn.image import smooth_img
from numpy.testing import assert_allclose, assert_array_equal

from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian


@pytest.mark.parametrize("fwhm", [0.5, 6, 25])
@pytest.mark.parametrize("shape", [(37, 50, 19), (20, 33, 17, 3), (40, 20, 1, 2), (2, 3, 4)])
def test_agrees_with_nilearn(shape, fwhm):
    rng = np.random.default_rng(shape)
    data = rng.normal(size=shape).astype(np.float32)
    data[1, 1, 0], data[0, 2, 0] = np.nan, np.inf
    affine = grid_affine(shape[:3], rng.uniform(1.5, 4, 3), (13, 0, 5))
    expected = smooth_img(nib.Nifti1Image(data, affine), fwhm).get_fdata()
    image = Image(data, affine)
    image.data.flags.writeable = False
    assert_allclose(gaussian(image, fwhm=fwhm).data, expected, atol=2e-6)


def test_no_width_is_the_identity():
    image = Image(np.random.default_rng(0).normal(size=(4, 5, 6)), np.eye(4))
    assert_array_equal(gaussian(image, fwhm=0).data, image.data)


def test_chunks_give_exactly_the_whole():
    data = np.random.default_rng(0).normal(size=(21, 19, 11, 7))
    chunks = [gaussian(Image(c, np.eye(4)), fwhm=3).data for c in np.split(data, [1, 3], axis=3)]
    assert_array_equal(np.concatenate(chunks, 3), gaussian(Image(data, np.eye(4)), fwhm=3).data)

import gzip
import itertools
import subprocess
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from head_phantom import grid_affine
from numpy.testing import assert_allclose, assert_array_equal

from prepsig.errors import InputError
from prepsig.imaging.image import Image, load_image, save_image

DATA = np.random.default_rng(0).normal(size=(5, 6, 7, 3)).astype(np.float32)
AFFINE = grid_affine(DATA.shape[:3], (2, 3, 4), tilt_degrees=(13, -4, 7))


def written(path, data, affine=AFFINE):
    nib.Nifti1Image(data, affine).to_filename(path)
    return path


@pytest.mark.parametrize("name", ["a b [é].nii", "a.nii.gz"])
@pytest.mark.parametrize("data", [DATA, DATA[..., 0], DATA[:, :, :1]])
def test_round_trip(tmp_path, name, data):
    save_image(Image(data, AFFINE), tmp_path / name)
    image = load_image(tmp_path / name)
    assert image.data.dtype == np.float32 and image.data.flags.f_contiguous
    assert_array_equal(image.data, data, strict=True)
    assert_allclose(image.affine, AFFINE, atol=1e-5)


def test_stored_axis_order_and_flips_change_nothing(tmp_path):
    flips = itertools.product((1, -1), repeat=3)
    for order, signs in itertools.product(itertools.permutations(range(3)), flips):
        stored = nib.Nifti1Image(DATA, AFFINE).as_reoriented(np.column_stack([order, signs]))
        stored.to_filename(tmp_path / "a.nii")
        image = load_image(tmp_path / "a.nii")
        assert_array_equal(image.data, DATA)
        assert_allclose(image.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("byte_order", "<>")
def test_scaled_integers_with_only_a_qform(tmp_path, byte_order):
    integers = (100 * DATA).astype(np.int16)
    stored = nib.Nifti1Image(integers, None, nib.Nifti1Header(endianness=byte_order), dtype="i2")
    stored.set_qform(AFFINE, code=1)
    stored.header.set_slope_inter(2.5, -7)
    stored.to_filename(tmp_path / "a.nii.gz")
    image = load_image(tmp_path / "a.nii.gz")
    assert_array_equal(image.data, 2.5 * integers - 7)
    assert_allclose(image.affine, AFFINE, atol=1e-4)


def test_a_series_of_one_volume_is_3d(tmp_path):
    assert load_image(written(tmp_path / "a.nii", DATA[..., :1])).data.shape == (5, 6, 7)


def test_freesurfer_format(tmp_path):
    nib.MGHImage(DATA[..., 0], AFFINE).to_filename(tmp_path / "a.mgz")
    assert_array_equal(load_image(tmp_path / "a.mgz").data, DATA[..., 0])


def test_loading_takes_little_more_memory_than_the_result(tmp_path):
    stored = nib.Nifti1Image(np.ones((32, 32, 32, 60), np.int16), np.diag([-1.0, 1, 1, 1]))
    stored.header.set_slope_inter(75.538, 0)
    stored.to_filename(tmp_path / "a.nii.gz")
    tracemalloc.start()
    image = load_image(tmp_path / "a.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * image.data.nbytes


def test_a_compressed_series_is_not_reopened_for_every_volume(tmp_path, monkeypatch):
    path = written(tmp_path / "a.nii.gz", np.ones((4, 4, 4, 50)))
    opened, original = [], nib.openers.Opener.__init__

    def counted(self, source, *args, **kwargs):
        opened.append(source == str(path))
        original(self, source, *args, **kwargs)

    monkeypatch.setattr(nib.openers.Opener, "__init__", counted)
    load_image(path)
    assert 0 < sum(opened) < 10


@pytest.mark.parametrize("name", ["bad.nii", "bad.nii.gz"])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.95])
def test_a_truncated_file_is_named(tmp_path, name, share):
    path = written(tmp_path / name, DATA)
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=name):
        load_image(path)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: None,
        lambda path: path.write_text("not gzip" * 100),
        lambda path: path.write_bytes(gzip.compress(b"not NIfTI" * 100)),
        lambda path: written(path, np.ones((2, 2, 2, 2, 2))),
        lambda path: written(path, DATA.astype(np.complex64)),
    ],
)
def test_an_unusable_file_is_named(tmp_path, make):
    make(tmp_path / "bad.nii.gz")
    with pytest.raises(InputError, match=r"bad\.nii\.gz"):
        load_image(tmp_path / "bad.nii.gz")


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(DATA))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert np.shares_memory(Image(mapped, AFFINE).volumes[1], mapped)


def test_reading_smoothing_and_masking_do_not_load_numba():
    modules = ", ".join(f"prepsig.imaging.{name}" for name in ("image", "smoothing", "mask"))
    script = f"import sys, {modules}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)

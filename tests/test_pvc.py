"""Regions on the PET grid, partial volume correction and maps, against literal dense versions."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from studies import DURATIONS, STARTS, tissue_curves

from prepsig.anatomy.types import Labels
from prepsig.errors import InputError
from prepsig.imaging.image import Image, load_image
from prepsig.pet import pvc
from prepsig.pet.curves import Curves
from prepsig.pet.fractions import label_volumes, to_fractions
from prepsig.pet.frames import Frames
from prepsig.pet.kinetics import srtm
from prepsig.pet.maps import fit_voxels, regional_medians
from prepsig.pet.series import always_seen, prepare_series

NAMES = ("Background", "ctx-lh-a", "ctx-lh-b", "Left-Cerebral-White-Matter", "Left-Putamen")
VOXEL = np.array([2, 2, 2])
GRID = np.diag([*VOXEL, 1.0])
FINE = np.array([[1, 0, 0, -0.5], [0, 1, 0, -0.5], [0, 0, 1, -0.5], [0, 0, 0, 1.0]])
FRAMES = Frames(STARTS, DURATIONS, 1221.8)


def onion():
    """At 1 mm: a shell in two parts, around white matter, around a nucleus."""
    x, y, z = np.indices((60, 56, 54)) - np.array([29.3, 27.1, 26.6])[:, None, None, None]
    radius = np.sqrt(x**2 + y**2 + z**2)
    data = np.select([radius < 7, radius < 15, radius < 20], [4, 3, 1 + (x > 0.3 * y)])
    return Labels(data.astype(np.uint16), FINE, NAMES)


def pooled(fine):
    return fine.reshape(30, 2, 28, 2, 27, 2, -1).mean(axis=(1, 3, 5))


def blur(values, fwhm):
    return gaussian_filter(values, [*(np.divide(fwhm, 2.354820045) / VOXEL), 0], truncate=8)


def scanned(activity, fwhm, seen=None, noise=0):
    """``activity`` is regions × frames."""
    labels = onion()
    data = blur(pooled(activity[labels.data]), fwhm)
    data += noise * np.random.default_rng(0).normal(size=data.shape)
    seen = np.ones(data.shape[:3]) if seen is None else seen
    series = Image(np.where(seen[..., None], data, 1e4), GRID)
    fractions = to_fractions(labels, np.eye(4), Image(seen, GRID), label_volumes(labels))
    return pvc.Delineated(series, fractions, fractions.means(series))


ACTIVITY = np.array([[0, 1], [40, 10], [25, 30], [10, 8], [80, 5.0]])
SHARES = pooled(np.eye(5)[onion().data])


def test_gtm_recovers_the_oracles_truth(shared):
    folder = shared / "pet/oracle/petpvc"
    expected = pd.read_csv(folder / "gtm.tsv", sep="\t")
    image, regions = (load_image(next(folder.glob(f"*_{kind}.nii.gz"))) for kind in ("pet", "dseg"))
    labels = Labels(regions.data.astype(np.uint16), regions.affine, ("Background", *expected.name))
    seen = Image(np.ones(image.data.shape), image.affine)
    fractions = to_fractions(labels, np.eye(4), seen, label_volumes(labels))
    scan = pvc.Delineated(image, fractions, fractions.means(image))
    assert_allclose(fractions.volumes[1:], 8 * expected.n_voxels)
    assert_allclose(scan.means[1:, 0], expected.observed_mean, rtol=1e-6)
    assert_allclose(pvc.gtm(scan, fwhm=6).curves[1:, 0], expected.true_value, rtol=1e-6)


def test_fractions_and_means_are_the_block_averages():
    scan = scanned(ACTIVITY, 6, noise=3)
    dense = scan.fractions.shares.matrix.toarray().reshape(SHARES.shape, order="F")
    assert_allclose(dense, SHARES, atol=1e-7)
    expected = (
        np.einsum("xyzr,xyzt->rt", SHARES, scan.series.data) / SHARES.sum(axis=(0, 1, 2))[:, None]
    )
    assert_allclose(scan.means, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_turned_region_keeps_its_volume_and_goes_where_the_transform_says(seed):
    rng, labels, transform = np.random.default_rng(seed), onion(), np.eye(4)
    transform[:3, :3] = Rotation.random(random_state=seed).as_matrix()
    transform[:3, 3] = 40 + rng.uniform(-5, 5, 3) - transform[:3, :3] @ [29, 27, 26]
    grid = Image(np.ones((36, 36, 24)), np.diag([2.3, 2.3, 3.4, 1]))
    fractions = to_fractions(labels, transform, grid, label_volumes(labels))
    places = nib.affines.apply_affine(grid.affine, np.indices(grid.data.shape).T.reshape(-1, 3))
    for region in range(1, 5):
        shares = fractions.shares.matrix[:, [region]].toarray()[:, 0]
        own = nib.affines.apply_affine(transform @ FINE, np.argwhere(labels.data == region))
        assert shares.sum() * 2.3 * 2.3 * 3.4 == pytest.approx(len(own), rel=0.01)
        assert_allclose(np.average(places, axis=0, weights=shares), own.mean(axis=0), atol=0.05)


@pytest.mark.parametrize("fwhm", [0, 2, 6, (9, 7, 4)])
@pytest.mark.parametrize("method", [pvc.gtm, pvc.rbv])
def test_the_right_blur_gives_the_truth_and_another_does_not(method, fwhm):
    scan = scanned(ACTIVITY, fwhm)
    assert_allclose(method(scan, fwhm=fwhm).curves, ACTIVITY, atol=1e-3)
    assert np.abs(method(scan, fwhm=(4, 7, 9)).curves - ACTIVITY).max() > 0.3
    assert np.abs(pvc.none(scan).curves - ACTIVITY).max() > 3


@pytest.mark.parametrize("method", [pvc.gtm, pvc.rbv])
def test_large_voxels_are_blurred_in_parts(method):
    """The phantom is blurred at 1 mm, as a head is before any voxel averages it."""
    labels = onion()
    fine = gaussian_filter(ACTIVITY[labels.data], [6 / 2.354820045] * 3 + [0])
    grid = np.diag([5, 4, 6, 1.0])
    grid[:3, 3] = 1.5, 1, 2
    series = Image(fine.reshape(12, 5, 14, 4, 9, 6, -1).mean(axis=(1, 3, 5)), grid)
    seen = Image(np.ones((12, 14, 9)), grid)
    fractions = to_fractions(labels, np.eye(4), seen, label_volumes(labels))
    found = method(pvc.Delineated(series, fractions, fractions.means(series)), fwhm=6).curves
    assert_allclose(found, ACTIVITY, atol=0.8)


def test_voxels_that_were_not_measured_are_not_used():
    seen = np.ones(SHARES.shape[:3], bool)
    seen[:, :, :10] = False
    assert_allclose(pvc.gtm(scanned(ACTIVITY, 6, seen), fwhm=6).curves, ACTIVITY, atol=1e-3)
    seen[:, :, :18] = False
    assert np.isnan(pvc.gtm(scanned(ACTIVITY, 6, seen), fwhm=6).curves[:, 0]).tolist() == [
        0,
        0,
        0,
        0,
        1,
    ]


def test_corrected_images_follow_their_formulas():
    scan, fwhm = scanned(ACTIVITY + 2, (7, 6, 5), noise=1), (7, 6, 5)
    rows = SHARES.reshape(-1, 5).T
    regional = np.linalg.solve(
        rows @ blur(SHARES, fwhm).reshape(-1, 5), rows @ scan.series.data.reshape(-1, 2)
    )
    assert_allclose(pvc.gtm(scan, fwhm=fwhm).curves, regional, rtol=1e-5)

    sharp = SHARES @ regional
    expected = scan.series.data * sharp / blur(sharp, fwhm)
    assert_allclose(pvc.rbv(scan, fwhm=fwhm).series.data, expected, rtol=1e-4, atol=1e-4)

    grey, other = SHARES[..., [1, 2, 4]].sum(axis=-1, keepdims=True), [0, 3]
    kept = (grey > 0) & (blur(grey, fwhm) > 0.3)
    spilt = blur(SHARES[..., other] @ regional[other], fwhm)
    expected = (scan.series.data - spilt) / np.where(kept, blur(grey, fwhm), np.nan)
    corrected = pvc.mg(scan, fwhm=fwhm, threshold=0.3)
    assert_allclose(corrected.series.data, expected, atol=1e-3)
    assert_allclose(corrected.curves[other], regional[other], rtol=1e-5)


def test_mg_recovers_uniform_grey_matter():
    activity = np.array([[0], [30], [30], [10], [30.0]])
    corrected = pvc.mg(scanned(activity, 6), fwhm=6)
    assert_allclose(corrected.curves, activity, atol=1e-3)
    assert np.nanmax(np.abs(corrected.series.data - 30)) < 1e-2


@pytest.mark.parametrize("smoothing", [0, 4])
def test_maps_recover_binding_only_after_correction(smoothing):
    reference, grey, white = tissue_curves([0, 1.5, 0]).T
    scan = scanned(np.array([0 * grey, grey, grey, 0.3 * white, grey]), 6)
    curves = Curves(FRAMES, ("a",), grey[None], reference)
    truth, found = srtm(curves)["bp_nd"][0], {}
    for name, corrected in (("none", pvc.none(scan)), ("mg", pvc.mg(scan, fwhm=6))):
        maps = fit_voxels(srtm, curves, corrected.series, scan.fractions, smoothing)
        assert np.isnan(maps["bp_nd"].data[SHARES[..., 0] > 0.5]).all()
        found[name] = regional_medians(maps, scan.fractions, [NAMES[1:3], NAMES[4:]])["bp_nd"]
    assert truth == pytest.approx(1.5, rel=0.02)
    assert_allclose(found["mg"], truth, rtol=1e-3)
    assert found["none"][0] < 0.6 * truth


def test_smoothing_quietens_a_map():
    reference, grey = tissue_curves([0, 1.5]).T
    scan = scanned(np.tile(grey, (5, 1)), 0, noise=0.1 * grey.max())
    curves = Curves(FRAMES, ("a",), grey[None], reference)
    rough, smooth = (
        np.nanstd(fit_voxels(srtm, curves, scan.series, scan.fractions, fwhm)["bp_nd"].data)
        for fwhm in (0, 8)
    )
    assert 0 < smooth < rough / 5


def test_a_series_is_cut_to_the_head_and_corrected_for_decay():
    data = np.zeros((60, 40, 30, len(STARTS)), np.float32)
    seconds = STARTS[:, None] + DURATIONS[:, None] * (np.arange(1000) + 0.5) / 1000
    data[25:40, 10:25, 8:20] = 100 * (0.5 ** (seconds / 1221.8)).mean(axis=1)
    data[..., 0], data[30, 15, 10, 5] = np.nan, np.nan
    head, measured = prepare_series(Image(data, GRID), FRAMES, decayed=True)
    assert head.data.size < data.size * 0.7 and np.isfinite(head.data).all()
    corner = nib.affines.apply_affine(head.affine, np.argwhere(head.data[..., 3]).min(axis=0))
    assert corner.tolist() == [50, 20, 16]
    assert_allclose(head.data.max(axis=(0, 1, 2))[1:], 100, rtol=1e-5)
    assert nib.affines.apply_affine(head.affine, np.argwhere(measured.data == 0)).tolist() == [
        [60, 30, 20]
    ]
    with pytest.raises(InputError, match=r"frame\(s\) 12 are empty"):
        prepare_series(Image(data * (np.arange(16) != 11), GRID), FRAMES, decayed=False)
    with pytest.raises(InputError, match="no activity"):
        prepare_series(Image(0 * data, GRID), FRAMES, decayed=False)


def test_what_leaves_the_field_of_view_is_not_seen():
    transforms = np.tile(np.eye(4), (3, 1, 1))
    transforms[1, 2, 3], transforms[2, 0, 3] = 4.2, -2.1
    expected = np.zeros((8, 9, 10))
    expected[1:, :, :-2] = 1
    assert (always_seen(Image(np.ones_like(expected), GRID), transforms).data == expected).all()

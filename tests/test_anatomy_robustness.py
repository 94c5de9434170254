"""Heads with thick voxels, strong bias, lesions or an MP2RAGE background, and their checks."""

from dataclasses import replace

import numpy as np
import pytest
from anatomy import region
from nibabel.affines import apply_affine
from scipy import ndimage
from test_anatomy import centre, phantom  # noqa: F401

from prepsig.anatomy.background import remove_background_noise
from prepsig.anatomy.field import register
from prepsig.anatomy.head import prepare_head
from prepsig.anatomy.names import is_brain, mask_of
from prepsig.anatomy.quality import check_quality, summarize_quality
from prepsig.anatomy.sampling import crop
from prepsig.anatomy.tissue import find_levels, tones
from prepsig.anatomy.volumes import measure_volumes
from prepsig.anatomy.warp import normalise
from prepsig.errors import InputError
from prepsig.imaging.image import Image, load_image
from prepsig.report.outliers import MEASURES, judge


def resample_image(image, grid, order=1):
    matrix = np.linalg.inv(image.affine) @ grid.affine
    return ndimage.affine_transform(image.data, matrix, output_shape=grid.data.shape, order=order)


def get_flagged_measures(quality):
    values = summarize_quality(quality).items()
    return {key for key, value in values if judge(MEASURES[key], {"": value})[""].reason}


def get_tissue_mask(anatomy, grid):
    return sum(resample_image(anatomy.tissues[name], grid) for name in ("GM", "WM")) > 0.5


class Scan:
    """The phantom's T1w at 2 mm, with its true regions and world coordinates on the same grid."""

    def __init__(self, t1w, labels):
        self.t1w, self.labels = t1w, labels
        self.points = apply_affine(t1w.affine, np.moveaxis(np.indices(t1w.data.shape), 0, -1))
        self.brain = resample_image(Image(mask_of(labels, is_brain), labels.affine), t1w) > 0.5
        self.white_level = np.median(t1w.data[self.get_mask("Cerebral-White")])

    def get_mask(self, name):
        return resample_image(Image(region(self.labels, name), self.labels.affine), self.t1w) > 0.5

    def get_ellipsoid(self, name, offset_mm, radii_mm):
        offsets = self.points - centre(self.labels, name) - offset_mm
        return self.brain & (np.linalg.norm(offsets / radii_mm, axis=-1) < 1)

    def add_cavity(self, cavity):
        values = np.random.default_rng(0).normal(0.3, 0.04, cavity.shape) * self.white_level
        return Image(np.where(cavity, values, self.t1w.data), self.t1w.affine)


@pytest.fixture(scope="module")
def scan(phantom):  # noqa: F811
    return Scan(*phantom)


@pytest.fixture(scope="module")
def wide_cerebellum(scan):
    """The anatomy under a fourfold bias of a cerebellum 30% wider, and its true lateral cortex."""
    offsets = scan.points - centre(scan.labels, "Cerebellum")
    weights = np.exp(-0.5 * np.sum((offsets[..., 1:] / [40, 25]) ** 2, axis=-1))
    voxels = np.indices(weights.shape).astype(float)
    voxels[0] -= 0.23 * weights * offsets[..., 0] / scan.t1w.voxel_mm[0]
    cortex = scan.get_mask("Cerebellum-Cortex")
    data = ndimage.map_coordinates(scan.t1w.data, voxels, order=1)
    data *= 1 + 3 * np.exp(-0.5 * np.sum(((offsets - [0, -50, 30]) / 60) ** 2, axis=-1))
    lateral = ndimage.map_coordinates(cortex, voxels, order=0) & (np.abs(offsets[..., 0]) > 42)
    return normalise(prepare_head(Image(data, scan.t1w.affine))), lateral


def test_brain_mask_keeps_wide_cerebellum_in_thick_voxels(scan, wide_cerebellum):
    anatomy, lateral = wide_cerebellum
    assert get_tissue_mask(anatomy, scan.t1w)[lateral].mean() > 0.9
    assert get_flagged_measures(anatomy.quality) <= {"bias_gain"}


def test_check_quality_refuses_mask_without_lateral_cerebellum(scan, wide_cerebellum):
    anatomy, lateral = wide_cerebellum
    head = anatomy.head
    t1w = crop(head.t1w, anatomy.box)
    omitted = resample_image(
        Image(ndimage.binary_dilation(lateral, iterations=4), scan.t1w.affine), t1w
    )
    shares = tuple(share * (omitted < 0.5) for share in anatomy.shares)
    tone = Image(tones(t1w, find_levels(head.t1w, head.from_mni)), t1w.affine)
    volumes = measure_volumes(shares, tone, np.zeros(tone.data.shape, bool), anatomy.to_mni)
    assert "cerebellum_omitted" in get_flagged_measures(anatomy.quality | volumes)
    with pytest.raises(InputError, match="cerebellum outside the brain mask"):
        check_quality(anatomy.quality | volumes)


def test_normalise_refuses_implausible_bias_gain(wide_cerebellum):
    with pytest.raises(InputError, match=r"gain of the bias correction is 4\.5"):
        normalise(replace(wide_cerebellum[0].head, bias_gain=4.5))


@pytest.mark.parametrize(
    ("radii_mm", "is_stripped"),
    [((28, 45, 35), True), pytest.param((38, 75, 55), False, marks=pytest.mark.slow)],
)
def test_infarct_stays_dark_and_is_fluid(scan, radii_mm, is_stripped):
    cavity = scan.get_ellipsoid("Left-Putamen", (-20, -10, 20), radii_mm)
    t1w = scan.add_cavity(cavity)
    anatomy = normalise(
        prepare_head(Image(t1w.data * (scan.brain | (not is_stripped)), t1w.affine))
    )
    interior, tissue = ndimage.binary_erosion(cavity), get_tissue_mask(anatomy, t1w)
    assert np.median(resample_image(anatomy.head.t1w, t1w)[interior]) == pytest.approx(30, abs=5)
    assert tissue[interior].mean() < 0.01
    assert tissue[scan.get_mask("ctx-rh")].mean() > 0.9
    cavity_ml = cavity.sum() * t1w.voxel_mm.prod() / 1000
    assert anatomy.quality["lesion_ml"] == pytest.approx(cavity_ml, rel=0.25)
    assert get_flagged_measures(anatomy.quality) == {"lesion_ml", "asymmetry"}
    putamen = anatomy.to_mni(centre(scan.labels, "Left-Putamen")[:, None])
    assert putamen.ravel() == pytest.approx([-26, 1, 0], abs=5)


@pytest.mark.slow
def test_large_ventricles_are_not_a_lesion(scan):
    ventricles = scan.get_ellipsoid("Thalamus", (0, 3, 12), (32, 48, 20))
    anatomy = normalise(prepare_head(scan.add_cavity(ventricles)))
    brain = resample_image(anatomy.brain, scan.t1w) > 0.5
    assert anatomy.quality["lesion_ml"] == 0
    assert brain[ventricles].all() and not brain[scan.get_mask("Head")].any()
    assert get_tissue_mask(anatomy, scan.t1w)[ndimage.binary_erosion(ventricles)].mean() < 0.01


@pytest.fixture(scope="module")
def uni(scan):
    """UNI from −0.5 to 0.5, combined from two complex inversion images of four coils."""
    rng, relative = np.random.default_rng(0), scan.t1w.data / scan.white_level
    density = np.where(ndimage.binary_dilation(scan.brain), 1, (4 * relative - 1.2).clip(0, 1))
    angle = np.arcsin(2 * np.interp(relative, [0.2, 0.65, 1, 1.6], [-0.45, -0.2, 0.1, 0.45])) / 2
    noise = rng.normal(0, 0.02, (2, 4, *angle.shape, 2)) @ [1, 1j]
    first, second = density * np.array([np.sin(angle), np.cos(angle)])[:, None] + noise
    energy = np.sum(np.abs(first) ** 2 + np.abs(second) ** 2, axis=0)
    return Image(np.sum((first.conj() * second).real, axis=0) / energy, scan.t1w.affine)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (4095, 2048), (1, 0.5), (4096, 0)])
def test_remove_background_noise_with_any_scaling(scan, uni, scale, offset):
    cleaned = remove_background_noise(Image(uni.data * scale + offset, uni.affine)).data / scale
    air = ~ndimage.binary_dilation(scan.brain | scan.get_mask("Head"), iterations=3)
    assert np.mean(cleaned[air] == 0) > 0.97
    errors = np.abs(cleaned - uni.data + np.percentile(uni.data, 0.1))[
        ndimage.binary_erosion(scan.brain)
    ]
    assert np.mean(errors < 0.01) > 0.995


def test_remove_background_noise_leaves_other_images(scan):
    stripped = Image(scan.t1w.data * scan.brain, scan.t1w.affine)
    assert remove_background_noise(scan.t1w) is scan.t1w
    assert remove_background_noise(stripped) is stripped


def test_uni_image_is_segmented(scan, uni):
    anatomy = normalise(prepare_head(uni))
    actual, expected = resample_image(anatomy.brain, uni) > 0.5, scan.brain
    assert 2 * np.sum(actual & expected) / (actual.sum() + expected.sum()) > 0.93
    assert not get_flagged_measures(anatomy.quality)


def test_register_recovers_known_field():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 52, 44)), 2.5)
    moving = Image((texture - texture.min()) / np.ptp(texture), np.diag([2.5, 2.5, 2.5, 1]))
    voxels = np.indices(texture.shape)
    shifts = 1.5 * np.sin(voxels[[1, 2, 0]] / 9)
    fixed = Image(
        ndimage.map_coordinates(moving.data, voxels + shifts, mode="nearest"), moving.affine
    )
    forward, backward = register(fixed, moving)
    points, expected = (
        2.5 * v[:, 8:-8, 8:-8, 8:-8].reshape(3, -1) for v in (voxels, voxels + shifts)
    )
    assert np.linalg.norm(forward.move(points) - expected, axis=0).mean() < 0.5
    assert np.linalg.norm(backward.move(expected) - points, axis=0).mean() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [("lowres", set()), ("clinical", set()), ("stroke", {"lesion_ml", "asymmetry"})],
)
def test_real_head_passes_checks(shared, name, flags):
    t1w = load_image(shared / f"images/heads/{name}_T1w.nii.gz")
    quality = normalise(prepare_head(t1w)).quality
    assert get_flagged_measures(quality) == flags
    assert quality["bias_gain"] < 2 and quality["cerebellum_share"] > 0.095

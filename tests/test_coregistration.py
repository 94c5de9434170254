"""Coregistration to the T1w, against the pose that a phantom was scanned in."""

from dataclasses import replace

import head_phantom
import numpy as np
import pet_phantom as phantom
import pytest
from scipy import ndimage

from prepsig.anatomy.head import prepare_head
from prepsig.errors import InputError
from prepsig.imaging.boundary import refine_on_boundary
from prepsig.imaging.cross_contrast import check_supplied_transform, register_to_t1w
from prepsig.imaging.image import Image, load_image
from prepsig.imaging.information import MutualInformation
from prepsig.imaging.local_correlation import LocalCorrelation, make_patches
from prepsig.imaging.pyramid import blurred
from prepsig.imaging.registration import RegistrationError
from prepsig.pet import coregistration
from prepsig.pet.frames import Frames

OPTIONS = ["nmi_weighted", "nmi_mean", "bbr_weighted", "bbr_mean"]
DURATIONS_S = [60, 120, 300, 600, 1200, 1200, 1800]
CASES = {
    "far, turned and oblique": {
        "origin_mm": (900, -1500, 400),
        "tilt_degrees": (0, 10, 5),
        "pose": phantom.rigid_matrix((15, -10, 10), (22, -14, 14)),
        "shape": (64, 70, 56),
    },
    "no vertex": {
        "shape": (50, 56, 28),
        "voxel_mm": 4.5,
        "pose": phantom.rigid_matrix((0, 0, 20), (-15, 0, 0)),
        "tracer": "raclopride",
    },
    "bright white matter": {"tracer": "amyloid", "first_s": 1200},
    "uneven uptake": {"asymmetry": (-0.4, 0.4), "pose": phantom.rigid_matrix((0, 0, -25))},
}


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "pet" / "anatomy"


@pytest.fixture(scope="module")
def head(folder):
    return prepare_head(load_image(folder / "icbm152_head_T1w.nii.gz"))


@pytest.fixture(scope="module")
def static(folder):
    scan = phantom.scan(folder, duration=[3600])
    return Image(scan.data[..., 0], scan.affine), scan.to_pet[0]


@pytest.fixture(scope="module")
def epi(shared):
    bold = load_image(next(shared.glob("fmri/forrest-localizer/sub-01/func/*_bold.nii.gz")))
    return Image(bold.data.mean(axis=3), bold.affine)


@pytest.mark.parametrize("case", CASES)
def test_every_option_finds_the_pose(folder, head, case):
    scan = phantom.scan(folder, duration=DURATIONS_S, **CASES[case])
    series, frames = Image(scan.data, scan.affine), Frames(scan.start, scan.duration)
    found = np.array([getattr(coregistration, name)(series, frames, head) for name in OPTIONS])
    assert phantom.anatomy(folder).error_mm(found, scan.to_pet[0]).max() < 1
    assert len(np.unique(found, axis=0)) == len(OPTIONS)


def test_a_t1w_without_its_skull_serves(folder, static):
    anatomy = phantom.anatomy(folder)
    brain = Image(anatomy.t1w * (anatomy.labels <= phantom.CSF), anatomy.affine)
    assert anatomy.error_mm(register_to_t1w(static[0], brain), static[1]) < 1


def test_a_noiseless_brain_on_the_grid_of_a_coarse_t1w_stays_where_it_is(folder):
    anatomy, every = phantom.anatomy(folder), np.s_[::2, ::2, ::2]
    affine, labels = anatomy.affine @ np.diag([2, 2, 2, 1]), anatomy.labels[every]
    t1w, white = Image(anatomy.t1w[every], affine), Image(anatomy.white[every], affine)
    pet = Image(
        np.select([labels == 0, labels < phantom.WHITE, labels == phantom.WHITE], [0, 3, 1]), affine
    )
    start = register_to_t1w(pet, t1w)
    found = [start, refine_on_boundary(pet, t1w, white, start)]
    assert anatomy.error_mm(found, np.eye(4)).max() < 0.5


def test_the_boundary_corrects_a_poor_start_but_not_a_wrong_one(folder, head, static):
    image, true = static
    found = refine_on_boundary(image, head.t1w, head.white, true @ phantom.rigid_matrix((1, 2, 1)))
    assert phantom.anatomy(folder).error_mm(found, true) < 0.5
    with pytest.raises(InputError, match="from the result of mutual information"):
        refine_on_boundary(image, head.t1w, head.white, true @ phantom.rigid_matrix((0, 5, 3)))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: np.random.default_rng(0).random(data.shape), "noise"),
        (lambda data: data[::-1, :, ::-1], r"turned by 1[78]\d°"),
        (lambda data: data.transpose(0, 2, 1), "Coregistration failed"),
        (lambda data: ndimage.zoom(data, 1.25, order=1), "voxel sizes"),
        (np.zeros_like, "blank"),
    ],
)
def test_an_image_that_does_not_fit_is_an_error(head, static, spoil, cause):
    with pytest.raises(InputError, match=cause):
        register_to_t1w(Image(spoil(static[0].data), static[0].affine), head.t1w)


def test_only_the_boundary_needs_the_brain(folder, head, static):
    unfitted, frames = replace(head, problem="No brain."), Frames(0, 3600)
    found = coregistration.nmi_mean(static[0], frames, unfitted)
    assert phantom.anatomy(folder).error_mm(found, static[1]) < 0.5
    with pytest.raises(InputError, match="No brain"):
        coregistration.bbr_mean(static[0], frames, unfitted)


def test_a_real_epi_finds_one_pose_from_any_header_and_refuses_another_head(shared, epi, head):
    t1w = load_image(next(shared.glob("fmri/forrest-localizer/sub-01/anat/*_T1w.nii.gz")))
    moved = phantom.rigid_matrix((500, 80, -300), (-15, 12, 18))
    again = register_to_t1w(Image(epi.data, moved @ epi.affine), t1w)
    assert head_phantom.error_mm(again, moved @ register_to_t1w(epi, t1w)) < 0.3
    with pytest.raises(InputError, match="same person"):
        register_to_t1w(epi, head.t1w)


def simulate_epi(folder, slices=np.s_[:], distortion_mm=0):
    """A 4 mm EPI in the world of the T1w, with 6% tissue contrast, shading and frontal dropout."""
    anatomy = phantom.anatomy(folder)
    signal = np.ones(phantom.SINUS + 1, np.float32)
    signal[[0, phantom.WHITE, phantom.CSF]] = 0, 0.94, 1.03
    signal[[phantom.SCALP, phantom.SKULL, phantom.SINUS]] = 0.08, 0.03, 0.5
    smooth = ndimage.gaussian_filter(signal[anatomy.labels[::2, ::2, ::2]], 0.9)
    affine = phantom.rigid_matrix((-84, -116, -42)) @ np.diag([4.0, 4, 4, 1])
    x, y, z = 4 * np.indices((43, 51, 32))[..., slices] + affine[:3, 3, None, None, None]
    field = np.exp(-(x**2 + (y - 45) ** 2 + (z + 20) ** 2) / (2 * 22**2))
    world = np.array([x, y + distortion_mm * field, z])
    data = ndimage.map_coordinates(smooth, (world - anatomy.affine[:3, 3, None, None, None]) / 2)
    data *= (1 - field) * np.exp((z - 20) / 200 + (x**2 + (y + 18) ** 2) / 160**2)
    data += np.random.default_rng(0).normal(0, 0.015, data.shape)
    return Image(np.abs(data), affine @ phantom.rigid_matrix((0, 0, slices.start or 0)))


@pytest.mark.parametrize("header", ["aligned", "unrelated"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"distortion_mm": 10}, {"slices": np.s_[20:28]}, {"slices": np.s_[4:14]}],
    ids=["whole", "distorted", "upper slab", "lower slab"],
)
def test_registration_low_contrast_epi(folder, head, settings, header):
    image = simulate_epi(folder, **settings)
    moved = phantom.rigid_matrix((90, -60, 140), (16, -7, 9))
    expected = np.eye(4) if header == "aligned" else moved
    estimate = register_to_t1w(Image(image.data, expected @ image.affine), head.t1w)
    assert phantom.anatomy(folder).error_mm(estimate, expected) < 2


def test_registration_real_slab_at_vertex(shared):
    directory = shared / "images/ds114-verbs/sub-09"
    bold = load_image(next(directory.glob("func/*_bold.nii.gz")))
    head = prepare_head(load_image(directory / "anat/sub-09_T1w.nii.gz"))
    moved = phantom.rigid_matrix((500, 80, -300), (-15, 12, 18))
    slab = Image(bold.data[:, :, 18:28, 80], moved @ bold.affine @ phantom.rigid_matrix((0, 0, 18)))
    assert head_phantom.error_mm(register_to_t1w(slab, head.t1w), moved) < 4


def test_registration_voxels_coarser_than_cortex(folder, head):
    scan = phantom.scan(folder, shape=(18, 20, 16), voxel_mm=11, fwhm_mm=14, duration=[3600])
    estimate = register_to_t1w(Image(scan.data[..., 0], scan.affine), head.t1w)
    assert phantom.anatomy(folder).error_mm(estimate, scan.to_pet[0]) < 2


def test_registration_epi_of_wrong_size(folder, head):
    image = simulate_epi(folder)
    with pytest.raises(RegistrationError, match="voxel sizes"):
        register_to_t1w(Image(image.data, np.diag([0.8, 0.8, 0.8, 1]) @ image.affine), head.t1w)


def test_registration_real_low_contrast_epi(shared, head):
    directory = shared / "images/ds114-verbs/sub-09"
    bold = load_image(next(directory.glob("func/*_bold.nii.gz")))
    t1w = load_image(directory / "anat/sub-09_T1w.nii.gz")
    volume = bold.data[..., 80]
    estimate = register_to_t1w(Image(volume, bold.affine), t1w)
    # The scanner's coordinates are independent of any registration, and right to about 3 mm.
    assert head_phantom.error_mm(estimate, np.eye(4)) < 4
    moved = phantom.rigid_matrix((500, 80, -300), (-15, 12, 18))
    again = register_to_t1w(Image(volume, moved @ bold.affine), t1w)
    assert head_phantom.error_mm(again, moved @ estimate) < 0.5
    with pytest.raises(RegistrationError, match="same person"):
        register_to_t1w(Image(volume, bold.affine), head.t1w)


def test_supplied_transform_inverted_or_outside_head(folder, head):
    image, expected = simulate_epi(folder), phantom.rigid_matrix((10, -14, 12), (8, 0, 3))
    image = Image(image.data, expected @ image.affine)
    check_supplied_transform(image, head.t1w, expected @ phantom.rigid_matrix((3, 2, 0)))
    with pytest.raises(InputError, match="its inverse does"):
        check_supplied_transform(image, head.t1w, np.linalg.inv(expected))
    with pytest.raises(InputError, match="puts 0% of the head within"):
        check_supplied_transform(image, head.t1w, phantom.rigid_matrix((400, 0, 0)))


def test_local_correlation_against_least_squares_and_finite_differences():
    rng = np.random.default_rng(0)
    image = Image(rng.random((20, 20, 20)), np.diag([3, 3, 3, 1]))
    patches = make_patches(image, np.vstack([rng.uniform(0, 57, (3, 5)), np.ones(5)]), 18)
    assert patches[:3].min() >= 0 and patches[:3].max() <= 57
    score = LocalCorrelation(volume := blurred(image, 3), patches, 1.0)
    targets = volume.values(np.eye(4), score.points).reshape(5, -1)
    t1w, change = np.sqrt(targets) + rng.normal(0, 0.3, targets.shape), rng.random(targets.size)
    expected = []
    for ramps, values, target in zip(patches.swapaxes(0, 1), t1w, targets, strict=True):
        designs = np.vstack([ramps, values, values**2]).T, ramps.T.astype(float)
        full, reduced = (np.linalg.lstsq(design, target, rcond=None)[1][0] for design in designs)
        expected.append(1 - full / reduced)
    t1w, trust = t1w.ravel(), np.ones(t1w.size)
    assert score(t1w, trust)[0] == pytest.approx(np.mean(expected), rel=0.01)
    up, down = (score(t1w + step * change, trust)[0] for step in (1e-6, -1e-6))
    assert score(t1w, trust)[1] @ change == pytest.approx((up - down) / 2e-6, rel=1e-4)


def test_an_analytic_head_of_another_contrast():
    pose = head_phantom.rigid_matrix((12, -8, 5), (12, 8, -10))
    fine, coarse = head_phantom.grid_affine((96,) * 3, 2.2), head_phantom.grid_affine((60,) * 3, 4)
    t1w = Image(head_phantom.head((96,) * 3, fine), fine)
    values = head_phantom.head((60,) * 3, coarse, pose)
    found = register_to_t1w(Image(values * np.exp(-values / 600), coarse), t1w)
    assert head_phantom.error_mm(found, pose) < 0.5


def test_the_derivative_of_mutual_information():
    rng = np.random.default_rng(0)
    fixed, noise, change, trust = rng.random((4, 2000))
    score, moving = MutualInformation(fixed, 1.2, 16), fixed**2 + 0.3 * noise
    up, down = (score(moving + step * change, trust)[0] for step in (1e-6, -1e-6))
    assert score(moving, trust)[1] @ change == pytest.approx((up - down) / 2e-6, rel=1e-3)


def test_the_mean_image_weights_each_frame():
    data = np.random.default_rng(0).random((3, 4, 5, 2))
    mean = coregistration.mean_image(Image(data, np.eye(4)), np.array([10, 30]))
    np.testing.assert_allclose(mean.data, data @ [0.25, 0.75], rtol=1e-5)

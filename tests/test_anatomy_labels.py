"""The boundaries of the atlas's regions, and the grid on which the labels are written."""

import nibabel as nib
import numpy as np
import pytest
from anatomy import cerebra, dice, on_grid
from scipy import ndimage

from prepsig.anatomy.boundaries import segment_tissues
from prepsig.anatomy.nuclei import refine_nuclei
from prepsig.anatomy.parcels import Scene, Tissues, fit_regions, sort_regions
from prepsig.anatomy.sampling import look_up, points_of, scatter
from prepsig.anatomy.sources import desikan_killiany, load_atlas_field
from prepsig.anatomy.types import Labels
from prepsig.imaging.image import Image
from prepsig.interfaces import AddAtlas, Normalise, PrepareHead
from prepsig.simulate.pet import simulate_pet

SHAPE = (48, 48, 48)
OVERSAMPLING = 10


def simulate_folds(rng, fold_count, sulcus_mm):
    """Return the intensities and grey fractions of parallel folds, in 1 mm voxels along x."""
    widths_mm = [(rng.uniform(3, 5), 2.5, rng.uniform(*sulcus_mm), 2.5) for _ in range(fold_count)]
    counts = np.round(OVERSAMPLING * np.ravel(widths_mm)).astype(int)
    tissue = np.repeat(np.tile([2.0, 1, 0, 1], fold_count), counts)
    tissue = tissue[: len(tissue) // OVERSAMPLING * OVERSAMPLING]
    blurred = ndimage.gaussian_filter1d(tissue, 0.55 * OVERSAMPLING)
    return [one.reshape(-1, OVERSAMPLING).mean(axis=1) for one in (blurred, tissue == 1)]


def label_folds(sulcus_mm):
    """Return the labelled cerebral and cerebellar cortex, the grey fraction and the intensity."""
    profile, expected = simulate_folds(np.random.default_rng(0), 200, sulcus_mm)
    intensity = Image(np.broadcast_to(profile[:, None, None], (len(profile), 24, 12)), np.eye(4))
    white = (intensity.data - 1).clip(0, 1)
    tissues = Tissues(intensity.data.clip(0, 1) - white, white)
    hindbrain = np.indices(white.shape)[1] >= 12
    names = desikan_killiany().names
    cerebral, cerebellar = map(names.index, ("ctx-rh-insula", "Right-Cerebellum-Cortex"))
    warped = np.where(hindbrain, cerebellar, cerebral).astype(np.uint16)
    everywhere = np.ones(white.shape, bool)
    template = Tissues(everywhere * 1.0, everywhere * 0.0)
    scene = Scene(everywhere, everywhere, template, warped, np.ones(3))
    segmentation = segment_tissues(tissues, intensity, hindbrain, scene)
    kinds = sort_regions(warped, len(names), scene)
    labels = fit_regions(warped, kinds, segmentation, 1 + 2 * hindbrain, scene)
    return labels[:, 6, 6] == cerebral, labels[:, 18, 6] == cerebellar, expected, profile


def test_cortex_volume_with_unresolved_sulci():
    cortex, _, expected, intensity = label_folds(sulcus_mm=(0.4, 1.2))
    halfway = (intensity >= 0.5) & (intensity <= 1.5)
    assert halfway.sum() > 1.1 * expected.sum()
    assert cortex.sum() == pytest.approx(expected.sum(), rel=0.08)


def test_cerebellar_cortex_includes_fissures():
    cortex, cerebellum, _, intensity = label_folds(sulcus_mm=(1.5, 2))
    assert cerebellum[intensity < 0.5].mean() > 0.95
    assert not cortex[intensity < 0.5].any()
    assert not cerebellum[intensity > 1.5].any()


def make_ball(radius_mm, shift_mm=0):
    center = np.reshape([24 + shift_mm, 24, 24], (3, 1, 1, 1))
    return np.linalg.norm(np.indices(SHAPE) - center, axis=0) < radius_mm


def refine_ball(warped, intensity):
    noise = np.random.default_rng(0).normal(0, 0.08, SHAPE)
    image = Image(ndimage.gaussian_filter(intensity, 0.5) + noise, np.eye(4))
    labels = refine_nuclei(
        warped.astype(np.uint16), np.zeros(2, bool), ~warped, image.data >= 0.5, image
    )
    return labels == 1


@pytest.mark.parametrize(("radius_mm", "shift_mm"), [(9, 1.5), (10, 0), (8, 0)])
def test_refine_nuclei_follows_contrast(radius_mm, shift_mm):
    expected, warped = make_ball(9), make_ball(radius_mm, shift_mm)
    actual = refine_ball(warped, np.where(expected, 1.35, 2))
    assert (actual != expected).sum() < 0.7 * (warped != expected).sum()


def test_refine_nuclei_keeps_atlas_without_contrast():
    warped = make_ball(12)
    actual = refine_ball(warped, np.full(SHAPE, 2.0))
    assert (actual != warped).sum() < 0.12 * warped.sum()


@pytest.mark.parametrize("shift_mm", [0, 12])
def test_refine_nuclei_excludes_cavity(shift_mm):
    warped = make_ball(9)
    intensity = np.where(make_ball(13, shift_mm), 0.1, np.where(warped, 1.3, 2))
    actual = refine_ball(warped, intensity)
    assert not actual[make_ball(12, shift_mm)].any()
    assert actual[make_ball(8) & ~make_ball(14, shift_mm)].all()


def test_atlas_field_improves_overlap_with_cerebra(shared):
    expected, atlas = cerebra(shared)[1], desikan_killiany()
    near = ndimage.binary_dilation(expected.data > 0, iterations=4)
    points = load_atlas_field().move(points_of(near, expected.affine))
    data = scatter(look_up(atlas.data, atlas.affine, points), near)
    corrected, original = Labels(data, expected.affine, atlas.names), on_grid(atlas, expected)
    for name in ("ctx-", "Lateral-Ventricle"):
        assert dice(corrected, expected, name) > dice(original, expected, name) + 0.01, name


def test_derivatives_share_t1w_grid(tmp_path):
    simulate_pet(tmp_path / "raw", participants=1, shape=(16, 16, 16), t1w_voxel=2)
    inputs = {"t1w": str(next(tmp_path.glob("raw/sub-01/*/anat/*T1w.nii.gz")))}
    for interface in (PrepareHead, Normalise, AddAtlas):
        (directory := tmp_path / "work" / interface.__name__).mkdir(parents=True)
        inputs = {"anatomy": interface(**inputs).run(cwd=str(directory)).outputs.anatomy}
    paths = [path for path in tmp_path.glob("work/**/*.nii.gz") if "MNI" not in path.name]
    images = {path.name: nib.load(path) for path in paths}
    t1w, labels = (
        next(image for name, image in images.items() if name.endswith(suffix))
        for suffix in ("T1w.nii.gz", "dseg.nii.gz")
    )
    assert len(images) == 6
    for name, image in images.items():
        assert image.shape == t1w.shape, name
        assert np.array_equal(image.affine, t1w.affine), name
    # The first two regions are the left cerebral white matter and lateral ventricle.
    white, ventricle = (t1w.get_fdata()[labels.get_fdata() == index] for index in (1, 2))
    assert np.median(white) == pytest.approx(100, abs=5)
    assert np.median(ventricle) < 35

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from nilearn.glm.first_level import compute_regressor
from numpy.testing import assert_allclose
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from prepsig.errors import InputError
from prepsig.simulate.bold import simulate_bold
from prepsig.simulate.pet import simulate_pet

TINY = {"participants": 1, "runs": 1, "volumes": 16, "shape": (16, 16, 10), "t1w_voxel": 8}
QUIET = {"effect": 0, "motion": 0, "drift": 0, "gain": 0, "physiology": 0}
STILL = TINY | QUIET | {"volumes": 200, "shape": (24, 28, 20)}


def path(root, name, participant="sub-01"):
    return root / participant / "func" / f"{participant}_task-blocks_{name}"


def bold(root, run=1):
    return nib.load(path(root, f"run-{run}_bold.nii.gz"))


def true_map(root, name, participant="sub-01"):
    return nib.load(path(root / "derivatives/truth", f"{name}.nii.gz", participant)).get_fdata()


def true_series(root, run=1):
    table = path(root / "derivatives/truth", f"run-{run}_desc-truth_timeseries.tsv")
    return pd.read_csv(table, sep="\t")


def true_matrices(root, run=1):
    return true_series(root, run).filter(like="matrix_").to_numpy().reshape(-1, 4, 4)


def true_pose(root, participant="sub-01"):
    table = path(root / "derivatives/truth", "from-T1w_to-boldref_xfm.tsv", participant)
    return np.loadtxt(table, skiprows=1).reshape(4, 4)


def t1w(root):
    return nib.load(root / "sub-01/anat/sub-01_T1w.nii.gz")


def events(root, run=1):
    return pd.read_csv(path(root, f"run-{run}_events.tsv"), sep="\t")


def sidecar(root):
    return json.loads((root / "task-blocks_bold.json").read_text())


def contents(root):
    return {file.relative_to(root): file.read_bytes() for file in root.rglob("*") if file.is_file()}


def task_regressor(root, trial_type="task", delay_s=0.0):
    trials = events(root).query("trial_type == @trial_type").assign(height=1)
    times = 2.0 * np.arange(bold(root).shape[3])
    trials = trials.assign(onset=trials.onset - delay_s)[["onset", "duration", "height"]]
    return compute_regressor(trials.to_numpy().T, "spm", times)[0][:, 0]


def responses(root, null, types):
    """Types × brain voxels: what was added to the null, regressed at each slice's own time."""
    brain = true_map(root, "desc-brain_mask") > 0
    added = percent_change(root, brain) - percent_change(null, brain)
    slices, beta = np.nonzero(brain)[2], np.zeros((len(types), brain.sum()))
    for z, delay_s in enumerate(sidecar(root)["SliceTiming"]):
        design = np.transpose([task_regressor(root, name, delay_s) for name in types])
        beta[:, slices == z] = np.linalg.lstsq(design, added[:, slices == z])[0]
        assert np.all(np.abs(added[:, slices == z] - design @ beta[:, slices == z]) < 0.4)
    return beta


def percent_change(root, mask):
    """Volumes × voxels."""
    return 100 * (bold(root).get_fdata()[mask].T / true_map(root, "boldref")[mask] - 1)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def simulate(**settings):
        root = tmp_path_factory.mktemp("bold")
        simulate_bold(root, **settings)
        return root

    return simulate


@pytest.fixture(scope="module")
def null(study):
    return study(**STILL)


@pytest.fixture(scope="module")
def moving(study):
    return study(**QUIET | {"participants": 1, "volumes": 8, "motion": 3})


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """FreeSurfer's numbers for the first participant, as the PET phantom writes them."""
    root = tmp_path_factory.mktemp("pet")
    simulate_pet(root, participants=1, shape=(4, 4, 4), t1w_voxel=8)
    return np.asarray(nib.load(next(root.rglob("*dseg.nii.gz"))).dataobj)


def share_in_epi(root, mask):
    """A mask of 1 mm voxels that fills the T1w's box, averaged over the EPI's voxels."""
    anatomy, image = t1w(root), bold(root)
    points = (np.argwhere(mask) + 0.5) / anatomy.header.get_zooms() - 0.5
    points = apply_affine(np.linalg.inv(image.affine) @ true_pose(root) @ anatomy.affine, points)
    edges = [np.arange(length + 1) - 0.5 for length in image.shape[:3]]
    return np.histogramdd(points, edges)[0] / np.linalg.det(image.affine)


def test_file_names_pass_the_bids_validator(moving):
    validator = pytest.importorskip("bids_validator").BIDSValidator()
    raw = [file for file in contents(moving) if file.parts[0] != "derivatives"]
    assert {validator.is_bids(f"/{file.as_posix()}") for file in raw} == {True}


def test_the_dataset_is_raw_bids(study):
    root = study(participants=2, shape=(16, 16, 10))
    assert len([file for file in contents(root) if file.parts[0] != "derivatives"]) == 4 + 2 * (
        1 + 2 * 2
    )
    assert (root / "participants.tsv").read_text().split() == ["participant_id", "sub-01", "sub-02"]
    image = bold(root)
    assert (image.shape, image.get_data_dtype()) == ((16, 16, 10, 100), np.int16)
    assert image.header.get_zooms()[3] == sidecar(root)["RepetitionTime"] == 2
    assert_allclose(sidecar(root)["SliceTiming"], [0, 1, 0.2, 1.2, 0.4, 1.4, 0.6, 1.6, 0.8, 1.8])
    assert t1w(root).header.get_zooms() == (2, 2, 2)
    assert len(events(root)) >= 5


@pytest.mark.parametrize(("volumes", "tr"), [(8, 2), (40, 2.5), (300, 0.72), (20, 30)])
def test_blocks_alternate_with_baseline_inside_the_run(study, volumes, tr):
    blocks = events(study(**TINY | {"volumes": volumes, "tr": tr, "shape": (4, 4, 4)}))
    assert len(blocks) >= 4
    assert set(blocks.trial_type) == {"task"}
    assert_allclose(blocks.onset, blocks.duration * (1 + 2 * np.arange(len(blocks))))
    assert (blocks.onset + blocks.duration).max() <= volumes * tr


def test_the_preset_is_the_papers_study_unless_overridden(study):
    root = study(preset="zhang2008", participants=1, runs=1, t1w_voxel=8)
    assert bold(root).shape == (64, 64, 30, 135)
    assert_allclose(bold(root).header.get_zooms(), [3.44, 3.44, 5, 3.986], rtol=1e-6)
    assert events(root).onset.tolist() == [45, 135, 225, 315, 405]
    assert set(events(root).duration) == {45}
    assert len(list(root.rglob("*_bold.nii.gz"))) == 1


def test_the_epi_shows_the_t1ws_brain_whole_in_the_true_pose(moving, regions):
    rest, pose = true_map(moving, "boldref"), true_pose(moving)
    values = np.full(regions.max() + 1, 1000, np.float32)
    values[[0, 165, 258]] = 0, 40, 250
    values[[2, 41, 7, 46, 16, 28, 60]] = 750
    values[[4, 43, 5, 44, 14, 15, 24, 31, 63, 257]] = 1400
    # The T1w has 2 mm voxels, each the mean of eight regions' values.
    halved = sum(values[regions[i::2, j::2, k::2]] for i, j, k in np.ndindex(2, 2, 2)) / 8
    blurred = ndimage.gaussian_filter(halved, [1.3, 1.3, 1.45])
    voxels = np.linalg.inv(pose @ t1w(moving).affine) @ bold(moving).affine
    expected = ndimage.affine_transform(blurred, voxels, output_shape=rest.shape)
    assert np.std(expected - rest) < 0.01 * rest.std()
    brain = ~np.isin(regions, [0, 165, 257, 258])
    litres = share_in_epi(moving, brain).sum() * np.linalg.det(bold(moving).affine) / 1e6
    assert litres == pytest.approx(brain.sum() / 1e6)
    assert 8 < np.linalg.norm(pose[:3, 3]) < 12
    assert 2 < np.degrees(Rotation.from_matrix(pose[:3, :3]).magnitude()) < 9


def test_the_active_region_is_cortex_and_lies_where_its_mni_mask_does(moving, regions):
    mni = nib.load(moving / "derivatives/truth/space-MNI_desc-active_mask.nii.gz")
    points = apply_affine(mni.affine, np.argwhere(mni.dataobj))
    assert 0.4 < np.mean(points[:, 0] > 0) < 0.6
    points[:, 0] = np.abs(points[:, 0])
    assert np.linalg.norm(points - [40, -66, 8], axis=1).max() == pytest.approx(28)
    # The parcels where the temporal, parietal and occipital lobes meet.
    parcels = [1, 7, 8, 9, 11, 13, 15, 29, 30, 31]
    around = share_in_epi(moving, (regions > 1000) & np.isin(regions % 1000, parcels))
    active = true_map(moving, "desc-active_mask") > 0
    assert around[active].mean() > 0.6
    assert 0.5 < active.sum() * np.linalg.det(bold(moving).affine) / len(points) < 1.1


def test_the_seed_fixes_every_byte_whatever_the_size_of_the_study(study):
    small = contents(study(**TINY))
    assert contents(study(**TINY)) == small
    large = contents(study(**TINY | {"participants": 3, "runs": 2}))
    assert {file.name for file in small if small[file] != large[file]} == {
        "participants.tsv",
        "truth.json",
    }
    images = [data for file, data in large.items() if file.name.endswith("_bold.nii.gz")]
    assert len(set(images)) == 6
    assert path(study(**TINY, seed=1), "run-1_bold.nii.gz").read_bytes() not in images


def test_heads_differ_inside(study):
    root = study(**TINY | {"participants": 2, "shape": (40, 48, 32), "volumes": 8})
    core = ndimage.binary_erosion(true_map(root, "desc-brain_mask"), iterations=3)
    one, other = (true_map(root, "boldref", label)[core] for label in ("sub-01", "sub-02"))
    assert one.std() > 0.1 * one.mean()
    assert 0.1 < np.corrcoef(one, other)[0, 1] < 0.95


def test_the_effect_has_the_stated_size_and_place_and_each_slices_time_course(study, null):
    root = study(**STILL | {"effect": 5})
    brain = true_map(root, "desc-brain_mask") > 0
    (beta,) = responses(root, null, ["task"])
    assert_allclose(beta, true_map(root, "desc-effect_statmap")[brain], atol=0.1)
    assert beta.max() == pytest.approx(5, abs=0.1)
    assert_allclose(5 * task_regressor(root), true_series(root).task, atol=0.15)
    active = true_map(root, "desc-active_mask")[brain] > 0
    assert beta[active].min() > 2.4
    assert beta[~active].max() < 2.6


def test_both_events_drive_a_common_region_and_only_b_the_planted_one(study):
    settings = STILL | {"design": "events", "volumes": 100}
    root, null = study(**settings | {"effect": 3, "runs": 2}), study(**settings)
    trials, brain = events(root), true_map(root, "desc-brain_mask") > 0
    intervals = np.diff(trials.onset)
    assert 4 <= intervals.min() < 5 and 9 < intervals.max() <= 10
    assert set(trials.duration) == {1} and np.ptp(trials.trial_type.value_counts()) <= 1
    assert trials.trial_type[:20].tolist() != events(root, 2).trial_type[:20].tolist()
    peak = compute_regressor([[0], [1], [1]], "spm", np.arange(0, 30, 0.1))[0].max()
    a, b = peak * responses(root, null, "ab")
    assert_allclose(a, true_map(root, "desc-a_statmap")[brain], atol=0.15)
    assert_allclose(b - a, true_map(root, "desc-effect_statmap")[brain], atol=0.15)
    assert a.max() == pytest.approx(3, abs=0.15)
    assert np.abs(a[b - a > 1]).max() < 0.1


def test_each_condition_drives_its_own_part_of_the_planted_region(study):
    settings, types = STILL | {"conditions": 3, "block": 11}, ["task1", "task2", "task3"]
    root, null = study(**settings | {"effect": 5}), study(**settings)
    order = events(root).trial_type.tolist()
    assert sorted(order) == sorted(6 * types) and order != 6 * order[:3]
    brain, beta = true_map(root, "desc-brain_mask") > 0, responses(root, null, types)
    assert_allclose(beta, [true_map(root, f"desc-{t}_statmap")[brain] for t in types], atol=0.1)
    assert_allclose(beta.sum(axis=0), true_map(root, "desc-effect_statmap")[brain], atol=0.15)
    assert beta.max(axis=1).min() > 2.5
    assert np.max(np.corrcoef(beta) - np.eye(3)) < 0.4


def test_the_null_holds_networks_and_autocorrelated_noise_but_no_task(null):
    brain = true_map(null, "desc-brain_mask") > 0
    networks = true_series(null).filter(like="network_")
    design = np.c_[task_regressor(null), np.ones(200), networks]
    change = percent_change(null, brain)
    beta = np.linalg.lstsq(design, change)[0]
    active = true_map(null, "desc-active_mask")[brain] > 0
    assert abs(beta[0, active].mean()) < 0.08
    assert np.all(np.sum(beta[2:] > 0.7, axis=1) > 10)
    noise = change - design @ beta
    assert 1 < noise.std() < 2
    assert 0.05 < np.sum(noise[1:] * noise[:-1]) / np.sum(noise**2) < 0.3


def test_drift_is_slow_and_of_the_stated_size(study, null):
    root = study(**STILL | {"drift": 4})
    brain = true_map(root, "desc-brain_mask") > 0
    added = percent_change(root, brain) - percent_change(null, brain)
    assert np.ptp(true_series(root).drift) == pytest.approx(4)
    assert_allclose(added.mean(axis=1), true_series(root).drift, atol=0.5)
    cubics = np.vander(np.linspace(-1, 1, 200), 4)
    assert np.std(added - cubics @ np.linalg.lstsq(cubics, added)[0]) < 0.1
    assert added[-1].std() > 1


def test_gain_scales_whole_volumes(study, null):
    root = study(**STILL | {"gain": 2})
    head = true_map(root, "boldref") > 200
    added = percent_change(root, head) - percent_change(null, head)
    gain = true_series(root).gain.to_numpy()
    assert np.abs(added - gain[:, None]).max() < 0.7
    assert gain.std() == pytest.approx(2, rel=0.15)


def test_physiology_is_shared_and_strongest_in_csf_and_white_matter(study, null, regions):
    root = study(**STILL | {"physiology": 3})
    head = true_map(root, "boldref") > 200
    added = percent_change(root, head) - percent_change(null, head)
    csf, white, grey = (
        added[:, share_in_epi(root, mask)[head] > 0.7].std(axis=0)
        for mask in (
            np.isin(regions, [4, 43]),
            np.isin(regions, [2, 41]),
            np.isin(regions, [8, 47]),
        )
    )
    assert csf.mean() == pytest.approx(3, rel=0.25)
    assert csf.mean() > white.mean() > 1.3 * grey.mean() > 1
    courses = CubicSpline(2 * np.arange(200), true_series(root).filter(like="physiology"))
    middle = added[:, np.nonzero(head)[2] == 9]
    on_time, early = (
        np.linalg.lstsq(courses(2 * np.arange(199) + delay_s), middle[:-1])[1].sum()
        for delay_s in (sidecar(root)["SliceTiming"][9], 0)
    )
    assert on_time < 0.03 * np.sum(middle**2) < 0.2 * early


def test_spikes_jerk_and_darken_the_listed_volumes_and_no_others(study, null):
    root = study(**STILL | {"spikes": 0.05})
    series, data, clean = true_series(root), bold(root).get_fdata(), bold(null).get_fdata()
    assert np.array_equal(np.any(data != clean, axis=(0, 1, 2)), series.spike)
    assert series.spike.sum() == 10
    corners = 80 / 5**0.5 * (2 * np.argwhere(np.ones((2, 2, 2))) - 1)
    for n in np.flatnonzero(series.spike):
        shift = apply_affine(true_matrices(root)[n], corners) - corners
        assert 0.99 < np.sqrt(np.mean(np.sum(shift**2, axis=1))) < 2.01
        kept = (data[..., n].sum(axis=(0, 1)) / clean[..., n].sum(axis=(0, 1)))[3:-3]
        assert 100 * (1 - kept.min()) == pytest.approx(series.dropout[n], abs=4)
        assert kept.min() < 0.88 and np.median(kept) > 0.97


def test_the_true_matrices_undo_the_motion(moving):
    brain, rest = true_map(moving, "desc-brain_mask") > 0, true_map(moving, "boldref")
    image = bold(moving, run=2)
    for volume, matrix in zip(image.get_fdata().T, true_matrices(moving, run=2), strict=True):
        voxels = np.linalg.inv(image.affine) @ matrix @ image.affine
        restored = ndimage.affine_transform(volume.T, voxels, mode="nearest")
        assert np.std((volume.T - rest)[brain]) > 50
        # The noise alone has a standard deviation of 12.
        assert np.std((restored - rest)[brain]) < 20


def test_motion_has_the_stated_size(moving):
    cube = np.random.default_rng(0).uniform(-80, 80, (20_000, 3))
    ball = cube[np.linalg.norm(cube, axis=1) < 80]
    first, second = (
        np.array([apply_affine(matrix, ball) for matrix in true_matrices(moving, run)])
        for run in (1, 2)
    )
    assert_allclose(first[0], ball)
    for shift in first - first[0], second - second[0], second[0] - first[0]:
        assert np.sqrt(np.mean(np.sum(shift**2, axis=-1))) == pytest.approx(3, rel=0.02)


def test_motion_parameters_describe_the_matrices(moving):
    series, matrices = true_series(moving, run=2), true_matrices(moving, run=2)
    assert_allclose(series.filter(like="trans_"), matrices[:, :3, 3])
    rotations = Rotation.from_matrix(matrices[:, :3, :3]).as_rotvec()
    assert_allclose(series.filter(like="rot_"), rotations, atol=1e-9)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        simulate_bold(tmp_path, **TINY)
    with pytest.raises(InputError, match="cannot be used as a folder"):
        simulate_bold(tmp_path / "notes", **TINY)
    assert list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("participants", 0),
        ("runs", 1.5),
        ("volumes", 7),
        ("shape", (16, 16)),
        ("shape", (16, 0, 10)),
        ("tr", 0),
        ("tr", 2000),
        ("effect", float("nan")),
        ("motion", -1),
        ("drift", float("inf")),
        ("seed", -1),
        ("preset", "zhang"),
        ("design", "mixed"),
        ("conditions", 9),
        ("block", 0),
        ("spikes", 5),
        ("gain", -1),
    ],
)
def test_senseless_arguments_are_refused_before_anything_is_written(tmp_path, name, value):
    with pytest.raises(InputError, match=f"^{name} = "):
        simulate_bold(tmp_path / "study", **TINY | {name: value})
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"block": 20}, "too short for a rest"),
        ({"block": 6, "conditions": 3}, "too short for a rest"),
        ({"design": "events", "volumes": 8}, "too short for events"),
        ({"design": "events", "conditions": 2}, "only for the design 'blocks'"),
        ({"design": "events", "block": 16}, "only for the design 'blocks'"),
    ],
)
def test_designs_that_cannot_be_made_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        simulate_bold(tmp_path, **TINY | settings)
    assert not contents(tmp_path)

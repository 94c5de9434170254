"""Slice timing, filters, confounds and censoring, against other tools and known signals."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from calibration.series_data import make_block_timing, simulate_runs
from nilearn.signal import clean
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from prepsig import InputError
from prepsig.bids.bold import read_run
from prepsig.bids.dataset import Dataset
from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.confounds import Signals, checked, regress
from prepsig.bold.filters import Nuisance, combine, cosine, highpass
from prepsig.bold.normalization import by_volume
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.scoring import Reader, Series, score
from prepsig.bold.slice_timing import sinc
from prepsig.imaging.image import Image, Volumes, load_image
from prepsig.imaging.resample import resample
from prepsig.imaging.smoothing import inplane
from prepsig.models.glm import glm

INTERLEAVED = np.array([0, 4, 1, 5, 2, 6, 3, 7]) / 4
MULTIBAND = np.tile([0, 1, 0.5, 1.5], 2)


def test_the_high_pass_equals_niimaths(shared):
    table = pd.read_csv(shared / "fmri/oracle/highpass/bptf.tsv", sep="\t")
    assert table.groupby(["dataset", "voxel"]).ngroups == 8
    for _, own in table.groupby(["dataset", "voxel"]):
        for cutoff in (128, 176):
            found = highpass(len(own), own.tr.iloc[0], len(own), cutoff=cutoff) @ own.input
            assert_allclose(found, own[f"highpass_{cutoff}s"], rtol=0, atol=1e-4)


def wave(seconds):
    return 100 + np.sin(seconds / 3) + np.cos(seconds / 7)


def write_run(root, times, direction, orientation, in_header=False, **sidecar):
    """Every voxel follows ``wave``, sampled at its slice's time."""
    axis, order = "ijk".index(direction[0]), -1 if direction.endswith("-") else 1
    data = wave(2.0 * np.arange(60) + np.asarray(times)[::order, None])
    data = np.moveaxis(np.broadcast_to(data[:, None, None], (8, 3, 5, 60)), 0, axis)
    image = nib.Nifti1Image(np.float32(data), np.diag([2, 3, 4, 1]) @ orientation)
    about = {"RepetitionTime": 2, "SliceTiming": list(times), "SliceEncodingDirection": direction}
    if in_header:
        image.header.set_dim_info(slice="ijk".index(about.pop("SliceEncodingDirection")))
    (folder := root / "sub-01/func").mkdir(parents=True)
    image.to_filename(folder / "sub-01_task-a_bold.nii")
    (folder / "sub-01_task-a_bold.json").write_text(json.dumps(about | sidecar))
    (folder / "sub-01_task-a_events.tsv").write_text("onset\tduration\ttrial_type\n0\t9\ta\n")
    dataset = Dataset(root)
    return read_run(dataset, dataset.scans("bold")[0], timed=True)[0]


@pytest.mark.parametrize(
    "times", [INTERLEAVED, MULTIBAND, np.arange(8) / 4], ids=["odd", "mb", "up"]
)
@pytest.mark.parametrize(
    ("direction", "in_header"), [("k", 0), ("k-", 0), ("j", 0), ("i-", 0), ("j", 1)]
)
@pytest.mark.parametrize(
    "orientation", [np.eye(4), np.diag([-1, -1, -1, 1])[[1, 2, 0, 3]]], ids=["RAS", "ILP"]
)
def test_slice_timing_recovers_a_known_signal(tmp_path, times, direction, in_header, orientation):
    run = write_run(tmp_path, times, direction, orientation, in_header)
    series, truth = load_image(run.path), wave(2.0 * np.arange(60) + times.max() / 2)
    assert_allclose(run.voxel_mm, series.voxel_mm)
    assert np.abs(series.data - truth).max() > 0.3
    assert np.abs(sinc(series, run.slices).data - truth)[..., 3:-3].max() < 0.01


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({"SliceTiming": None}, "no SliceTiming"),
        ({"SliceTiming": list(range(8))}, "in seconds"),
        ({"SliceTiming": [0, 1]}, "2 times for 8 slices"),
        ({"SliceTiming": "interleaved"}, "list of numbers"),
        ({"SliceEncodingDirection": "z"}, "i, j or k"),
    ],
)
def test_wrong_slice_times_are_refused(tmp_path, sidecar, message):
    with pytest.raises(InputError, match=rf"sub-01_task-a_bold.*{message}"):
        write_run(tmp_path, INTERLEAVED, "k", np.eye(4), **sidecar)


@pytest.mark.parametrize("axis", range(3))
def test_in_plane_smoothing_is_in_acquired_pixels(axis):
    data, acquired = np.random.default_rng(0).normal(size=(14, 15, 16, 2)), (3.0, 4.0, 5.0)
    smoothed = inplane(Volumes(data, np.diag([2, 2, 2, 1]), acquired, axis), fwhm_pixels=1.5)
    sigmas = [0 if a == axis else 1.5 * mm / 2 / 2.354820045 for a, mm in enumerate(acquired)]
    assert_allclose(smoothed.data, gaussian_filter(data, [*sigmas, 0]), atol=1e-5)


def test_normalisation_removes_a_gain():
    rng = np.random.default_rng(0)
    pattern = rng.uniform(500, 900, 40)
    found = by_volume(np.float32(np.outer(rng.uniform(0.8, 1.2, 9), pattern)))
    assert_allclose(found, np.tile(100 * pattern / pattern.mean(), (9, 1)), rtol=1e-6)


def test_a_warp_and_each_volumes_motion_are_applied_together():
    def field(x, y, z):
        return np.sin(x / 9) * np.cos(y / 11) + z / 30

    grid, poses = Image(np.zeros((6, 5, 4)), np.eye(4)), np.tile(np.eye(4), (2, 1, 1))
    poses[1, :3] = [[0.8, -0.6, 0, 25], [0.6, 0.8, 0, -11], [0, 0, 1, 2]]
    world = np.vstack([2.0 * np.indices((30, 30, 30)).reshape(3, -1), np.ones(27000)])
    volumes = [field(*(np.linalg.inv(pose) @ world)[:3]).reshape(30, 30, 30) for pose in poses]
    points = np.random.default_rng(0).uniform(20, 40, (3, 120))
    moved = resample(Image(np.stack(volumes, -1), np.diag([2, 2, 2, 1])), poses, grid, points)
    assert_allclose(moved.data.T.reshape(2, -1), [field(*points)] * 2, atol=1e-4)


@pytest.fixture
def signals():
    rng = np.random.default_rng(0)
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    motion = dict(zip(names, rng.normal(size=(6, 90)).cumsum(axis=1) / 100, strict=True))
    motion["framewise_displacement"] = np.r_[np.nan, rng.uniform(0, 0.6, 89)]
    brain = 500 + rng.normal(size=(90, 60)) + rng.normal(size=(90, 5)) @ rng.normal(size=(5, 60))
    return Signals(brain, motion, {"WM": np.arange(60) < 15, "CSF": np.arange(60) > 50})


def test_confounds_are_removed_as_nilearn_removes_them(signals):
    six = pd.DataFrame(signals.motion).iloc[:, :6]
    twelve = np.hstack([six, six.diff().fillna(0)])
    means = [signals.brain[:, own].mean(axis=1) for own in (slice(15), slice(51, 60), slice(60))]
    trends = np.cos(np.pi * np.outer(np.arange(90) + 0.5, np.arange(1, 5)) / 90)
    confounds = np.column_stack([twelve, twelve**2, *means, trends])
    expected = clean(
        signals.brain, detrend=False, standardize=None, filter=False, confounds=confounds
    )
    nuisance = regress(signals, motion=24, wm_csf=True, global_signal=True)
    found = combine(cosine(90, 2, 90, cycles=2), nuisance).matrix @ signals.brain
    assert_allclose(found, expected - expected.mean(axis=0), atol=1e-6)


def test_acompcor_spans_the_leading_components_of_the_tissues(signals):
    pure = np.hstack([signals.brain[:, :15], signals.brain[:, 51:]])
    line = np.vander(np.arange(90), 2)
    pure -= line @ np.linalg.lstsq(line, pure)[0]
    # nilearn keeps the voxels above the least variance.
    leading = np.linalg.svd(np.delete(pure, pure.var(axis=0).argmin(), axis=1))[0][:, :3]
    assert_allclose(
        np.abs(regress(signals, acompcor=3).regressors.T @ leading), np.eye(3), atol=1e-8
    )


@pytest.mark.parametrize(
    "detrending", [cosine(90, 2, 90, cycles=2), highpass(90, 2, 90, cutoff=60)]
)
def test_a_censored_volume_reaches_no_other(signals, detrending):
    nuisance = regress(signals, motion=6, censor=0.5)
    assert nuisance.kept.tolist() == [
        not fd > 0.5 for fd in signals.motion["framewise_displacement"]
    ]
    matrix = combine(detrending, nuisance).matrix
    assert_allclose(matrix[:, ~nuisance.kept], np.eye(90)[:, ~nuisance.kept], atol=1e-12)
    assert_allclose(matrix @ nuisance.regressors, 0, atol=1e-9)


def test_too_many_confounds_are_refused(signals):
    with pytest.raises(InputError, match="too few to model"):
        checked(regress(signals, motion=24, censor=0.1), 90)


def test_censoring_cleans_the_training_but_never_eases_the_test():
    """Spikes of the wrong class: they spoil a map, and any fair test must get them wrong."""
    rng, timings = np.random.default_rng(0), [make_block_timing("ABABABAB")] * 2
    runs, segments = simulate_runs(rng, timings, "none", effect=3), find_segments(timings, "AB")
    volumes, blocks = segments[0].sample(Sampling())
    spiked, donors = volumes[blocks % 2 == 0][::6], volumes[blocks % 2 == 1][3::6]
    kept = ~np.isin(np.arange(len(runs[0])), spiked)
    for run in runs:
        run[spiked] = run[donors] + 4 * rng.normal(size=(len(spiked), 150)) * (np.arange(150) >= 30)
    series, drawn = (
        Series([run - run.mean(axis=0) for run in runs]),
        draw(segments, DrawSettings("", True, 1, 1, 0)),
    )
    plain, censored = (
        score(
            series,
            segments,
            [combine(cosine(len(kept), 2, len(kept), cycles=0), own)] * 2,
            [Reader((glm,), Sampling(), False)],
            drawn,
        )[0].metrics[:, 0]
        for own in (None, Nuisance(np.zeros((len(kept), 0)), kept))
    )
    assert censored[0] == pytest.approx(1 - len(spiked) / len(volumes))
    assert censored[2] > plain[2] + 0.02

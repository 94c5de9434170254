"""FEAT, CVA of many classes, trials, and tuned models, against literal versions and nilearn."""

import warnings
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from calibration.series_data import make_block_timing, make_trial_timing, simulate_runs
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag, toeplitz
from scipy.special import softmax
from sklearn.decomposition import PCA

from prepsig import InputError
from prepsig.bids.bold import read_run
from prepsig.bids.dataset import Dataset
from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.events import Event, Timing
from prepsig.bold.filters import combine, cosine, highpass
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.samples import design, take_samples
from prepsig.bold.scoring import Reader, Series, score
from prepsig.models.cva import cva
from prepsig.models.feat import feat
from prepsig.models.glm import glm
from prepsig.stats.npairs import Half, split_half
from prepsig.stats.permutations import distinct, like_truth
from prepsig.stats.protocol import Course, Labellings, Split

SETTINGS = DrawSettings("01", True, 20, 10, 0)


def convolved(spans, run):
    """By a sum over steps of 10 ms, at the middle of each volume."""
    seconds = np.arange(0.005, run.volumes * run.tr, 0.01)
    on = sum((seconds >= span[0]) & (seconds < span[1]) for span in spans)
    middles = (np.arange(run.volumes) + 0.5) * run.tr
    return 0.01 * stats.gamma.pdf(middles[:, None] - seconds, 4, scale=1.5) @ on


def fit_feat(segments, runs, filters, labels):
    """Trained and tested on all the segments. ``labels`` are labellings × blocks, for each."""
    samples = [take_samples(*own, Sampling()) for own in zip(segments, filters, strict=True)]
    courses = tuple(
        Course(run, f.matrix, f.kept, *design(segment), s.rows, own)
        for run, f, segment, s, own in zip(runs, filters, segments, samples, labels, strict=True)
    )
    values = np.vstack([s.of(run) for s, run in zip(samples, runs, strict=True)])[None]
    per_sample = np.hstack([own[:, s.blocks] for own, s in zip(labels, samples, strict=True)])
    return feat(Split(values, values, courses=courses), Labellings(per_sample), True), samples


def literal_weights(filtered, nuisance):
    """For each voxel, the Toeplitz matrix of its inverse spectrum."""
    left, volumes = filtered - nuisance @ np.linalg.lstsq(nuisance, filtered)[0], len(filtered)
    width = int(volumes**0.5)
    memory = np.array([np.correlate(y, y, "full")[volumes - 1 :][:width] / (y @ y) for y in left.T])
    trust = np.clip(1 - 1 / volumes / (memory.var(axis=0) + 1e-30), 0, 1)
    memory = trust * memory + (1 - trust) * memory.mean(axis=0)
    memory *= 0.5 + 0.5 * np.cos(np.pi * np.arange(width) / width)
    return [
        toeplitz(np.fft.irfft(1 / (2 * np.fft.rfft(own, 8192).real - 1))[:volumes])
        for own in memory
    ]


@pytest.mark.parametrize("number", range(3))
def test_feat_is_generalised_least_squares_for_every_labelling(number):
    rng, timings = (
        np.random.default_rng(0),
        [make_block_timing("ABCABCAB", rest_s=6), make_block_timing("BACCABAB")],
    )
    runs = [run[:, :5] for run in simulate_runs(rng, timings, "run", effect=1)]
    segments = find_segments(timings, "AB")
    filters = [combine(highpass(t.volumes, 2, t.volumes, cutoff=90)) for t in timings]
    labels = [own[:3] for own in draw(segments, SETTINGS).labels]
    found, samples = fit_feat(segments, runs, filters, labels)

    nuisance, contrast, weights = [], [], []
    for run, values, f, own in zip(timings, runs, filters, labels, strict=True):
        each = np.column_stack([convolved([e], run) for e in run.events if e.trial_type != "C"])
        other = convolved([e for e in run.events if e.trial_type == "C"], run)
        nuisance.append(np.c_[f.matrix @ np.c_[other, each.sum(axis=1)], np.ones(run.volumes)])
        contrast.append(each @ (own[number] - 0.5))
        weights.append(literal_weights(f.matrix @ values, nuisance[-1]))
    passed, rows = block_diag(*(f.matrix for f in filters)), block_diag(*(s.rows for s in samples))
    x, response = (
        np.c_[passed @ np.hstack(contrast), block_diag(*nuisance)],
        rows @ np.hstack(contrast),
    )
    second = np.hstack([own[number, s.blocks] for own, s in zip(labels, samples, strict=True)])
    offsets, log_odds = [response[own].mean() - response.mean() for own in (~second, second)], 0
    for voxel, raw in enumerate(np.vstack(runs).T):
        q, y, tested = block_diag(*(own[voxel] for own in weights)), passed @ raw, rows @ raw
        covariance = np.linalg.inv(x.T @ q @ x)
        beta = covariance @ x.T @ q @ y
        variance = (y - x @ beta) @ q @ (y - x @ beta) / (np.square(passed).sum() - 5)
        t = beta[0] / np.sqrt(variance * covariance[0, 0])
        assert found.maps[0, number, voxel] == pytest.approx(t, abs=5e-3)
        sd = np.sqrt(variance * np.square(rows).sum(axis=1).mean())
        first, other = (stats.norm.logpdf(tested, tested.mean() + beta[0] * o, sd) for o in offsets)
        log_odds += other - first
    assert_allclose(found.decisions[0, :, number], log_odds, atol=0.02)


def gamma_hrf(tr, oversampling):
    return stats.gamma.pdf(np.arange(0, 32, tr / oversampling), 4, scale=1.5)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("haxby-1slice", [["house"], ["face"]]),
        (
            "forrest-localizer",
            [["baseline"], ["face", "scene", "body", "house", "object", "scramble"]],
        ),
        ("forrest-localizer", [["face", "body"], ["scene", "house"]]),
    ],
)
def test_feat_maps_agree_with_nilearns_first_level_model(shared, name, classes):
    """Both have the same response and the same cosines for drift. Each whitens in its own way."""
    dataset = Dataset(shared / "fmri" / name)
    runs, timings = zip(*(read_run(dataset, scan) for scan in dataset.scans("bold")), strict=True)
    images = [nib.load(run.path).get_fdata() for run in runs]
    mean = np.mean(images, axis=(0, 4))
    values = [image[mean > 0.3 * mean.max()].T for image in images]
    segments = find_segments(timings * 2, classes)[: len(runs)]
    filters = [
        combine(cosine(s.volumes, s.tr, s.volumes, cycles=s.volumes * s.tr / 128)) for s in segments
    ]
    centred = [np.float32(own - own.mean(axis=0)) for own in values]
    ours = fit_feat(segments, centred, filters, [s.labels[None] for s in segments])[0].maps[0, 0]

    theirs = []
    for run, own in zip(timings, values, strict=True):
        names = {name: str(label) for label, pooled in enumerate(classes) for name in pooled}
        rows = [
            (e.onset, e.end - e.onset, names.get(e.trial_type, e.trial_type)) for e in run.events
        ]
        events = pd.DataFrame(rows, columns=["onset", "duration", "trial_type"])
        seconds = (np.arange(run.volumes) + 0.5) * run.tr
        with warnings.catch_warnings(action="ignore"):
            matrix = make_first_level_design_matrix(seconds, events, gamma_hrf, high_pass=1 / 128)
            weights = 1.0 * matrix.columns.str.startswith("1") - matrix.columns.str.startswith("0")
            theirs.append(compute_contrast(*run_glm(own, matrix.to_numpy(), "ar1"), weights))
    agreement = np.corrcoef(ours, sum(theirs[1:], theirs[0]).stat())[0, 1]
    assert agreement > 0.95


def literal_cva(train, y, test, classes):
    pca = PCA(6, svd_solver="full").fit(train)
    scores = pca.transform(train)
    means = np.array([scores[y == c].mean(axis=0) for c in range(classes)])
    within = (scores - means[y]).T @ (scores - means[y]) / (len(y) - classes)
    tested = (test - test.mean(axis=0)) @ pca.components_.T
    likelihoods = [stats.multivariate_normal.logpdf(tested, mean, within) for mean in means]
    maps = np.linalg.solve(within, (means - means.mean(axis=0)).T).T @ pca.components_
    return softmax(likelihoods, axis=0).T, maps - maps.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_cva_of_many_classes_equals_the_literal_one(classes):
    rng = np.random.default_rng(classes)
    labels = [np.array([rng.permutation(n) % classes for _ in range(4)]) for n in (41, 52)]
    patterns = rng.normal(size=(classes, 80))
    samples = [rng.normal(size=(own.shape[1], 80)) + 0.3 * patterns[own[0]] for own in labels]
    model = [partial(cva, components=6)]
    found = split_half(tuple(map(Half, samples, labels)), model)[0][0]
    for number in range(4):
        rights, maps = [], []
        for a, b in ((0, 1), (1, 0)):
            posterior, own = literal_cva(samples[a], labels[a][number], samples[b], classes)
            by_class = [posterior[labels[b][number] == c] for c in range(classes)]
            rights += [
                [(p.argmax(axis=1) == c).mean(), p[:, c].mean()] for c, p in enumerate(by_class)
            ]
            maps.append(own.ravel())
        assert_allclose(
            found[:, number], [*np.mean(rights, axis=0), np.corrcoef(maps)[0, 1]], atol=1e-8
        )
    if classes == 2:
        binary = split_half(tuple(map(Half, samples, [own > 0 for own in labels])), model)[0][0]
        assert_allclose(found, binary, atol=1e-8)


def test_renamed_classes_are_one_labelling():
    rows = np.array([[0, 1, 2, 0], [0, 0, 1, 2], [2, 0, 1, 2], [1, 1, 0, 2], [0, 1, 2, 2]])
    kept, twin = distinct(rows)
    assert kept.tolist() == rows[[0, 1, 4]].tolist() and twin.tolist() == [0, 1, 0, 1, 2]
    assert like_truth(rows).tolist() == [True, False, True, False, False]


def scored(timings, runs, classes, models, settings=SETTINGS):
    segments = find_segments(timings, classes)
    pieces = [runs[s.run][s.start : s.stop] for s in segments]
    filters = [combine(cosine(s.volumes, s.tr, s.run_volumes, cycles=1)) for s in segments]
    readers = [Reader(own, Sampling(), False) for own in models]
    series = Series([piece - piece.mean(axis=0) for piece in pieces])
    return score(series, segments, filters, readers, draw(segments, settings))


def test_the_order_of_many_classes_changes_nothing():
    timings = [make_block_timing("ABCACBBCA"), make_block_timing("CABBACABC")]
    runs = simulate_runs(np.random.default_rng(0), timings, "run", effect=1)
    first, second = (scored(timings, runs, order, [(cva,)])[0] for order in ("ABC", "CAB"))
    assert first.metrics[0, 0] > 0.5
    assert_allclose(first.metrics, second.metrics, atol=1e-9)
    assert_allclose(first.z_map, second.z_map, atol=1e-4)


def test_the_best_of_several_is_chosen_anew_for_every_labelling_and_set_of_runs():
    timings = [make_block_timing("ABBAABAB")] * 4
    runs = simulate_runs(np.random.default_rng(1), timings, "run", effect=0.5)
    models = [partial(cva, components=k) for k in (2, 8, 25)]
    *each, best = scored(timings, runs, "AB", [*((m,) for m in models), tuple(models)])
    distances = np.array([own.metrics[3] for own in each])
    assert len(set(distances.argmin(axis=0))) > 1
    for labelling, choice in enumerate(distances.argmin(axis=0)):
        assert_allclose(best.metrics[:, labelling], each[choice].metrics[:, labelling])
    apart = np.array([own.apart[:, 0] for own in each])
    for side, (chosen, held_out) in enumerate(best.apart):
        assert (
            chosen == apart[:, side].min() and held_out == apart[apart[:, 1 - side].argmin(), side]
        )


def test_each_set_of_runs_is_scored_without_the_other():
    timings = [make_block_timing("ABBAABAB")] * 4
    runs = simulate_runs(np.random.default_rng(1), timings, "run", effect=0.5)
    quarters = draw(find_segments(timings, "AB"), SETTINGS).quarters
    assert (quarters.sum(axis=(0, 1)) == 1).all()
    apart = scored(timings, runs, "AB", [(glm,)])[0].apart
    for side, inside in enumerate(quarters.any(axis=1)):
        alone = scored(timings[:2], [runs[i] for i in np.flatnonzero(inside)], "AB", [(glm,)])[0]
        assert apart[side, 0] == pytest.approx(alone.metrics[3, 0]) and np.isnan(alone.apart).all()


def test_trials_are_estimated_by_ridge_regression_beside_the_other_events():
    rng = np.random.default_rng(0)
    run = make_trial_timing("ABCBACCAB" * 3, rng.uniform(3, 7, 27))
    segment, data = find_segments([run] * 2, "AB")[0], rng.normal(size=(run.volumes, 3))
    found = take_samples(
        segment, combine(cosine(run.volumes, 2, run.volumes, cycles=1)), Sampling()
    )
    each = np.column_stack([convolved([e], run) for e in run.events if e.trial_type != "C"])
    trends = np.cos(np.pi * np.outer(np.arange(run.volumes) + 0.5, range(3)) / run.volumes)
    other = convolved([event for event in run.events if event.trial_type == "C"], run)
    fixed = np.column_stack([each.sum(axis=1), other, trends])
    penalty = 0.3 * np.linalg.lstsq(fixed, each)[1].mean()
    columns = np.vstack([np.hstack([each, fixed]), penalty**0.5 * np.eye(18, 23)])
    expected = np.linalg.lstsq(columns, np.vstack([data, np.zeros((18, 3))]))[0][:18]
    assert_allclose(found.of(data), expected, atol=0.02)


def test_samples_do_not_depend_on_the_compared_labels():
    first, second = (
        make_trial_timing(order, [5, 3, 7, 4, 6, 9] * 2) for order in ("ABCBAB" * 2, "BBCAAA" * 2)
    )
    plain = combine(np.eye(first.volumes))
    rows = [
        take_samples(find_segments([run] * 2, "AB")[0], plain, Sampling()).rows
        for run in (first, second)
    ]
    assert (rows[0] == rows[1]).all()


@pytest.mark.parametrize("classes", ["AB", [["baseline"], ["B"]]])
@pytest.mark.parametrize("runs", [1, 2])
def test_a_response_to_short_events_is_found(classes, runs):
    rng = np.random.default_rng(0)
    timings = [
        make_trial_timing(rng.permutation([*"AB"] * 20), rng.uniform(5, 12, 40))
        for _ in range(runs)
    ]
    data = simulate_runs(rng, timings, "run", effect=3)
    for result in scored(timings, data, classes, [(glm,), (feat,), (partial(cva, components=8),)]):
        assert result.metrics[0, 0] > max(0.7, result.metrics[0, 1:].max())


def test_impulses_count_and_simultaneous_classes_are_refused():
    events = tuple(Event(9.0 * i, 9.0 * i, "AB"[i % 2]) for i in range(12))
    assert find_segments([Timing(70, 2.0, events)] * 2, "AB")[0].labels.sum() == 6
    with pytest.raises(InputError, match="start together at 18 s"):
        find_segments([Timing(70, 2.0, (*events, Event(18, 18, "B")))] * 2, "AB")


def test_durations_that_differ_by_class_do_not_reach_the_samples():
    def rows(order):
        events = [Event(6.0 * i + 4, 6.0 * i + {"A": 5, "B": 6}[c], c) for i, c in enumerate(order)]
        segment = find_segments([Timing(200, 0.4, tuple(events))] * 2, "AB")[0]
        return take_samples(segment, combine(np.eye(200)), Sampling()).rows

    assert (rows("ABABBAABAB") == rows("BBAABABAAB")).all()


def test_lists_that_lose_a_few_trials_keep_their_relabellings_in_step():
    order = np.random.default_rng(0).permutation([*"AB"] * 20)
    whole, kept = make_trial_timing(order, 5.0), ~np.isin(np.arange(40), [2, 17])
    presses = [Event(e.onset + 0.7, e.onset + 0.7, "press") for e in whole.events[::3]]
    fewer = make_trial_timing(np.where(kept, order, "miss"), 5.0)
    fewer = Timing(fewer.volumes, 2.0, (*fewer.events, *presses))
    first, second = (
        draw(find_segments([run] * 2, "AB"), DrawSettings(label, False, 2000, 1, 0))
        for run, label in ((whole, "01"), (fewer, "02"))
    )
    assert first.family == second.family
    assert (first.labels[0][:, kept] == second.labels[0]).mean() > 0.95
    labels = second.labels[0]
    assert (labels.sum(axis=1) == labels[0].sum()).all()
    assert_allclose(labels[1:].mean(axis=0), labels[0].mean(), atol=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_a_map_of_graded_classes_is_high_where_they_differ(seed):
    rng, timings = np.random.default_rng(seed), [make_block_timing("ABCBCACAB")] * 4
    level = {"A": 1, "B": 2, "C": 3}
    course = np.repeat([0, *(level[e.trial_type] for e in timings[0].events), 0], [3, *[10] * 9, 1])
    runs = [rng.normal(size=(94, 2000)) + np.outer(course, np.arange(2000) < 40) for _ in timings]
    z_map = scored(timings, runs, "ABC", [(cva,)], DrawSettings("01", True, 1, 10, 0))[0].z_map
    assert z_map[:40].min() > 3 and np.mean(z_map[40:] > 3) < 0.02

"""GLM, CVA and the NPAIRS metrics, against OPPNI and against slow literal versions."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from calibration.series_data import make_block_timing, simulate_runs
from scipy import stats
from scipy.fft import dct, idct
from scipy.special import expit
from sklearn.decomposition import PCA

from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.filters import combine, cosine
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.scoring import Reader, Series, score
from prepsig.bold.widening import noise_gain
from prepsig.models.cva import cva
from prepsig.models.glm import glm
from prepsig.stats.npairs import Half, compress, split_half
from prepsig.stats.protocol import Labellings, Split

CASES = ["face_house", "bottle_scissors", "unbalanced"]


def literal_glm(train, y, test):
    means = train[~y].mean(axis=0), train[y].mean(axis=0)
    sd = np.sqrt(((train - np.array(means)[y * 1]) ** 2).sum(axis=0) / (len(y) - 2))
    likelihoods = [stats.norm.logpdf(test, mean, sd).sum(axis=1) for mean in means]
    return likelihoods[1] - likelihoods[0], stats.ttest_ind(train[y], train[~y]).statistic


def literal_cva(train, y, test, components=4):
    pca = PCA(components, svd_solver="full").fit(train)
    scores = pca.transform(train)
    means = np.array([scores[~y].mean(axis=0), scores[y].mean(axis=0)])
    within = scores - means[y * 1]
    weights = np.linalg.solve(within.T @ within / (len(y) - 2), means[1] - means[0])
    tested = (test - test.mean(axis=0)) @ pca.components_.T
    return (tested - means.mean(axis=0)) @ weights, weights @ pca.components_


def literal_metrics(fit, halves, labels):
    results, maps = [], []
    for train, test in ((0, 1), (1, 0)):
        log_odds, pattern = fit(halves[train], labels[train], halves[test])
        right = expit(np.where(labels[test], log_odds, -log_odds))
        results += [
            [(own > 0.5).mean(), own.mean()] for own in (right[labels[test]], right[~labels[test]])
        ]
        maps.append(pattern)
    return [*np.mean(results, axis=0), np.corrcoef(*maps)[0, 1]]


@pytest.mark.parametrize("voxels", [8, 300])
def test_metrics_equal_the_literal_formulas_for_every_labelling(voxels):
    rng = np.random.default_rng(voxels)
    labels = rng.random((6, 30)) < 0.4, rng.random((6, 36)) < 0.6
    halves = [rng.normal(size=(own.shape[1], voxels)) + 0.3 * own[0, :, None] + 2 for own in labels]
    found = split_half(tuple(map(Half, halves, labels)), [glm, partial(cva, components=4)])[0]
    for own, fit in zip(found, (literal_glm, literal_cva), strict=True):
        expected = [literal_metrics(fit, halves, pair) for pair in zip(*labels, strict=True)]
        np.testing.assert_allclose(own.T, expected, atol=1e-10)


def test_chunks_of_labellings_join_up(monkeypatch):
    rng = np.random.default_rng(0)
    halves = tuple(map(Half, rng.normal(size=(2, 30, 20)), rng.random((2, 50, 30)) < 0.5))
    arguments = halves, [cva], np.linspace(1, 2, 50)
    whole = split_half(*arguments)[0]
    monkeypatch.setattr("prepsig.stats.npairs._MAP_VALUES", 1)
    np.testing.assert_allclose(split_half(*arguments)[0], whole, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_compression_keeps_inner_products_and_correlations(seed):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(12, 5000)) + rng.normal(size=(12, 1))
    samples -= samples.mean(axis=0) * (seed > 0)
    small = compress(samples)
    assert small.shape[1] <= 13
    np.testing.assert_allclose(small @ small.T, samples @ samples.T, atol=1e-7)
    np.testing.assert_allclose(np.corrcoef(small), np.corrcoef(samples), atol=1e-10)


@pytest.mark.parametrize("cycles", [0, 0.5, 1.5, 3])
def test_cosine_detrending_zeroes_the_first_dct_terms(cycles):
    series = np.random.default_rng(0).normal(size=101)
    terms = dct(series) * (np.arange(101) > 2 * cycles)
    np.testing.assert_allclose(
        cosine(101, 2.0, 101, cycles=cycles) @ series, idct(terms), atol=1e-12
    )


@pytest.mark.parametrize(("cycles", "removed"), [(0, 1), (0.5, 2), (1.5, 3), (3, 4)])
def test_half_of_a_lone_run_keeps_the_runs_cut_off(cycles, removed):
    for volumes in (48, 52):
        assert np.trace(cosine(volumes, 2.0, 100, cycles=cycles)) == pytest.approx(
            volumes - removed
        )


@pytest.mark.parametrize("voxels", [150, 6000])
def test_a_participants_scores_equal_filtering_the_images(voxels):
    """With many voxels, CVA works from the Gram matrix."""
    rng, timings = (
        np.random.default_rng(0),
        [make_block_timing("ABABAB"), make_block_timing("ABBAAB"), make_block_timing("BABAAB")],
    )
    mixing = rng.normal(size=(150, voxels))
    runs = [run @ mixing for run in simulate_runs(rng, timings, "run", effect=0.5)]
    segments = find_segments(timings, [["A"], ["B"]])
    drawn = draw(segments, DrawSettings("01", True, 20, 10, 0))
    filters = [cosine(len(run), 2.0, len(run), cycles=1.5) for run in runs]
    readers = [
        Reader((glm,), Sampling(), False),
        Reader((partial(cva, components=4),), Sampling(), True),
    ]
    found = score(
        Series([run - run.mean(axis=0) for run in runs]),
        segments,
        list(map(combine, filters)),
        readers,
        drawn,
    )

    # Blocks of 20 s at a TR of 2 s: 5 s late is volumes 3 to 12, and the first is dropped.
    used = (10 * np.arange(6)[:, None] + np.arange(4, 13)).ravel()
    samples = [(operator @ run)[used] for operator, run in zip(filters, runs, strict=True)]
    labels = [np.repeat([event.trial_type == "B" for event in t.events], 9) for t in timings]
    for own, fit in zip(found, (literal_glm, literal_cva), strict=True):
        splits = [
            literal_metrics(
                fit,
                (samples[k], np.vstack(samples[:k] + samples[k + 1 :])),
                (labels[k], np.hstack(labels[:k] + labels[k + 1 :])),
            )
            for k in range(3)
        ]
        accuracy, p, r = np.median(splits, axis=0)
        np.testing.assert_allclose(
            own.metrics[:, 0], [accuracy, p, r, np.hypot(1 - p, 1 - r)], atol=1e-8
        )

        z_maps = []
        for k in range(3):
            rest = (
                np.vstack(samples[:k] + samples[k + 1 :]),
                np.hstack(labels[:k] + labels[k + 1 :]),
            )
            z1, z2 = (stats.zscore(fit(x, y, x)[1]) for x, y in ((samples[k], labels[k]), rest))
            z_maps.append((z1 + z2) / np.std(z1 - z2))
        np.testing.assert_allclose(own.z_map, np.mean(z_maps, axis=0), atol=1e-4)


def test_the_gain_is_the_worst_ratio_of_noise_through_the_filter():
    labels = (
        np.repeat([[0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 1, 1], [0, 1, 1, 0, 0, 1]], 10, axis=1) == 1
    )
    lags = 2.0 * np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
    for cycles in (0, 1.5):
        operator = cosine(60, 2.0, 60, cycles=cycles)
        passed = (labels - 0.5) @ operator
        sds = [
            np.sqrt(np.diag(passed @ noise @ passed.T)) for noise in (np.eye(60), np.exp(-lags / 8))
        ]
        expected = np.max([np.ones(3), *(sd[0] / sd for sd in sds)], axis=0)
        np.testing.assert_allclose(noise_gain([labels], [operator], [2.0]), expected)
    assert expected[1] > 2


def oppni_metrics(halves, labels, components, swapped_priors):
    """From prepsig's log-odds and maps, under OPPNI's class priors and its mean over scans."""
    right, maps = [], []
    for train, test in ((0, 1), (1, 0)):
        split = Split(halves[train][None], halves[test][None])
        found = cva(split, Labellings(labels[train][None]), True, components=components)
        prior = np.log(labels[train].sum() / (~labels[train]).sum())
        log_odds = found.decisions[0, :, 0] + (-prior if swapped_priors and train else prior)
        right += expit(np.where(labels[test], log_odds, -log_odds)).tolist()
        maps.append(found.maps[0, 0])
    return np.corrcoef(*maps)[0, 1], np.mean(right), np.mean(np.array(right) > 0.5)


def oppni_input(shared, case):
    stored = np.load(shared / f"fmri/oracle/oppni/input_{case}.npz")
    return [stored[f"X{i}"].T.astype(float) for i in "12"], [stored[f"y{i}"] > 0 for i in "12"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("drf", [0.3, 0.5])
def test_cva_equals_oppni(shared, case, drf):
    halves, labels = oppni_input(shared, case)
    both = np.vstack(halves)
    basis = np.linalg.svd(both, full_matrices=False)[2][: int(drf * len(both))]
    projected = [half @ basis.T @ basis for half in halves]
    table = pd.read_csv(shared / "fmri/oracle/oppni/lda.tsv", sep="\t")
    rows = table[(table.case == case) & (table.drf == drf)]
    assert len(rows) > 20
    found = [oppni_metrics(projected, labels, k, swapped_priors=True) for k in rows.k]
    np.testing.assert_allclose(found, rows[["R", "P", "accuracy"]], rtol=0, atol=1e-8)


@pytest.mark.parametrize("case", CASES[:2])
def test_the_evaluator_equals_oppni_without_its_first_projection(shared, case):
    halves, labels = oppni_input(shared, case)
    table = pd.read_csv(shared / "fmri/oracle/oppni/lda_numpy_variants.tsv", sep="\t")
    rows = table[(table.case == case) & (table.variant == "train_pca_own_mean")]
    assert len(rows) > 20
    compressed = np.split(compress(np.vstack(halves)), [len(halves[0])])
    models = [partial(cva, components=k) for k in rows.k]
    found = split_half(tuple(map(Half, compressed, [own[None] for own in labels])), models)[0][
        ..., 0
    ]
    np.testing.assert_allclose(found, rows[["accuracy", "P", "R"]], rtol=0, atol=1e-8)

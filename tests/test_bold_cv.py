"""Cross-validation of time series over whole runs, against literal loops and by the command."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from calibration.series_data import make_block_timing, make_trial_timing, simulate_runs
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from studies import BOLD_STUDY, summary, table

from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.filters import combine, cosine
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.samples import take_samples
from prepsig.bold.scoring import Reader, Series, score
from prepsig.bold.widening import apply_input_filter, noise_gain
from prepsig.models.cva import cva
from prepsig.models.feat import feat
from prepsig.models.glm import glm
from prepsig.models.logistic import logistic
from prepsig.models.naive_bayes import naive_bayes
from prepsig.models.svm import svm
from prepsig.stats import crossval

SETTINGS = DrawSettings("01", True, 7, 10, 0, folds=3)
STUDY = BOLD_STUDY.replace("[evaluation]", '[evaluation]\nscheme = "cv"')


def prepared(orders, classes="AB", settings=SETTINGS, make=make_block_timing):
    timings = list(map(make, orders))
    runs = simulate_runs(np.random.default_rng(0), timings, "run", effect=0.5)
    segments = find_segments(timings, classes)
    pieces = [runs[s.run][s.start : s.stop] for s in segments]
    filters = [combine(cosine(s.volumes, s.tr, s.run_volumes, cycles=1.5)) for s in segments]
    series = Series([piece - piece.mean(axis=0) for piece in pieces])
    return series, segments, filters, draw(segments, settings)


def scored(data, *models, invariant=False):
    readers = [Reader(own, Sampling(), invariant) for own in models]
    return [own.metrics for own in score(*data[:3], readers, data[3])]


def literal_glm(train, y, test):
    means = np.array([train[y == c].mean(axis=0) for c in (0, 1)])
    variance = np.square(train - means[y]).sum(axis=0) / (len(y) - 2)
    return -(np.square(test[:, None] - means) / variance).sum(axis=2) / 2


def literal_cva(train, y, test):
    pca, classes = PCA(4, svd_solver="full").fit(train), y.max() + 1
    lda = LinearDiscriminantAnalysis(priors=np.ones(classes) / classes)
    found = lda.fit(pca.transform(train), y).decision_function(
        (test - test.mean(axis=0)) @ pca.components_.T
    )
    found *= 1 - classes / len(y)  # scikit-learn's covariance divides by n
    return found if classes > 2 else np.column_stack([0 * found, found])


def literal(data, fit):
    """Accuracy and prediction × labellings, with one fit for each fold and labelling."""
    series, segments, filters, drawn = data
    taken = [take_samples(*own, Sampling()) for own in zip(segments, filters, strict=True)]
    x = np.vstack([t.of(values) for t, values in zip(taken, series.voxels, strict=True)])
    labels = [own[:, t.blocks] for own, t in zip(drawn.labels, taken, strict=True)]
    run = np.concatenate([[number] * len(t.blocks) for number, t in enumerate(taken)])
    trained, classes = np.concatenate([t.trained for t in taken]), segments[0].classes
    found, sizes = [], {}
    trs = [segment.tr for segment in segments]
    operators = list(map(apply_input_filter, (t.rows for t in taken), series.voxels, trs))
    gains = noise_gain(labels, operators, trs)
    for y, gain in zip(np.hstack(labels).astype(int), gains, strict=True):
        posterior = np.full((len(y), classes), np.nan)
        for number, fold in enumerate(drawn.halves):
            test, train = fold[run], ~fold[run] & trained
            likelihoods = fit(x[train], y[train], x[test])
            size = np.ptp(likelihoods, axis=1).mean()
            scale = max(sizes.setdefault(number, size) / size, gain)
            posterior[test] = softmax(likelihoods * scale, axis=1)
        prediction = np.mean([posterior[y == c, c].mean() for c in range(classes)])
        found.append([balanced_accuracy_score(y, posterior.argmax(axis=1)), prediction])
    center = np.maximum(np.mean(found, axis=0), 1 / classes)[:, None]
    return np.clip(center + (np.transpose(found) - center) * gains, 0, 1)


@pytest.mark.parametrize(
    ("orders", "make"),
    [
        (["ABABAB", "BABABA", "AABBAB", "ABBBAB"], make_block_timing),
        (["ABABAB", "AAA", "ABBBAB", "BB"], partial(make_block_timing, rest_s=10.0)),
        (["AB" * 6], make_block_timing),
        (["ABBABAABAABB"] * 3, partial(make_trial_timing, intervals_s=7.0)),
    ],
    ids=["four runs", "runs that lack a class", "a lone run", "trials"],
)
def test_scores_equal_a_literal_loop(orders, make):
    data = prepared(orders, make=make)
    data[2][0].kept[10:20] = False
    found = scored(data, (glm,))[0]
    assert_allclose(found[:2], literal(data, literal_glm), atol=1e-8)
    assert np.isnan(found[2:]).all() and np.ptp(found[0]) > 0.02
    found = scored(data, (partial(cva, components=4),), invariant=True)[0]
    assert_allclose(found[:2], literal(data, literal_cva), atol=1e-8)


def test_many_classes_equal_scikit_learn():
    data = prepared(["ABCACB", "CABBAC", "ABAB", "BCABCC"], "ABC")
    found = scored(data, (partial(cva, components=4),))[0]
    assert_allclose(found[:2], literal(data, literal_cva), atol=1e-8)


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        (svm, SVC(kernel="linear", class_weight="balanced", tol=1e-9)),
        (logistic, LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-10)),
        (naive_bayes, GaussianNB(priors=[0.5, 0.5])),
    ],
)
def test_classifiers_equal_scikit_learn(model, estimator):
    def fit(train, y, test):
        scaled = StandardScaler().fit(train).transform
        estimator.fit(scaled(train), y)
        if model is naive_bayes:
            return estimator.predict_joint_log_proba(scaled(test))
        return np.outer(estimator.decision_function(scaled(test)), [0, 1])

    data = prepared(["ABABAB", "BABABA", "ABBBAB"])
    # LIBSVM keeps its kernel in single precision.
    assert_allclose(scored(data, (model,))[0][:2], literal(data, fit), atol=1e-5)


def test_chunks_of_labellings_change_nothing(monkeypatch):
    data = prepared(["ABABABAB"] * 3, settings=replace(SETTINGS, relabellings=40))
    whole = scored(data, (glm,), (feat,))
    monkeypatch.setattr(crossval, "_HELD_VALUES", 1)
    assert_allclose(scored(data, (glm,), (feat,)), whole, atol=1e-9)


def test_folds_are_whole_runs_and_ignore_the_order_of_labels():
    first, second = (prepared([order] * 7)[3] for order in ("ABAB", "BBAA"))
    assert (first.halves == second.halves).all() and (first.halves.sum(axis=0) == 1).all()
    assert sorted(first.halves.sum(axis=1)) == [2, 2, 3]
    assert len(prepared(["ABAB"] * 2)[3].halves) == 2
    npairs = prepared(["ABAB"] * 7, settings=replace(SETTINGS, folds=0))[3]
    assert np.array_equal(first.labels, npairs.labels)
    for seed in range(10):
        settings = replace(SETTINGS, seed=seed, folds=2)
        folds = prepared(["AA", "AA", "BB", "BB"], settings=settings)[3].halves
        assert folds[:, :2].any(axis=1).all() and folds[:, 2:].any(axis=1).all()


def test_a_class_that_is_censored_away_decides_nothing():
    data = prepared(["ABCABC"] * 2, "ABC")
    for segment, filtered in zip(*data[1:3], strict=True):
        volumes, blocks = segment.sample(Sampling())
        filtered.kept[volumes[segment.labels[blocks] == 2]] = False
    assert_allclose(scored(data, (cva,))[0][:2, 0], 1 / 3)


def test_the_best_prediction_is_chosen_anew_for_every_labelling():
    models = [partial(cva, components=k) for k in (2, 8, 25)]
    *each, best = scored(prepared(["ABBAABAB"] * 4), *((m,) for m in models), tuple(models))
    choices = np.array(each)[:, 1].argmax(axis=0)
    assert len(set(choices)) > 1
    assert_allclose(best.T, [each[choice][:, z] for z, choice in enumerate(choices)])


@pytest.mark.parametrize("folds", [0, 4])
def test_inner_folds_are_whole_runs_or_contiguous_blocks(folds):
    seen = []

    def spy(split, labellings, detail):
        seen.append((split.inner, labellings.signs[:, 0]))
        return glm(split, labellings, detail)

    settings = replace(SETTINGS, folds=folds, splits=1)
    data = prepared(["AB" * 5] * 4, settings=settings)
    scored(data, (spy,))
    size = len(data[1][0].sample(Sampling())[0])
    assert seen[0][0].tolist() == np.repeat(range(3 if folds else 2), size).tolist()
    data = prepared(["AB" * 5] * 2, settings=settings)
    data[2][0].kept[5:8] = False
    seen.clear()
    scored(data, (spy,))
    for inner, signs in seen:
        blocks = np.r_[0, np.cumsum(np.diff(signs) != 0)]
        assert inner.tolist() == (blocks // 2).tolist()


def test_the_command(command, clean_bold, tmp_path):
    output = command(clean_bold, tmp_path, STUDY + 'score = "prediction"\n')
    found, own = table(output), table(output, "participants")
    assert [*own] == ["participant_id", "pipeline", "accuracy", "prediction", "p_corrected"]
    assert not {"reproducibility", "distance"} & {*found, *table(output, "models")}
    assert_allclose(found.score, own.groupby("pipeline").prediction.mean()[found.pipeline], 1e-5)
    assert summary(output)["significant_corrected"] > 0
    assert not {"best.tsv", "optimisation.tsv", "maps"} & {p.name for p in output.glob("group/*")}
    impact = table(output, "impact").set_index("step")
    by_model = found.groupby("model", sort=False).prediction.mean()
    assert set(impact.measure) == {"prediction"}
    assert impact.loc["model", "delta_m"] == pytest.approx(by_model.diff().iloc[1], abs=1e-5)


def test_a_model_without_maps_needs_cross_validation(command, clean_bold, tmp_path, capsys):
    study = """
modality = "bold"
[inference]
permutations = 9
relabellings = 2
[evaluation]
models = ["lda", { method = "sklearn.neighbors:KNeighborsClassifier", grid.n_neighbors = [1, 9] }]
"""
    command(clean_bold, tmp_path, study, status=2)
    error = capsys.readouterr().err
    assert 'no maps to compare. Use scheme = "cv"' in error and "model lda" not in error
    assert not list(tmp_path.glob("sub-*"))
    assert table(command(clean_bold, tmp_path, study + 'scheme = "cv"')).accuracy.min() > 0.6

"""Scores, covariates, blocks, halves, t-tests and the honest score, against literal versions."""

from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, r2_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from prepsig import InputError, multiverse_test
from prepsig.models.ttest import ttest
from prepsig.stats import conditional, crossval
from prepsig.stats.design import design_of, permuted
from prepsig.stats.fold_scores import Scorer
from prepsig.stats.resampling import participant_counts
from prepsig.stats.splits import repeated_folds

CLASSIC = {"method": "lda", "shrinkage": 0}
SCANS = 30


def study(classes=2, pipelines=2, features=3, seed=0):
    rng = np.random.default_rng(seed)
    y = (np.arange(SCANS) * 7 // SCANS) % classes
    orders = np.array([rng.permutation(SCANS) for _ in range(3)])
    return rng.normal(size=(pipelines, SCANS, features)) + 0.6 * y[:, None], y, orders


def thirds(scans=SCANS):
    return [
        (np.flatnonzero(own), np.flatnonzero(~own)) for own in np.arange(scans) % 3 != np.c_[:3]
    ]


def discriminant(train, y, test):
    """The log-likelihood of each class, and the weights of two, under a pooled covariance."""
    means = np.array([train[y == c].mean(axis=0) for c in np.unique(y)])
    within = train - means[y]
    weights = np.linalg.solve(within.T @ within / (len(y) - len(means)), means.T)
    return test @ weights - (means * weights.T).sum(axis=1) / 2, weights[:, 1] - weights[:, 0]


def posteriors(train, y, test):
    odds = np.exp(discriminant(train, y, test)[0])
    return odds / odds.sum(axis=1, keepdims=True)


def literal(score, p, y, folds, counts=None):
    counts = np.ones(len(y)) if counts is None else counts
    weights = counts / np.bincount(y, counts)[y]
    if score == "accuracy":
        return balanced_accuracy_score(y, p.argmax(axis=1), sample_weight=counts)
    if score == "prediction":
        return np.average(p[range(len(y)), y], weights=weights)
    if score == "brier":
        each = [brier_score_loss(y == c, p[:, c], sample_weight=weights) for c in np.unique(y)]
        return -sum(each) / 2
    areas = []
    for c in np.unique(y):
        pairs = [counts[t] @ (y[t] == c) * (counts[t] @ (y[t] != c)) for _, t in folds]
        own = [
            roc_auc_score(y[t] == c, p[t, c], sample_weight=counts[t]) if n else 0
            for (_, t), n in zip(folds, pairs, strict=True)
        ]
        areas.append(np.average(own, weights=pairs))
    return np.mean(areas)


def out_of_fold(x, y, folds, fit=posteriors):
    parts = np.concatenate([fit(x[train], y[train], x[test]) for train, test in folds])
    return parts[np.argsort(np.concatenate([test for _, test in folds]))]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("score", ["accuracy", "auc", "brier", "prediction"])
def test_scores_equal_scikit_learns(score, classes):
    x, y, orders = study(classes)
    found = multiverse_test(x, y, model=CLASSIC, cv=thirds(), permutations=orders, score=score)
    expected = [
        [literal(score, out_of_fold(own, labels, thirds()), labels, thirds()) for own in x]
        for labels in (y, *y[orders])
    ]
    assert_allclose(np.vstack([found.scores, found.null]), expected, atol=1e-9)


@pytest.mark.parametrize("score", ["accuracy", "auc", "brier"])
def test_a_resample_weighs_each_scan(score):
    (x, *_), y, _ = study(3)
    counts, p = participant_counts(y, 0)[:4], out_of_fold(x, y, thirds())
    assert (counts @ np.eye(3)[y] == np.bincount(y)).all() and counts.max() > 1
    scorer = Scorer(score, np.tile(y, (4, 1)), 3, [test for _, test in thirds()], counts)
    parts = [scorer.part(np.log(p)[None, t, None].repeat(4, 2), t)[0] for _, t in thirds()]
    expected = [literal(score, p, y, thirds(), own) for own in counts]
    assert_allclose(scorer.constant + sum(parts), expected)


def test_covariates_are_removed_within_each_fold():
    x, _, orders = study()
    rng = np.random.default_rng(1)
    age, site = rng.normal(size=SCANS), rng.choice([*"abc"], SCANS)
    z, y = np.column_stack([age, site == "a", site == "b"]), age + x[0, :, 0]

    def fit(train, target, test):
        nuisance = LinearRegression().fit(train[:, :3], train[:, 3:])
        left = [own[:, 3:] - nuisance.predict(own[:, :3]) for own in (train, test)]
        scaler = StandardScaler().fit(left[0])
        return Ridge(2).fit(scaler.transform(left[0]), target).predict(scaler.transform(left[1]))

    given = {"cv": thirds(), "permutations": orders, "covariates": {"age": age, "site": site}}
    found = multiverse_test(x, y, model={"method": "ridge", "alpha": 2}, **given)
    expected = [
        [r2_score(t, out_of_fold(np.hstack([z, own]), t, thirds(), fit)) for own in x]
        for t in (y, *y[orders])
    ]
    assert_allclose(np.vstack([found.scores, found.null]), expected)


def test_a_feature_that_is_a_covariate_predicts_nothing():
    x, y, _ = study()
    found = multiverse_test(3 * x[:1, :, :1] + 100, y, covariates=x[0, :, 0], permutations=9)
    assert found.scores == pytest.approx(0.5) and found.p_corrected == 1


def test_wide_features_give_what_they_would_unrotated():
    x, y, orders = study(features=1500)
    x[0, 3, 5], x[1, :, 7] = np.nan, 1
    given = {"cv": thirds(), "permutations": orders, "covariates": x[0, :, :2], "score": "brier"}
    found = multiverse_test(x / 9, y, model={"method": "lda", "shrinkage": 0.9}, **given)
    slow = found._evaluators[0]
    design = design_of(y, 2, np.arange(SCANS), x[0, :, :2].T)
    fitting = crossval.Fitting(slow.fitting.model, False, "brier", 0)
    expected = crossval.cross_validate(list(x), design, slow.folds, fitting).scores[:, 0]
    assert_allclose(found.scores, expected, rtol=1e-7)


def test_reading_a_little_at_a_time_changes_nothing(monkeypatch):
    x, y, _ = study(pipelines=5)
    whole = multiverse_test(x, y, permutations=40, cv=2, scheme="npairs", score="distance")
    monkeypatch.setattr(crossval, "_HELD_VALUES", 10)
    found = multiverse_test(x, y, permutations=40, cv=2, scheme="npairs", score="distance")
    assert_allclose(found.null, whole.null)


def test_halves_of_participants():
    (x, *_), y, orders = study()
    given = {"model": CLASSIC, "scheme": "npairs", "cv": 3, "permutations": orders}
    found = multiverse_test([x], y, score="distance", **given)
    folds = [(fold.train, fold.test) for fold in repeated_folds(np.arange(SCANS), 2, 3, 0)]
    expected = []
    for labels in (y, *y[orders]):
        rows = []
        for pair in zip(folds[::2], folds[1::2], strict=True):
            p = out_of_fold(x, labels, pair)
            maps = [discriminant(x[t], labels[t], x)[1] * x[t].std(axis=0) for t, _ in pair]
            own = [literal(score, p, labels, pair) for score in ("accuracy", "prediction")]
            rows.append([*own, np.corrcoef(maps)[0, 1]])
        accuracy, prediction, r = np.mean(rows, axis=0)
        expected.append([accuracy, prediction, r, np.hypot(1 - prediction, 1 - r)])
    assert_allclose(np.ravel(list(found.metrics.values())), expected[0])
    assert_allclose(found.null[:, 0], -np.array(expected)[1:, 3])


def test_the_honest_score_picks_within_each_training_set():
    x, y, _ = study(pipelines=6)
    found = multiverse_test(x, y, model=CLASSIC, cv=3, permutations=1)
    total, model = 0, LinearDiscriminantAnalysis(priors=[0.5, 0.5])

    def fit(train, labels, test):
        return model.fit(train, labels).predict(test)

    for fold in repeated_folds(np.arange(SCANS), 3, 10, 0):
        inner = [
            (np.flatnonzero(fold.inner != k), np.flatnonzero(fold.inner == k)) for k in range(5)
        ]
        seen = y[fold.train]
        merit = [
            balanced_accuracy_score(seen, out_of_fold(own[fold.train], seen, inner, fit))
            for own in x
        ]
        best = x[np.isclose(merit, max(merit))]
        right = [fit(own[fold.train], seen, own[fold.test]) == y[fold.test] for own in best]
        total += np.mean(right, axis=0) @ (1 / np.bincount(y))[y[fold.test]] / 20
    assert found.honest_score == pytest.approx(total) and total < found.best_score


def test_features_that_changed_are_noticed():
    x, y, _ = study()
    found = multiverse_test(x, y, permutations=1, cv=2)
    x[0] = x[0, ::-1]
    with pytest.raises(InputError, match="changed"):
        found.variance({"tool": "ab"})


def sandwich_t(x, y, nuisance):
    design = np.column_stack([y, np.ones(len(y)), nuisance])
    inverse = np.linalg.pinv(design)
    hat = design @ inverse
    squares = np.square(x - hat @ x) / (1 - hat.diagonal())[:, None]
    sides = [np.square(inverse[0]) * (sign * inverse[0] > 0) for sign in (1, -1)]
    weights = [own / (1 - hat.diagonal()) for own in sides]
    parts = np.array([own @ squares for own in sides])
    each = np.array([[max(own.sum() ** 2 / np.square(own).sum() - 1, 1)] for own in weights])
    freedom = parts.sum(axis=0) ** 2 / (parts**2 / each).sum(axis=0)
    return inverse[0] @ x / np.sqrt(parts.sum(axis=0)), freedom


def with_z(t, freedom):
    return np.array([t, np.sqrt((freedom - 0.5) * np.log1p(t**2 / freedom))])


def test_z_is_near_the_normal_equivalent():
    x, y, _ = study(pipelines=9, features=1)
    exact = stats.ttest_ind(x[:, y == 1, 0], x[:, y == 0, 0], axis=1, equal_var=False).pvalue
    found = multiverse_test(x, y, model="ttest", permutations=1)
    assert_allclose(found.scores, stats.norm.isf(exact / 2), rtol=0.005)


@pytest.mark.parametrize(
    "kind", ["two", "paired", "visits", "repeated", "many", "continuous", "covariates"]
)
def test_t_tests_equal_scipy(kind):
    x, y, _ = study(3 if kind == "many" else 2)
    groups = np.arange(SCANS) // {"paired": 2, "repeated": 2, "visits": 5}.get(kind, 1)
    scans, amounts = np.arange(SCANS), x[0, :, 0] ** 3
    y = {"paired": scans % 2, "repeated": groups % 2, "continuous": amounts}.get(kind, y)
    y = scans % 5 + 0.1 * amounts if kind == "visits" else y
    x[1, 4, 0] = x[1, [7, 20], 2] = np.nan if kind in ("two", "paired") else 0
    age, site = np.random.default_rng(1).normal(size=SCANS), np.arange(SCANS) % 2
    more = {"covariates": age, "blocks": site} if kind == "covariates" else {}
    found = multiverse_test(x, y, groups, model="ttest", permutations=19, **more)

    def of(result):
        return with_z(result.statistic, result.df)

    def welch(own, second):
        return of(stats.ttest_ind(own[second], own[~second], equal_var=False, nan_policy="omit"))

    def t(own, y):
        if kind == "paired":
            return of(stats.ttest_rel(own[y == 1], own[y == 0], nan_policy="omit"))
        if kind == "visits":
            each = [np.cov(y[groups == g], own[groups == g].T)[0, 1:] for g in range(6)]
            return of(stats.ttest_1samp(each, 0))
        if kind == "many":
            each = np.abs([welch(own, y == c) for c in range(3)])
            return each[each[:, 1].argmax(axis=0), :, range(3)].T
        if kind in ("continuous", "covariates"):
            return with_z(*sandwich_t(own, y, np.column_stack([age, site])[:, : len(more)]))
        return welch((own[::2] + own[1::2]) / 2, y[::2]) if kind == "repeated" else welch(own, y)

    classes = 0 if y.dtype == float else len(set(y))
    design = design_of(y, classes, groups, [age][: len(more)], more.get("blocks"))
    every = np.array([[t(own, row) for own in x] for row in permuted(design, 19, 0).labellings])
    z = every[:, :, 1]
    assert_allclose(found.t, every[0, :, 0])
    assert_allclose(found.null, z[1:].max(axis=2))
    expected = (z.max(axis=(1, 2)) >= z[0][..., None]).mean(axis=2)
    if not design.is_paired:
        tests = ttest(x, permuted(design, 19, 0), 0)
        observed = np.array(tests.statistics)[:, 2, :, None]
        bootstrap_p = (tests.bootstrap_maxima.max(axis=0) >= observed - 1e-9).mean(axis=2)
        expected = np.maximum(expected, bootstrap_p)
    assert_allclose(found.p_features, expected)


def test_an_age_moves_with_its_participant_unless_they_are_the_blocks():
    groups, age = np.array([0, 1, 0, 1, 2, 2, 3, 4]), np.array([20, 40, 21, 42, 60, 63, 30, 50.0])
    rows = permuted(design_of(age, 0, groups), 99, 0).labellings
    pairs, singles = permutations([(20, 21), (40, 42), (60, 63)]), [(30, 50), (50, 30)]
    expected = {(a[0], b[0], a[1], b[1], *c, *rest) for a, b, c in pairs for rest in singles}
    assert sorted(map(tuple, rows)) == sorted(expected)
    rows = permuted(design_of(age, 0, groups, blocks=groups), 99, 0).labellings
    assert len(rows) == 8 and np.abs(rows - age).max() == 3


def test_the_names_of_many_classes_change_no_p():
    x, y, _ = study(3)
    first, second = (multiverse_test(x, own, cv=2, permutations=30) for own in (y, (y + 1) % 3))
    assert_allclose(first.null, second.null)


def test_labels_stay_in_their_blocks():
    y, site = np.array([0, 0, 0, 1, 0, 1, 1, 2]), np.repeat([*"ab"], 4)
    rows = permuted(design_of(y, 3, np.arange(8), blocks=site), 1000, 0).labellings
    expected = {(*a, *b) for a in permutations(y[:4]) for b in permutations(y[4:])}
    assert sorted(map(tuple, rows)) == sorted(expected)


def test_conditional_draws_have_the_models_probabilities(monkeypatch):
    monkeypatch.setattr(
        conditional, "_fit", lambda labels, covariates: 0.4 * np.eye(covariates.shape[-1], 1)
    )
    z, y = np.array([0.0, 1, 2, 4, 7]), np.array([0, 1, 0, 1, 0])
    rows = permuted(design_of(y, 2, np.arange(5), [z]), 20_000, 0).labellings[1:]
    counts = Counter(tuple(np.flatnonzero(row)) for row in rows)
    pairs = list(combinations(range(5), 2))
    odds = np.array([np.exp(0.4 / y.std() * stats.zscore(z)[list(own)].sum()) for own in pairs])
    assert (
        stats.chisquare([counts[own] for own in pairs], 20_000 * odds / odds.sum()).pvalue > 0.001
    )


@pytest.mark.parametrize("paired", [False, True])
def test_relabellings_keep_their_relation_to_a_covariate(paired):
    rng = np.random.default_rng(0)
    z = rng.normal(size=600)
    groups = np.arange(600) // (1 + paired)
    y = rng.random(600) < expit(1.5 * z)
    if paired:
        y[::2] = rng.random(300) < expit(1.5 * (z[::2] - z[1::2]))
        y[1::2] = ~y[::2]
    rows = permuted(design_of(y, 2, groups, [z]), 200, 0).labellings
    related = np.corrcoef(z, rows)[0, 1:]
    assert related[0] > 0.3 and related[1:].mean() == pytest.approx(related[0], abs=0.03)
    assert (rows[1:] != y).mean() > 0.2 and (rows.sum(axis=1) == y.sum()).all()
    assert not paired or (rows[:, ::2] != rows[:, 1::2]).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda y: {"covariates": 2 * y}, "determine the target"),
        (lambda y: {"covariates": np.where(y, np.nan, 1)}, "missing values"),
        (lambda y: {"covariates": y[:5]}, "has 5 entries"),
        (lambda y: {"covariates": np.eye(SCANS)[:, :25]}, "too many"),
        (lambda y: {"blocks": y}, "nothing can be permuted"),
        (lambda y: {"weights": [1, 0]}, "positive numbers"),
        (lambda y: {"score": "distance"}, "can be accuracy"),
        (lambda y: {"score": "auc", "cv": SCANS}, "AUC needs"),
        (lambda y: {"scheme": "npairs", "model": "ttest"}, "needs classes"),
    ],
)
def test_wrong_arguments_are_named(keywords, message):
    x, y, _ = study()
    with pytest.raises(InputError, match=message):
        multiverse_test(x, y, **keywords(y))

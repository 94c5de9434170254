"""The closed-form LDA and the cross-validation evaluator, against slow literal versions."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold
from sklearn.naive_bayes import GaussianNB

from prepsig import InputError, multiverse_test
from prepsig.models.lda import SHRINKAGES, lda
from prepsig.stats.design import design_of
from prepsig.stats.imputation import impute_fold
from prepsig.stats.protocol import Labellings, Split
from prepsig.stats.splits import repeated_folds

CLASSIC = {"method": "lda", "shrinkage": 0}


def study(design, features=4, pipelines=2, seed=0):
    rng = np.random.default_rng(seed)
    if design == "paired":
        y, groups = np.tile([0, 1], 12), np.repeat(np.arange(12), 2)
        permutations = 2 * groups + (y ^ rng.integers(2, size=(8, 12))[:, groups])
    else:
        y, groups = (np.arange(24) < {"between": 12, "unbalanced": 7}[design]) * 1, np.arange(24)
        permutations = np.array([rng.permutation(24) for _ in range(8)])
    x = rng.normal(size=(pipelines, 24, features)) + 0.7 * y[:, None]
    return x * rng.uniform(0.1, 50, features) + 100, y, groups, permutations


def loop(predict, x, y, permutations, folds):
    """Balanced accuracy, pooled over each repeat's five folds and averaged over the repeats."""
    scores = np.empty((1 + len(permutations), len(x)))
    for z, labels in enumerate([y, *y[permutations]]):
        for j, values in enumerate(x):
            repeats = []
            for start in range(0, len(folds), 5):
                predicted = np.empty_like(labels)
                for fold in folds[start : start + 5]:
                    predicted[fold.test] = predict(values, labels, fold)
                repeats.append(balanced_accuracy_score(labels, predicted))
            scores[z, j] = np.mean(repeats)
    return scores


def scikit_learn(values, labels, fold):
    model = LinearDiscriminantAnalysis(priors=[0.5, 0.5]).fit(
        values[fold.train], labels[fold.train]
    )
    return model.predict(values[fold.test])


def ridge_decisions(train, labels, test, ridge):
    means = np.array([train[labels == c].mean(axis=0) for c in (0, 1)])
    within = train - means[labels]
    weights = np.linalg.solve(
        within.T @ within + ridge * np.eye(train.shape[1]), means[1] - means[0]
    )
    return (test - means.mean(axis=0)) @ weights


def shrunk(values, labels, fold, shrinkage=None):
    values = (values - values[fold.train].mean(axis=0)) / values[fold.train].std(axis=0)
    train, y = values[fold.train], labels[fold.train]

    def ridge(gamma):
        return len(y) * gamma / (1 - gamma)

    def inner_accuracy(gamma):
        credit = np.full(len(y), 0.5)
        for k in set(fold.inner):
            out = fold.inner == k
            if len(set(y[~out])) == 2:
                decisions = ridge_decisions(train[~out], y[~out], train[out], ridge(gamma))
                credit[out] = (decisions > 0) == y[out]
        return round(credit[y == 0].mean() + credit[y == 1].mean(), 9)

    gamma = shrinkage or max(sorted(SHRINKAGES, reverse=True), key=inner_accuracy)
    return ridge_decisions(train, y, values[fold.test], ridge(gamma)) > 0


def matrix(result):
    return np.vstack([result.scores, result.null])


@pytest.mark.parametrize("design", ["paired", "between", "unbalanced"])
def test_classic_lda_equals_a_scikit_learn_loop(design):
    x, y, groups, permutations = study(design)
    result = multiverse_test(x, y, groups, model=CLASSIC, permutations=permutations)
    expected = loop(scikit_learn, x, y, permutations, repeated_folds(groups, 5, 10, 0))
    np.testing.assert_allclose(matrix(result), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("design", ["paired", "between", "unbalanced"])
@pytest.mark.parametrize("features", [4, 40])
@pytest.mark.parametrize("shrinkage", [None, 0.3])
def test_shrunk_and_nested_lda_equal_refitting(design, features, shrinkage):
    x, y, groups, permutations = study(design, features, pipelines=1)
    model = {"method": "lda", "shrinkage": shrinkage} if shrinkage else "lda"
    result = multiverse_test(x, y, groups, model=model, permutations=permutations[:3])
    folds = repeated_folds(groups, 5, 10, 0)
    expected = loop(lambda *a: shrunk(*a, shrinkage), x, y, permutations[:3], folds)
    np.testing.assert_allclose(matrix(result), expected, rtol=0, atol=1e-12)


def test_log_odds_and_maps_follow_the_pooled_covariance():
    x, y, _, _ = study("unbalanced", pipelines=1)
    train, test, labels = x[0, :20], x[0, 20:], y[:20]
    found = lda(Split(train[None], test[None]), Labellings(labels[None] == 1), True, shrinkage=0)
    np.testing.assert_allclose(
        found.decisions[0, :, 0], 18 * ridge_decisions(train, labels, test, 0)
    )
    direction = LinearDiscriminantAnalysis().fit(train, labels).coef_[0] * train.std(axis=0)
    assert np.corrcoef(found.maps[0, 0], direction)[0, 1] == pytest.approx(1)


def test_lda_with_missing_values_equals_scikit_learn_on_imputed_folds():
    x, y, groups, permutations = study("between")
    x[0][np.random.default_rng(1).random(x[0].shape) < 0.08] = np.nan
    design = design_of(y, 2, groups)

    def filled(values, labels, fold):
        return scikit_learn(impute_fold(values[None], fold, design, 0)[0], labels, fold)

    expected = loop(filled, x, y, permutations[:2], repeated_folds(groups, 5, 10, 0))
    infinite = np.where(np.isnan(x) & (np.arange(4) == 0), -np.inf, x)
    result = multiverse_test(infinite, y, groups, model=CLASSIC, permutations=permutations[:2])
    np.testing.assert_allclose(matrix(result), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(result.imputed, np.isnan(x).mean(axis=(1, 2)))


def test_any_classifier_takes_the_general_path():
    x, y, groups, permutations = study("unbalanced", pipelines=1)
    folds = repeated_folds(groups, 5, 1, 0)
    names = np.array(["control", "patient"])[y]
    cv = [(fold.train, fold.test) for fold in folds]
    result = multiverse_test(
        {"a": x[0]}, names, model=GaussianNB(), cv=cv, permutations=permutations
    )

    def bayes(values, labels, fold):
        return GaussianNB().fit(values[fold.train], labels[fold.train]).predict(values[fold.test])

    np.testing.assert_allclose(matrix(result), loop(bayes, x, y, permutations, folds), atol=1e-12)
    assert result.pipelines == ["a"]


@pytest.mark.parametrize("model", ["lda", CLASSIC, GaussianNB()])
def test_a_training_set_with_one_class_scores_a_half(model):
    x, y = np.random.default_rng(0).normal(size=(1, 12, 2)), np.arange(12) >= 10
    cv = [(np.arange(8), np.arange(8, 12))]
    assert multiverse_test(x, y, model=model, cv=cv, permutations=1).scores[0] == 0.5


@pytest.mark.parametrize("model", ["lda", CLASSIC])
def test_constant_and_empty_features_change_nothing(model):
    x, y, groups, _ = study("between", pipelines=1)
    padded = np.hstack([x[0], np.full((24, 1), 0.1), np.zeros((24, 1)), np.full((24, 1), np.nan)])
    result = multiverse_test(
        {0: x[0], 1: padded, 2: padded[:, 4:]}, y, groups, model=model, permutations=30
    )
    np.testing.assert_allclose(matrix(result)[:, 0], matrix(result)[:, 1], atol=1e-12)
    assert (matrix(result)[:, 2] == 0.5).all() and result.p_corrected[2] > 0.05


@pytest.mark.parametrize("seed", range(4))
def test_order_units_and_other_pipelines_change_no_score(seed):
    rng = np.random.default_rng(seed)
    x, y, groups, _ = study(["paired", "unbalanced"][seed % 2], features=6, pipelines=3, seed=seed)
    whole = multiverse_test(x, y, groups, permutations=40)
    rows, columns = rng.permutation(24), rng.permutation(6)
    alone = multiverse_test(
        1e3 * x[1:2, rows][..., columns], y[rows], groups[rows], permutations=40
    )
    np.testing.assert_allclose(matrix(alone)[:, 0], matrix(whole)[:, 1], atol=1e-12)
    assert alone.p_uncorrected[0] == whole.p_uncorrected[1] <= whole.p_corrected[1]


def test_test_labels_never_change_a_prediction():
    x, y, groups, _ = study("between")
    cv, flipped = [(np.arange(6, 24), np.arange(6))], y ^ (np.arange(24) < 3)
    votes = [multiverse_test(x, own, groups, cv=cv, permutations=1).votes for own in (y, flipped)]
    np.testing.assert_array_equal(*votes)
    assert set(votes[0][:, :6].ravel()) == {0, 1}


def test_a_splitter_is_used_with_the_groups():
    x, y, groups, _ = study("paired")
    listed = list(GroupKFold(4).split(x[0], y, groups))
    results = [
        multiverse_test(x, y, groups, cv=cv, permutations=9) for cv in (GroupKFold(4), listed)
    ]
    np.testing.assert_array_equal(*map(matrix, results))
    with pytest.warns(UserWarning, match="Stratified"):
        multiverse_test(x, y, groups, cv=StratifiedGroupKFold(3), permutations=9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.ones((24, 4))}, "pipelines × 24 scans"),
        ({"y": np.arange(24) % 3, "model": "glm"}, "two classes"),
        ({"y": np.tile([0, np.nan], 12)}, "missing"),
        ({"groups": np.arange(24) // 8}, "too few for 5 folds"),
        ({"groups": np.arange(20)}, "20 entries"),
        ({"cv": KFold(5, shuffle=True, random_state=0)}, "both training and test"),
        ({"permutations": 0}, "permutations"),
        ({"permutations": np.zeros((3, 24), int)}, "rearrange"),
        ({"model": "lad"}, "Did you mean 'lda'"),
        ({"model": CLASSIC, "features": np.random.default_rng(0).random((1, 24, 30))}, "singular"),
        ({"model": CLASSIC, "features": np.tile(np.arange(24.0)[:, None], (1, 1, 2))}, "singular"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    x, y, groups, _ = study("paired")
    with pytest.raises(InputError, match=message):
        multiverse_test(**{"features": x, "y": y, "groups": groups, "permutations": 5, **change})

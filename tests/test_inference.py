"""Permutations, splits, p-values and effects."""

from itertools import product
from math import comb

import numpy as np
import pytest
from scipy import stats

from prepsig.stats.design import design_of, permuted
from prepsig.stats.effects import class_effects, impact
from prepsig.stats.group import group_mean, group_picks, score_matrix
from prepsig.stats.inference import ScoreMatrix, compute_permutation_test
from prepsig.stats.permutations import like_truth
from prepsig.stats.splits import repeated_folds, split_halves


def relabel_scans(labels, participants, wanted, seed):
    return permuted(design_of(labels, 2, participants), wanted, seed).labellings


def run_max_test(matrix):
    return compute_permutation_test(ScoreMatrix(matrix), "max")


def test_p_values_worked_by_hand():
    result = run_max_test(np.array([[0.8, 0.6], [0.5, 0.8], [0.7, 0.4], [0.5, 0.5]]))
    assert result.p_uncorrected.tolist() == [1 / 4, 2 / 4]
    assert result.p_corrected.tolist() == [2 / 4, 3 / 4]
    assert result.critical_score is None


def test_scores_that_differ_by_rounding_tie():
    assert run_max_test(np.array([[0.1 + 0.2], [0.3]])).p_corrected[0] == 1


def test_a_nan_score_is_never_significant():
    with pytest.raises(ValueError, match="not finite"):
        run_max_test(np.array([[np.nan], [0.5]]))


@pytest.mark.parametrize("permutations", [19, 20, 39, 100, 999])
def test_the_critical_score_divides_the_significant_from_the_rest(permutations):
    rng = np.random.default_rng(permutations)
    scores = np.vstack([np.arange(100), rng.integers(60, size=(permutations, 100))]) / 100
    scores[1:] *= rng.random((permutations, 1))
    result = run_max_test(scores)
    np.testing.assert_array_equal(result.p_corrected <= 0.05, result.scores > result.critical_score)


def test_few_pairs_are_enumerated():
    rows = relabel_scans(np.tile([False, True], 6), np.repeat(np.arange(6), 2), 1000, 0)
    assert {tuple(row[::2]) for row in rows} == set(product([False, True], repeat=6))
    assert len(rows) == 64 and (rows[:, ::2] != rows[:, 1::2]).all()
    assert like_truth(rows).mean() == 2 / 64


def test_constant_labels_move_with_whole_participants():
    participants = np.array([0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6])
    rows = relabel_scans(participants < 3, participants, 1000, 0)
    by_participant = rows[:, np.unique(participants, return_index=True)[1]]
    np.testing.assert_array_equal(rows, by_participant[:, participants])
    assert len(rows) == comb(7, 3) and (by_participant.sum(axis=1) == 3).all()
    np.testing.assert_array_equal(rows[0], participants < 3)


def test_a_mixed_design_permutes_each_kind_in_its_own_way():
    participants, labels = (
        np.array([0, 0, 1, 1, 1, 2, 3, 4]),
        np.array([0, 1, 0, 1, 1, 0, 1, 1]) == 1,
    )
    rows = relabel_scans(labels, participants, 1000, 0)
    assert len(rows) == 2 * 3 * 3
    assert {(r[:2].sum(), r[2:5].sum(), r[5:].sum()) for r in rows} == {(1, 2, 2)}


def test_draws_are_distinct_uniform_and_seeded():
    labels, participants = np.arange(8) < 4, np.arange(8)
    drawn = np.vstack([relabel_scans(labels, participants, 10, seed)[1:] for seed in range(400)])
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    assert len(counts) == comb(8, 4) - 1 and stats.chisquare(counts).pvalue > 0.001
    assert len(np.unique(drawn[:10], axis=0)) == 10
    np.testing.assert_array_equal(drawn[:10], relabel_scans(labels, participants, 10, 0)[1:])


def test_folds_keep_participants_whole_and_test_each_scan_once_a_repeat():
    participants = np.random.default_rng(0).integers(13, size=60)
    folds = repeated_folds(participants, 5, 3, 0)
    assert (np.bincount(np.concatenate([fold.test for fold in folds])) == 3).all()
    for fold in folds:
        trained = participants[fold.train]
        assert not set(trained) & set(participants[fold.test])
        assert len(set(zip(trained, fold.inner, strict=True))) == len(set(trained))


@pytest.mark.parametrize(("runs", "splits"), [(2, 1), (3, 3), (4, 3), (5, 10), (12, 10)])
def test_halves_are_distinct_and_even(runs, splits):
    halves = split_halves(np.ones((runs, 2), bool), 10, np.random.default_rng(0))
    assert len({frozenset([tuple(row), tuple(~row)]) for row in halves}) == len(halves) == splits
    assert set(halves.sum(axis=1)) <= {runs // 2, (runs + 1) // 2}


def test_each_half_holds_both_classes():
    classes = np.array([[1, 0], [1, 0], [0, 1], [0, 1]], bool)
    halves = split_halves(classes, 10, np.random.default_rng(0))
    assert len(halves) == 2 and (halves[:, 0] != halves[:, 1]).all()


def test_the_group_null_is_every_combination_of_own_labellings():
    scores = [np.array([[1.0], [2], [3]]), np.array([[10.0], [20]])]
    found = group_mean(scores, group_picks(["a", "b"], [3, 2], 1000, 0))
    assert found[0] == 5.5 and sorted(2 * found.ravel()) == [11, 12, 13, 21, 22, 23]


def test_a_null_below_chance_is_lifted_to_it():
    values = np.array([[0.5, 0.5], [0.3, 0.5], [0.5, 0.7]])
    np.testing.assert_allclose(
        score_matrix(values, "accuracy"), [[0.5, 0.5], [0.4, 0.5], [0.6, 0.7]]
    )
    np.testing.assert_array_equal(score_matrix(values, "distance"), -values)


def test_a_family_shares_its_picks():
    picks = group_picks(["x", "y", "x"], [32, 32, 32], 500, 0)
    assert (picks[:, 0] == picks[:, 2]).all() and len(np.unique(picks, axis=0)) == 501


@pytest.mark.parametrize("paired", [True, False])
def test_effects_equal_scipy(paired):
    values, labels = np.random.default_rng(0).normal(size=(20, 1)), np.arange(20) % 2 == 1
    participants = np.arange(20) // (2 if paired else 1)
    first, second = values[~labels, 0], values[labels, 0]
    test = (
        stats.ttest_rel(second, first)
        if paired
        else stats.ttest_ind(second, first, equal_var=False)
    )
    median = np.median(second - first) if paired else np.median(second) - np.median(first)
    standardised = test.statistic * np.sqrt(1 / 10 if paired else 2 / 10)
    expected = [second.mean() - first.mean(), median, standardised, *test.confidence_interval()]
    np.testing.assert_allclose(class_effects(values, labels, participants)[:, 0], expected)


def test_impact_worked_by_hand():
    sd = np.sqrt(0.025)
    assert impact(np.array([[0.1, 0.2, 0.3, 0.4, 0.5]]).T)[:, 0] == pytest.approx(
        (0.3, sd, 0.3 / sd, 2 / 32)
    )

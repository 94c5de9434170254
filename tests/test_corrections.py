"""The choice of correction, pipelines with no valid test, and the secondary test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from prepsig import InputError, multiverse_test
from prepsig.stats.inference import ScoreMatrix, compute_permutation_test
from prepsig.stats.robustness import compute_overall

CORRECTIONS = ("stepdown", "max", "minp")
P_COLUMNS = ("p_uncorrected", "p_corrected", "p_stepdown", "p_max", "p_minp", "p_weighted")


def simulate_scores(seed, pipeline_count=8):
    """Discrete, correlated nulls of unequal width, and effects of all sizes."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(400, 1)) + rng.normal(size=(400, pipeline_count))
    matrix[0] += rng.uniform(0, 6, pipeline_count)
    return (matrix * rng.uniform(0.5, 3, pipeline_count)).round(1)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_critical_scores_separate_significant_pipelines(correction):
    for seed in range(30):
        test = compute_permutation_test(ScoreMatrix(simulate_scores(seed)), correction)
        assert_array_equal(test.scores > test.critical_scores + 1e-9, test.p_corrected <= 0.05)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_suspect_pipeline_has_no_p_and_changes_no_other(correction):
    matrix, weights = simulate_scores(1), np.arange(1.0, 9)
    matrix[:, 0] *= 100
    test = compute_permutation_test(ScoreMatrix(matrix, ["drift", *[""] * 7]), correction, weights)
    expected = compute_permutation_test(ScoreMatrix(matrix[:, 1:]), correction, weights[1:])
    for name in (*P_COLUMNS, "critical_scores"):
        assert_allclose(getattr(test, name), [np.nan, *getattr(expected, name)])
    assert (test.critical_score, test.best_score) == (expected.critical_score, expected.best_score)
    assert compute_overall(test).p_median == compute_overall(expected).p_median


def test_all_pipelines_suspect_gives_no_evidence():
    test = compute_permutation_test(ScoreMatrix(simulate_scores(0), "drift"), weights=np.ones(8))
    assert all(np.isnan(getattr(test, name)).all() for name in (*P_COLUMNS, "critical_scores"))
    assert (test.critical_score, test.best_score, compute_overall(test).p_any) == (None, None, 1)


def test_stepdown_is_invariant_to_each_pipelines_scale():
    matrix = simulate_scores(2)
    scaled = ScoreMatrix(matrix * 10.0 ** np.arange(-3, 5) + np.arange(8))
    expected = ScoreMatrix(matrix).compute_corrected_p("stepdown")
    assert_allclose(scaled.compute_corrected_p("stepdown"), expected)


def test_stepdown_constant_pipeline_has_p_of_one():
    matrix = simulate_scores(3)
    matrix[:, 0] = 0.5 + 1e-13 * matrix[:, 0]
    matrix[0, 0] += 1e-11
    assert ScoreMatrix(matrix).compute_corrected_p("stepdown")[0] == 1


def test_secondary_test_raises_only_its_pipelines_p():
    matrix, secondary, weights = simulate_scores(4), simulate_scores(5)[:64], np.ones(8)
    secondary[:, 3:] = np.nan
    test = compute_permutation_test(ScoreMatrix(matrix, "", secondary), weights=weights)
    first = compute_permutation_test(ScoreMatrix(matrix), weights=weights)
    second = compute_permutation_test(ScoreMatrix(secondary[:, :3]), weights=weights[:3])
    for name in P_COLUMNS:
        expected = np.maximum(getattr(first, name), np.pad(getattr(second, name), (0, 5)))
        assert_allclose(getattr(test, name), expected)


def test_max_over_two_score_types_splits_alpha():
    matrix = simulate_scores(6) * np.repeat([100, 1], 4)
    test = compute_permutation_test(
        ScoreMatrix(matrix, score_types=np.repeat(["mahalanobis", "accuracy"], 4)), "max"
    )
    halves = [(half.max(axis=1)[:, None] >= half[0]).mean(axis=0) for half in np.hsplit(matrix, 2)]
    assert_allclose(test.p_corrected, np.minimum(2 * np.concatenate(halves), 1))
    assert_array_equal(test.scores > test.critical_scores, test.p_corrected <= 0.05)
    assert test.best_score == matrix[0, 4:].max()


def test_multiverse_test_correction_selects_p_corrected():
    y = np.arange(24) % 2
    features = np.random.default_rng(0).normal(size=(6, 24, 3)) + 0.8 * y[:, None]
    default = multiverse_test(features, y, permutations=99, cv=3)
    assert_array_equal(default.p_corrected, default.p_stepdown)
    assert not np.array_equal(default.p_stepdown, default.p_max)
    for correction in CORRECTIONS:
        result = multiverse_test(features, y, permutations=99, cv=3, correction=correction)
        assert_array_equal(result.p_corrected, getattr(default, f"p_{correction}"))
    with pytest.raises(InputError, match="'stepdown', 'max', 'minp', not 'fdr'"):
        multiverse_test(features, y, correction="fdr")

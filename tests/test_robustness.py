"""Step-down, min-p, the tests of the whole and the variance shares, against literal versions."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore

from prepsig import InputError
from prepsig.stats.inference import ScoreMatrix, compute_permutation_test
from prepsig.stats.robustness import compute_overall, effective_number
from prepsig.stats.variance import variance_shares
from prepsig.study.evaluation import spelt_out
from prepsig.study.pipelines import list_pipelines, step_options
from prepsig.study.schema import load_study
from prepsig.study.weights import weights_of


def scores(seed):
    """With ties, unequal nulls and some effects."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(60, 1)) + rng.normal(size=(60, 6)) * rng.uniform(0.3, 2, 6)
    matrix[0] += rng.uniform(0, 6, 6)
    return matrix.round(seed % 2)


def run_test(matrix, weights=None, suspect=(), correction="stepdown"):
    reasons = np.where(np.isin(range(matrix.shape[1]), suspect), "drift", "")
    return compute_permutation_test(ScoreMatrix(matrix, reasons), correction, weights)


@pytest.mark.parametrize("seed", range(6))
def test_step_down_is_the_closed_test(seed):
    matrix, expected = scores(seed), np.zeros(6)
    for subset in (list(own) for n in range(1, 7) for own in combinations(range(6), n)):
        maxima = zscore(matrix)[:, subset].max(axis=1)
        expected[subset] = np.maximum(expected[subset], np.mean(maxima >= maxima[0]))
    assert_allclose(run_test(matrix).p_stepdown, expected)
    assert_allclose(run_test(matrix).p_corrected, expected)


@pytest.mark.parametrize("seed", range(6))
def test_min_p_is_the_literal_one(seed):
    matrix, weights = scores(seed), np.array([1, 1, 2, 4, 0.5, 0.25])
    p = np.array([[np.mean(matrix[:, j] >= row[j]) for j in range(6)] for row in matrix])
    result = run_test(matrix, weights)
    for ours, own in ((result.p_minp, p), (result.p_weighted, p / weights)):
        assert_allclose(ours, [np.mean(own.min(axis=1) <= value) for value in own[0]])
    assert_allclose(run_test(matrix, weights / 7).p_weighted, result.p_weighted)
    assert_allclose(run_test(matrix * weights + weights).p_minp, result.p_minp)
    assert compute_overall(result).smallest_p_minp == np.mean(p.min(axis=1) == p.min())


def test_the_whole_worked_by_hand():
    null = np.arange(39.0)[:, None] + [0, 0, 0, -10]
    matrix = np.vstack([[50, 37.5, 20, 28.5], null])
    overall = compute_overall(run_test(matrix, correction="max"))
    # The maximum gives 1, 2, 20 and 11 of 40; the median 33 is reached by six permutations.
    assert (overall.p_any, overall.p_median) == (1 / 40, 7 / 40)
    assert (overall.p_most, overall.p_all) == (11 / 40, 20 / 40)
    assert (overall.share, overall.share_low) == (3 / 4, 2 / 4)
    without = compute_overall(run_test(matrix, suspect=[0], correction="max"))
    assert (without.p_any, without.p_all, without.share_low) == (2 / 40, 1, 1 / 4)


@pytest.mark.parametrize("independent", [1, 4, 40])
def test_copies_and_scales_add_no_effective_pipelines(independent):
    null = np.random.default_rng(0).normal(size=(4000, independent))
    assert effective_number(np.hstack([null, 5 * null, null + 1])) == pytest.approx(
        independent, rel=0.05
    )


def grid(seed):
    table = pd.DataFrame(product("ab", "cde", "fghi"), columns=[*"xyz"])
    return table.assign(score=np.random.default_rng(seed).normal(size=24) + (table.x == "a"))


def shares_of(table, resampled=None):
    resampled = np.full((len(table), 1), np.nan) if resampled is None else resampled
    found = variance_shares(table[[*"xyz"]].to_dict("list"), table.score.to_numpy(), resampled)
    return {"".join(own.steps): own for own in found}


def test_a_full_grid_gives_the_analysis_of_variance():
    table = grid(0)
    centred = table.score - table.score.mean()
    effects = {step: centred.groupby(table[step]).transform("mean") for step in "xyz"}
    for a, b in combinations("xyz", 2):
        cells = centred.groupby([table[a], table[b]]).transform("mean")
        effects[a + b] = cells - effects[a] - effects[b]
    effects[""] = centred - sum(effects.values())
    expected = {term: (own**2).sum() / (centred**2).sum() for term, own in effects.items()}
    assert {term: own.share for term, own in shares_of(table).items()} == pytest.approx(expected)


def test_skipped_combinations_give_what_each_term_adds():
    table = grid(1).drop([0, 1, 7, 20]).assign(yz=lambda t: t.y + t.z)

    def r2(*terms):
        x = pd.get_dummies(table[list(terms)]).to_numpy(float)
        left = table.score - x @ np.linalg.lstsq(x, table.score)[0]
        return 1 - left.var() / table.score.var()

    found = shares_of(table)
    assert found["x"].share == pytest.approx(r2(*"xyz") - r2(*"yz"))
    assert found["yz"].share == pytest.approx(r2("x", "yz") - r2(*"xyz"))


def test_the_interval_is_that_of_the_resamples_less_their_noise():
    table, rng = grid(0), np.random.default_rng(1)
    changes = 0.3 * rng.normal(size=(41, 24))

    def sums(score):
        found = shares_of(table.assign(score=score)).values()
        return np.array([own.share for own in found]) * 24 * np.var(score)

    noise = np.mean(list(map(sums, changes)), axis=0)
    clean = np.array([np.maximum(sums(table.score + own) - 2 * noise, 0) for own in changes])
    each = sorted(clean[:, 0] / clean.sum(axis=1))
    found = shares_of(table, table.score.to_numpy()[:, None] + changes.T)["x"]
    assert (found.low, found.high) == pytest.approx((each[1], each[39]))


def weights(given):
    steps = {"smoothing": [0, 1.5], "detrending": [0, {"method": "highpass", "cutoff": [50, 99]}]}
    study = spelt_out(load_study({"modality": "bold", "steps": steps, "weights": given}))
    return weights_of(study, step_options(study), list_pipelines(study))


def test_weights_multiply():
    assert weights({"smoothing": {"1.5": 2}, "detrending": {"highpass": 3}}) == (1, 3, 3, 2, 6, 6)
    assert weights({"detrending": {"none": 0.5, "highpass cutoff=99": 2}})[:3] == (0.5, 1, 2)
    assert weights({}) == ()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"smothing": {"0": 1}}, "Did you mean 'smoothing'"),
        ({"smoothing": {"4": 1}}, "no option '4'"),
        ({"smoothing": {"0": 0}}, "greater than 0"),
        ({"smoothing": {"1": {"5": 2}}}, "in quotes"),
        ({"detrending": {"highpass": 1, "highpass cutoff=50": 2}}, "two weights"),
    ],
)
def test_wrong_weights_are_named(given, message):
    with pytest.raises(InputError, match=message):
        weights(given)

"""The population-level test of time series, and the prevalence bound."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest

from prepsig.stats.group import build_group_matrix, group_picks
from prepsig.stats.population import compute_prevalence_bound, draw_sign_flips


def compute_group_p(values, is_population):
    picks = group_picks([str(i) for i in range(len(values))], [32] * len(values), 999, 0)
    signs = draw_sign_flips(len(values), 999, 0) if is_population else None
    matrix = build_group_matrix(values, picks, np.zeros(1, bool), "accuracy", 2, signs)
    return matrix.compute_corrected_p("stepdown")[0]


def simulate_accuracies(seed, effects):
    values = np.random.default_rng(seed).normal(0.5, 0.03, (len(effects), 32, 1))
    values[:, 0, 0] += effects
    return values


@pytest.mark.parametrize("seed", range(4))
def test_population_p_equals_enumeration(seed):
    values = simulate_accuracies(seed, [0.3, 0.05, 0.02, 0.02, 0, 0, 0])
    effects = values[:, 0, 0] - np.maximum(values[:, 1:, 0].mean(axis=1), 0.5)
    limited = np.sign(effects) * np.minimum(np.abs(effects), sorted(np.abs(effects))[4])
    sums = np.array([np.dot(signs, limited) for signs in product([1, -1], repeat=7)])
    expected = max(np.mean(sums >= sums[0] - 1e-12), compute_group_p(values, False))
    assert_allclose(compute_group_p(values, True), expected)


def test_population_level_needs_more_than_two_responders():
    studies = [simulate_accuracies(seed, [0.45] * 2 + [0] * 8) for seed in range(100)]
    assert all(compute_group_p(values, False) <= 0.05 for values in studies[:10])
    assert np.mean([compute_group_p(values, True) <= 0.05 for values in studies]) < 0.2
    assert compute_group_p(simulate_accuracies(0, [0.1] * 10), True) < 0.005


def test_population_level_ignores_a_null_above_chance():
    values = simulate_accuracies(0, [0] * 10) + 0.2
    assert compute_group_p(values, True) > 0.05


@pytest.mark.parametrize(("significant_count", "tested_count"), [(0, 5), (1, 10), (6, 10), (8, 8)])
def test_prevalence_bound_inverts_the_binomial_test(significant_count, tested_count):
    rate = binomtest(significant_count, tested_count, alternative="greater").proportion_ci().low
    expected = max(0, (rate - 0.05) / 0.95)
    assert compute_prevalence_bound(significant_count, tested_count) == pytest.approx(expected)

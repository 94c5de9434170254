"""Imputed values are draws from each feature's distribution given the scan's other features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp

from prepsig.stats.design import design_of
from prepsig.stats.imputation import impute_fold
from prepsig.stats.splits import Fold


def impute(stack, covariates=(), participants=None, training_mask=None, seed=0):
    index = np.arange(stack.shape[1])
    participants = index if participants is None else participants
    training_mask = index % 5 > 0 if training_mask is None else training_mask
    fold = Fold(index[training_mask], index[~training_mask], index[training_mask] % 5)
    return impute_fold(stack, fold, design_of(index % 2, 2, participants, covariates), seed)


def simulate_features(shape, missing_rate=0.3):
    """Return normal features with correlation 0.8, and a copy with values missing at random."""
    rng = np.random.default_rng(0)
    complete = 0.8**0.5 * rng.normal(size=(*shape[:2], 1)) + 0.2**0.5 * rng.normal(size=shape)
    return complete, np.where(rng.random(shape) < missing_rate, np.nan, complete)


@pytest.mark.parametrize("feature_count", [12, 100])
def test_impute_fold_matches_conditional_distribution(feature_count):
    complete, incomplete = simulate_features((1, 600, feature_count))
    missing, imputed = np.isnan(incomplete), np.log(impute(np.exp(incomplete)))
    assert_allclose(imputed[~missing], complete[~missing], atol=1e-12)
    assert ks_2samp(imputed[missing], complete[missing]).statistic < 0.04
    # Two independent draws given k other features differ by twice the conditional variance.
    predictor_count = 0.7 * (feature_count - 1)
    conditional_variance = 0.2 + 0.8 * 0.2 / (0.2 + 0.8 * predictor_count)
    squared_error = np.square(imputed - complete)[missing].mean()
    assert squared_error == pytest.approx(2 * conditional_variance, rel=0.15)


def test_impute_fold_lost_scans_keep_feature_correlation():
    _, incomplete = simulate_features((1, 600, 6), missing_rate=0)
    incomplete[:, :300] = np.nan
    correlations = np.corrcoef(impute(incomplete)[0, :300].T)[np.triu_indices(6, 1)]
    assert_allclose(correlations, 0.8, atol=0.08)


def test_impute_fold_uses_covariates():
    age = np.linspace(20, 80, 100)
    complete, incomplete = simulate_features((1, 100, 1))
    imputed = impute(incomplete + age[:, None], [age])
    assert np.abs(imputed - complete - age[:, None]).max() < 6


@pytest.mark.parametrize("feature_count", [1, 7, 1100])
def test_impute_fold_is_invariant_to_order_and_units(feature_count):
    _, incomplete = simulate_features((3, 30, feature_count))
    incomplete[:, 4] = np.nan
    rng, participants = np.random.default_rng(1), np.arange(30) // 2
    age, training_mask = rng.normal(size=30), participants % 3 > 0
    expected = impute(incomplete, [age], participants, training_mask)
    rows, columns = rng.permutation(30), rng.permutation(feature_count)
    reordered = 1e3 * incomplete[:0:-1, rows][..., columns] + 5
    actual = impute(reordered, [age[rows]], participants[rows], training_mask[rows])
    assert_allclose((actual - 5) / 1e3, expected[:0:-1, rows][..., columns], atol=1e-9)


def test_impute_fold_ignores_other_test_scans():
    _, incomplete = simulate_features((2, 30, 7))
    expected = impute(incomplete)
    incomplete[:, 0], incomplete[:, 5] = np.nan, 100
    unchanged = ~np.isin(np.arange(30), [0, 5])
    assert_array_equal(impute(incomplete)[:, unchanged], expected[:, unchanged])


def test_impute_fold_depends_on_seed():
    _, incomplete = simulate_features((1, 30, 7))
    assert (impute(incomplete, seed=1) != impute(incomplete))[np.isnan(incomplete)].mean() > 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariates", [(), [np.arange(10.0) ** 2]])
def test_impute_fold_degenerate_features(covariates):
    """A feature with no training value, a constant one, and one with a single value."""
    stack = np.full((2, 10, 3), np.nan, np.float32)
    stack[0, 0, 0], stack[0, 3:, 1], stack[0, 1, 2], stack[0, 2, 2] = 9, 4, 7, -np.inf
    expected = np.broadcast_to([[[0, 4, 7]], [[0, 0, 0]]], stack.shape)
    assert_allclose(impute(stack, covariates), expected, atol=1e-6)

"""Features whose missing values are associated with the target are omitted from the test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import hypergeom

from prepsig import multiverse_test
from prepsig.stats.design import design_of
from prepsig.stats.failures import MissingnessTest

Y = np.arange(40) % 2


def make_missingness_test(target=Y, classes=2, participants=None, covariates=(), blocks=None):
    participants = np.arange(len(target)) if participants is None else participants
    return MissingnessTest(design_of(target, classes, participants, covariates, blocks), seed=0)


def simulate_features(rates, feature_count=12, seed=0):
    """Return scans × features that are missing at each scan's rate."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(rates), feature_count))
    return np.where(rng.random(values.shape) < np.asarray(rates)[:, None], np.nan, values)


def test_missingness_test_equals_fishers_exact_test():
    test, missing = make_missingness_test(Y[:12]), np.isin(np.arange(12), [0, 2, 4, 6])[:, None]
    p_features, p_maximum = test.compute_feature_p(missing)
    expected = 2 * hypergeom.pmf(4, 12, 6, 4)
    assert_allclose([p_features[0], p_maximum, test.compute_count_p(missing)], expected)


@pytest.mark.parametrize("rate", [0.02, 0.15, 0.5])
def test_screen_features_random_missingness(rate):
    test = make_missingness_test()
    results = [test.screen_features(simulate_features([rate] * 40, seed=i)) for i in range(100)]
    assert sum(bool(result.suspect_reason) or result.omitted.any() for result in results) <= 4


@pytest.mark.parametrize(
    ("target", "classes", "participants"),
    [
        (Y, 2, None),
        (Y, 2, np.arange(40) // 2),
        (np.arange(40) % 3, 3, None),
        (np.arange(40), 0, None),
    ],
)
def test_screen_features_differential_missingness(target, classes, participants):
    test = make_missingness_test(target, classes, participants)
    values = simulate_features(0.6 * target / target.max())
    reason = test.screen_features(values).suspect_reason
    assert reason.startswith("values are missing at a rate that depends on the target")


def test_screen_features_lost_scans_in_one_class():
    values = simulate_features([0] * 40)
    values[1:25:2] = np.nan
    assert "whole scans" in make_missingness_test().screen_features(values).suspect_reason


def test_screen_features_no_values():
    values = simulate_features([1] * 40)
    assert (
        make_missingness_test().screen_features(values).suspect_reason == "every value is missing"
    )


def test_screen_features_one_region_beside_random_missingness():
    values = simulate_features([0.1] * 40)
    values[Y == 1, 3] = np.nan
    result = make_missingness_test().screen_features(values)
    assert np.flatnonzero(result.omitted).tolist() == [3] and not result.suspect_reason
    assert np.isnan(result.values[:, 3]).all() and np.isfinite(values[:, 3]).any()


@pytest.mark.parametrize("adjustment", ["covariates", "blocks"])
def test_screen_features_missingness_explained_by_site(adjustment):
    site = np.where(np.arange(80) < 64, np.arange(80) % 2, 1 - np.arange(80) % 2)
    target, values = np.arange(80) % 2, simulate_features(0.5 * site)
    arguments = {adjustment: [site] if adjustment == "covariates" else site}
    assert make_missingness_test(target).screen_features(values).suspect_reason
    result = make_missingness_test(target, **arguments).screen_features(values)
    assert not result.suspect_reason and not result.omitted.any()


@pytest.mark.parametrize(
    ("scheme", "model"), [("cv", "naive_bayes"), ("npairs", "lda"), ("cv", "ttest")]
)
def test_multiverse_test_keeps_effect_where_test_is_valid(scheme, model):
    """Missing in one class: all regions, one region. At random: 30% of the values, a whole scan."""
    rates = 0.7 * Y, 0 * Y, [0.3] * 40, np.arange(40) == 0
    features = np.array([simulate_features(rate) for rate in rates]) + 2 * Y[:, None]
    features[1, Y == 1, 0] = np.nan
    result = multiverse_test(features, Y, model=model, scheme=scheme, cv=2, permutations=99)
    assert np.isnan(result.p_corrected[0]) and (result.p_corrected[1:] <= 0.05).all()
    assert_allclose(result.imputed, np.isnan(features).mean(axis=(1, 2)))
    assert_allclose(result.omitted_fraction, [0, 1 / 12, 0, 0])


def test_multiverse_test_ignores_values_of_omitted_features():
    """High values fail in one class, so its observed values of that region are lower."""
    features = np.array([simulate_features([0] * 40)] * 2)
    features[:, (Y == 1) & (features[0, :, 0] > -0.5), 0] = np.nan
    features[1, :, 0] -= 10 * Y
    result = multiverse_test(features, Y, cv=2, permutations=99)
    assert result.scores[0] == pytest.approx(result.scores[1]) and not result.suspect.any()
    assert result.honest_score == pytest.approx(result.scores[0])

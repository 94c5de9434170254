"""The Mahalanobis distance, against literal versions of its formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from prepsig.models import mahalanobis as module
from prepsig.models.mahalanobis import mahalanobis
from prepsig.stats.design import design_of, permuted
from prepsig.stats.permutations import draw_signs

SEED = 3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_design(labels, participants=None, covariates=(), blocks=None, permutation_count=9):
    participants = np.arange(len(labels)) if participants is None else np.asarray(participants)
    return permuted(design_of(labels, 2, participants, covariates, blocks), permutation_count, SEED)


def compute_projection(nuisance):
    return np.eye(len(nuisance)) - nuisance @ np.linalg.pinv(nuisance)


def compute_residuals(values, nuisance):
    """Each column by least squares on its known rows, at unit length."""
    residuals = np.zeros(values.shape)
    for index, column in enumerate(values.T):
        is_known = np.isfinite(column)
        residuals[is_known, index] = compute_projection(nuisance[is_known]) @ column[is_known]
    return residuals / np.linalg.norm(residuals, axis=0)


def compute_ridge(residuals):
    eigenvalues = np.linalg.svdvals(residuals) ** 2
    return np.median([2 * np.median(eigenvalues), *eigenvalues.mean() * np.r_[0.05, 0.5]])


def fit_weighted(residuals, nuisance):
    """The rows' variances, the weighted residuals, and the covariance of the fitted values."""
    variances = np.linalg.solve(compute_projection(nuisance) ** 2, (residuals**2).sum(axis=1))
    variances = np.maximum(variances, 0.05 * variances.mean())
    covariance = nuisance @ np.linalg.inv(nuisance.T / variances @ nuisance) @ nuisance.T
    return variances, residuals - covariance / variances @ residuals, covariance


def compute_literal_statistic(gram, ridge, projection, labels):
    gram, contrast = projection @ gram @ projection, projection @ labels
    kernel = np.linalg.solve(gram + ridge * np.eye(len(gram)), gram)
    bias = np.linalg.lstsq(projection**2, np.diag(kernel), rcond=1e-9)[0]
    kernel -= projection @ np.diag(bias) @ projection
    return contrast @ kernel @ contrast / np.sqrt(2 * contrast**2 @ kernel**2 @ contrast**2)


@pytest.mark.parametrize("feature_count", [1, 5, 60])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_mahalanobis_between_participants_matches_formula(rng, feature_count, missing_fraction):
    labels, age, site = np.arange(24) % 3 == 0, rng.normal(size=24), np.arange(24) % 2
    values = rng.normal(size=(24, feature_count)) + 3 * site[:, None]
    values[rng.random(values.shape) < missing_fraction] = np.nan
    design = make_design(labels, covariates=[age], blocks=site)
    (scores,), (bootstrap,) = mahalanobis([values], design, SEED)

    nuisance = np.column_stack([np.ones(24), age, site])
    projection, residuals = compute_projection(nuisance), compute_residuals(values, nuisance)
    variances, weighted, _ = fit_weighted(residuals, nuisance)
    residuals /= np.sqrt(1 / variances @ weighted**2)
    gram, ridge = residuals @ residuals.T, compute_ridge(residuals)
    expected = [compute_literal_statistic(gram, ridge, projection, x) for x in design.labellings]
    np.testing.assert_allclose(scores, expected, atol=1e-8)

    _, weighted, covariance = fit_weighted(residuals, nuisance)
    gram = weighted @ weighted.T + covariance
    expected = [
        compute_literal_statistic(gram * np.outer(signs, signs), ridge, projection, labels)
        for signs in draw_signs(10, 24, SEED)
    ]
    np.testing.assert_allclose(bootstrap, expected, atol=1e-8)


@pytest.mark.parametrize("feature_count", [4, 40])
@pytest.mark.parametrize("has_covariate", [False, True])
def test_mahalanobis_of_pairs_is_that_of_their_differences(rng, feature_count, has_covariate):
    labels, motion = np.arange(24) % 2 == 1, rng.normal(size=(24, int(has_covariate)))
    values = rng.normal(size=(24, feature_count))
    design = make_design(labels, np.arange(24) // 2, motion.T)
    (scores,), bootstrap = mahalanobis([values], design, SEED)

    nuisance = motion[1::2] - motion[::2]
    residuals = compute_residuals(values[1::2] - values[::2], nuisance)
    gram, ridge = residuals @ residuals.T, compute_ridge(residuals)
    expected = [
        compute_literal_statistic(gram, ridge, compute_projection(nuisance), 2 * x[1::2] - 1)
        for x in design.labellings
    ]
    np.testing.assert_allclose(scores, expected, atol=1e-8)
    assert np.isnan(bootstrap).all()


def test_mahalanobis_averages_the_scans_of_a_participant_with_one_class(rng):
    participants = np.repeat(np.arange(12), np.arange(12) % 3 + 1)
    values = rng.normal(size=(len(participants), 4))
    means = np.array([values[participants == index].mean(axis=0) for index in range(12)])
    actual = mahalanobis([values], make_design(participants < 5, participants), SEED)
    np.testing.assert_allclose(actual, mahalanobis([means], make_design(np.arange(12) < 5), SEED))


def test_mahalanobis_of_paired_relatives_ignores_their_levels(rng):
    members, values = np.arange(24) // 2, rng.normal(size=(24, 4))
    design = permuted(design_of(np.arange(24) % 2, 2, members, units=members // 2), 9, SEED)
    scores, _ = mahalanobis([values, values + rng.normal(size=(12, 4))[members]], design, SEED)
    assert scores[0].std() > 0.1
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-8)


def test_bootstrap_of_many_features_has_nominal_error_with_a_small_noisy_group(rng):
    labels = np.arange(20) >= 14
    values = rng.normal(size=(40, 20, 500)) * (1 + labels[:, None])
    statistics = mahalanobis(values, make_design(labels, permutation_count=59), SEED)
    counts = [((rows >= rows[:, :1]).mean(axis=1) <= 0.05).sum() for rows in statistics]
    assert counts[0] > 20  # the permutations alone reject
    assert counts[1] <= stats.binom.ppf(0.995, 40, 0.05)


def test_mahalanobis_finds_a_regional_effect_under_a_global_component(rng):
    labels = np.arange(40) % 2 == 1
    values = rng.normal(size=(5, 40, 1)) + 0.1 * rng.normal(size=(5, 40, 5))
    values[..., 0] += 0.25 * labels
    scores, _ = mahalanobis(values, make_design(labels, permutation_count=199), SEED)
    assert np.median((scores >= scores[:, :1]).mean(axis=1)) <= 0.05


@pytest.fixture
def irregular_design():
    """Participants with 2, 3 or 4 scans of both classes, and 12 with one scan."""
    participants = np.r_[np.repeat(np.arange(9), [2, 3, 4] * 3), np.arange(9, 21)]
    return make_design(np.arange(len(participants)) % 2 == 1, participants, permutation_count=99)


@pytest.mark.parametrize("scans", [slice(27), slice(27, None)], ids=["within", "between"])
def test_mahalanobis_uses_both_kinds_of_participant(rng, irregular_design, scans):
    values = rng.normal(size=(39, 6))
    values[scans] += 4 * irregular_design.labellings[0, scans, None]
    for (statistics,) in mahalanobis([values], irregular_design, SEED):
        assert (statistics >= statistics[0]).mean() <= 0.05


def test_mahalanobis_is_invariant_to_order_units_and_constant_features(rng, irregular_design):
    values, order = rng.normal(size=(39, 6)), rng.permutation(39)
    reordered = replace(
        irregular_design,
        labellings=~irregular_design.labellings[:, order],
        participants=irregular_design.participants[order],
        members=irregular_design.members[order],
    )
    changed = np.c_[values[:, ::-1] * 10.0 ** np.arange(-9, 9, 3), np.full((39, 2), [0.1, np.nan])]
    np.testing.assert_allclose(
        np.array(mahalanobis([values, changed[order]], reordered, SEED))[:, 1:],
        mahalanobis([values], irregular_design, SEED),
        atol=1e-8,
    )


def test_mahalanobis_of_voxels_does_not_depend_on_the_chunk_size(rng, monkeypatch):
    values, design = rng.normal(size=(1, 10, 50)), make_design(np.arange(10) < 4)
    expected = mahalanobis(values, design, SEED)
    monkeypatch.setattr(module, "_CHUNK_VALUES", 40)
    np.testing.assert_allclose(mahalanobis(values, design, SEED), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("labels", "scale"),
    [([0, 1], 1), ([0, 0, 1], 1), ([0] * 7 + [1], 1), ([0, 1] * 4, 0)],
    ids=["two participants", "three participants", "class of one", "constant features"],
)
def test_mahalanobis_without_information_is_zero(rng, labels, scale):
    values = 0.1 + scale * rng.normal(size=(1, len(labels), 3))
    scores, bootstrap = mahalanobis(values, make_design(labels), SEED)
    np.testing.assert_allclose(scores, 0, atol=1e-8)
    np.testing.assert_allclose(bootstrap, 0, atol=1e-6)

"""Options of ``multiverse_test`` in combination."""

import numpy as np
import pytest

from prepsig import arguments, multiverse_test

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("has_permutation_array", [False, True])
def test_screening_keeps_pipelines_with_sessions_missing_at_random(has_permutation_array):
    rng = np.random.default_rng(0)
    y, groups = np.tile([0, 0, 0, 1, 1, 1], 20), np.repeat(np.arange(20), 6)
    features = rng.normal(size=(60, 120, 1))
    features[(rng.random((60, 40)) < 0.2).repeat(3, axis=1)] = np.nan
    permutations = np.arange(120)[None, ::-1] if has_permutation_array else 1
    result = multiverse_test(features, y, groups, model="ttest", permutations=permutations)
    assert result.suspect.sum() <= 2


@pytest.mark.parametrize("is_paired", [False, True])
def test_null_is_independent_of_row_order_with_a_factor(is_paired):
    rng = np.random.default_rng(0)
    y, groups = np.arange(48) % 2, np.arange(48) // (4 if is_paired else 1)
    features, sites = rng.normal(size=(2, 48, 3)), rng.choice(list("abc"), 48)
    first, second = (
        multiverse_test(
            features[:, rows],
            y[rows],
            groups[rows],
            model="ttest",
            permutations=19,
            covariates={"site": sites[rows]},
            sessions=rows % 4,
        )
        for rows in (np.arange(48), rng.permutation(48))
    )
    np.testing.assert_allclose(first.null, second.null)


def test_permutations_with_a_covariate_whose_participant_means_are_equal():
    groups = np.repeat(np.arange(8), 2)
    features = np.random.default_rng(0).normal(size=(1, 16, 3))
    covariates = {"run": ["first", "second"] * 8}
    result = multiverse_test(features, groups % 2, groups, model="ttest", covariates=covariates)
    assert len(result.null) == 69  # 8 choose 4, less the observed labels


def test_crossover_of_twins_in_opposite_orders():
    y, groups = np.tile([0, 1], 8), np.repeat(np.arange(8), 2)
    features = np.random.default_rng(0).normal(size=(1, 16, 3))
    sessions = np.where(groups // 2 % 2 == groups % 2, y, 1 - y)
    result = multiverse_test(
        features, y, groups, model="ttest", sessions=sessions, unit=groups // 2
    )
    assert len(result.null) == 2**4 - 1


def test_ttest_pipeline_without_a_testable_feature_is_suspect():
    features = np.random.default_rng(0).normal(size=(2, 24, 3))
    features[0, 4:] = np.nan
    result = multiverse_test(features, np.arange(24) % 2, model="ttest", permutations=19)
    assert "too few participants" in result.suspect_reasons[0]
    assert np.isnan(result.p_corrected).tolist() == [True, False]


def test_honest_score_beside_a_distance_under_an_array_of_permutations():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(12), 2)
    inputs = rng.normal(size=(2, 24, 3)), groups % 2, groups
    settings = {
        "cv": [(np.arange(16), np.arange(16, 24))],
        "permutations": [rng.permutation(24) for _ in range(5)],
    }
    both = multiverse_test(*inputs, model=["lda", "mahalanobis"], **settings)
    assert both.honest_score == pytest.approx(multiverse_test(*inputs, **settings).honest_score)


def test_duplicate_check_does_not_warn_of_infinite_values():
    features = np.random.default_rng(0).normal(size=(1, 12, 2))
    features[0, :3], features[0, :3, 0] = 3.3, np.inf
    features[0, 3:6, 0] = np.inf
    result = multiverse_test(features, np.arange(12) % 2, model="ttest", permutations=19)
    assert result.imputed[0] == 6 / 24


def test_crossover_permutations_keep_the_agreement_of_relatives():
    y, groups = np.tile([0, 1], 32), np.repeat(np.arange(32), 2)
    is_reversed = np.tile([0, 0, 1, 1, 0, 1, 1, 0], 4)[groups]
    _, design = arguments.design(y, groups, None, None, False, None, groups // 2, y ^ is_reversed)
    labellings = arguments.with_permutations(design, 50, 0, y ^ is_reversed).labellings
    assert len(labellings) == 51
    assert (labellings[:, 0::4] == labellings[:, 2::4]).all()

"""The t-tests: their wild bootstrap, and their family beside other models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from studies import read_tsv, summary, table

from prepsig import InputError, multiverse_test
from prepsig.cli.tools import main
from prepsig.interfaces import BatchFeatures, LabelFeatures
from prepsig.models.ttest import ttest
from prepsig.report.regions import describe_ttests, tabulate_regions
from prepsig.results.ttests import count_discordant_pipelines, summarize_regions
from prepsig.stats.design import design_of, permuted
from prepsig.stats.feature_tests import FeatureTests, correct_feature_tests
from prepsig.stats.inference import ScoreMatrix
from prepsig.stats.permutations import draw_signs

SCAN_COUNT = 21


def compute_literal_bootstrap(feature, target, nuisance, signs):
    """Return |z| of the observed feature and of each draw, by explicit hat matrices."""
    has_value = np.isfinite(feature)
    feature, target, nuisance = feature[has_value], target[has_value], nuisance[has_value]
    full_design = np.column_stack([target, nuisance])
    null_projector, full_projector = (
        np.eye(len(feature)) - matrix @ np.linalg.pinv(matrix) for matrix in (nuisance, full_design)
    )
    draws = signs[:, has_value] * (null_projector @ feature) / np.sqrt(null_projector.diagonal())
    draws[0] = feature
    contrast = np.linalg.pinv(full_design)[0]
    weights = contrast**2 / full_projector.diagonal()
    t = draws @ contrast / np.sqrt((draws @ full_projector) ** 2 @ weights)
    inverse_df = 0
    for side in contrast > 0, contrast < 0:
        side_df = weights[side].sum() ** 2 / (weights[side] ** 2).sum() - 1
        inverse_df += ((contrast[side] ** 2).sum() / (contrast**2).sum()) ** 2 / side_df
    return np.sqrt((1 / inverse_df - 0.5) * np.log1p(t**2 * inverse_df))


@pytest.mark.parametrize(("class_count", "is_adjusted"), [(2, 0), (2, 1), (3, 1), (0, 1)])
def test_bootstrap_equals_literal_formula(class_count, is_adjusted):
    rng, scans = np.random.default_rng(0), np.arange(SCAN_COUNT)
    features = [rng.normal(size=(SCAN_COUNT, width)) for width in (3, 2)]
    features[0][[2, 9], 1] = features[1][[2, 9], 0] = features[1][5, 1] = np.nan
    y = scans % class_count if class_count else rng.normal(size=SCAN_COUNT)
    age, site = rng.normal(size=SCAN_COUNT), (scans > 7) * is_adjusted
    design = permuted(design_of(y, class_count, scans, [age] * is_adjusted, site), 19, 0)
    nuisance = np.column_stack([np.ones(SCAN_COUNT), site, age * is_adjusted])
    targets = [y == label for label in range(3)] if class_count == 3 else [y]
    signs, result = draw_signs(1000, SCAN_COUNT, 4), ttest(features, design, 4)
    for index, values in enumerate(features):
        expected = np.max(
            [[compute_literal_bootstrap(x, t, nuisance, signs) for x in values.T] for t in targets],
            axis=0,
        )
        assert_allclose(result.statistics[index][2], expected[:, 0])
        assert_allclose(result.bootstrap_maxima[index], expected.max(axis=0))


def test_ttest_independent_of_batch_and_column_order():
    rng = np.random.default_rng(1)
    features = [rng.normal(size=(SCAN_COUNT, width)) for width in (700, 600, 1)]
    features[1][3, ::7] = np.nan
    design = permuted(design_of(np.arange(SCAN_COUNT) % 2, 2, np.arange(SCAN_COUNT)), 99, 0)
    together, alone = ttest(features, design, 0), ttest([features[1][:, ::-1]], design, 0)
    assert_allclose(alone.statistics[0][:, ::-1], together.statistics[1])
    assert_allclose(alone.permutation_maxima[0], together.permutation_maxima[1])
    assert_allclose(alone.bootstrap_maxima[0], together.bootstrap_maxima[1])


def test_ttest_feature_with_few_pairs_is_outside_the_maximum():
    values = np.random.default_rng(2).normal(size=(20, 3))
    values[:12:2, 0] = np.nan
    design = permuted(design_of(np.arange(20) % 2, 2, np.arange(20) // 2), 99, 0)
    result = ttest([values, values[:, 1:]], design, 0)
    assert np.isnan(result.statistics[0][:, 0]).all()
    assert_allclose(*result.permutation_maxima)


def test_feature_p_is_larger_of_two_tests_over_valid_pipelines():
    statistics = [np.array([[3, -3, np.nan], [3, 3, np.nan], [3, 1, np.nan]]), np.full((3, 1), 9)]
    permutations = np.array([[3, 9], [4, 9], [1, 9], [1, 9.0]])
    bootstrap = np.array([[3, 9], [2, 9], [2, 9], [2, 9], [0, 9.0]])
    tests = correct_feature_tests(statistics, ScoreMatrix(permutations, ["", "invalid"], bootstrap))
    assert_allclose(tests.p_corrected[0], [2 / 4, 4 / 5, np.nan])
    assert np.isnan(tests.p_corrected[1]).all()


def test_p_features_independent_of_model():
    y = np.arange(SCAN_COUNT) % 2
    features = np.random.default_rng(3).normal(size=(3, SCAN_COUNT, 4)) + y[:, None]
    expected = multiverse_test(features, y, model="ttest", permutations=99)
    arguments = {"model": ["lda", "glm"], "cv": 3, "permutations": 99}
    actual = multiverse_test(features, y, **arguments)
    assert_array_equal(actual.t, np.repeat(expected.t, 2, axis=0))
    assert_array_equal(actual.p_features, np.repeat(expected.p_features, 2, axis=0))
    stale = multiverse_test(features, y, **arguments)
    features[0] = features[0, ::-1] ** 2
    with pytest.raises(InputError, match="changed"):
        _ = stale.p_features


def test_ttests_table_once_per_preprocessing(tmp_path, monkeypatch):
    monkeypatch.setattr("prepsig.report.page.figures", lambda result: {})
    y = np.arange(24) % 2
    features = np.random.default_rng(4).normal(size=(2, 24, 3)) + np.outer(y, [3, -3, 0])
    frame = pd.DataFrame(np.vstack(features), columns=["a", "b", "c"])
    frame = frame.assign(tool=np.repeat(["x", "y"], 24), dose=np.tile(["off", "on"], 24))
    frame.assign(id=[f"s{index:02}" for index in range(24)] * 2).to_csv(tmp_path / "t.csv")
    flags = "--target dose --pipeline tool --group id --model lda glm --folds 2 --permutations 99"
    output = tmp_path / "out"
    assert main(["test", str(tmp_path / "t.csv"), str(output), *flags.split(), "--nprocs=1"]) == 0
    actual, expected = table(output, "ttests"), multiverse_test(features, y, permutations=99)
    assert_allclose(actual.t, np.ravel(expected.t))
    assert_allclose(actual.p_corrected, np.ravel(expected.p_features))
    assert "model" not in actual and actual.pipeline.isin(table(output).pipeline).all()
    sentence = describe_ttests(summary(output))[0]
    assert sentence.endswith("on is higher than off in a; on is lower than off in b.")
    page = (output / "report.html").read_text("utf-8")
    assert 'id="regions"' in page and "separate family of tests" in page and "wild boot" in page


def test_embedded_ttests_keep_integer_target_continuous(alone, tmp_path):
    y = np.arange(SCAN_COUNT) % 4
    features = np.random.default_rng(5).normal(size=(33, SCAN_COUNT, 2)) + y[:, None] / 2
    settings = {"y": y, "model": "ridge", "cv": 2, "permutations": 19}
    pieces = LabelFeatures(features=features).run(cwd=str(tmp_path)).outputs.pieces
    batches = BatchFeatures(pieces=pieces, **settings).run(cwd=str(tmp_path)).outputs.batches
    actual = read_tsv(alone("TabulateTTests", batches=batches).ttests)
    expected = multiverse_test(features, **settings)
    assert len(batches) == 2
    assert_allclose(actual.t, np.ravel(expected.t))
    assert_allclose(actual.p_corrected, np.ravel(expected.p_features))


def build_summary(t, p_values, classes):
    t, p_values = np.array(t, float), np.array(p_values, float)
    tests = FeatureTests(list(t), list(abs(t)), list(p_values), np.isnan(p_values).all(axis=1))
    design = {"evaluation": {"features": "roi"}, "design": {"target": "age"}}
    return {
        "study": design | {"inference": {"score": "t"}},
        "classes": classes,
        "alpha": 0.05,
        "correction": "stepdown",
        "ttests": summarize_regions([["a", "b"]] * len(t), tests, len(classes))
        | {"discordant_pipelines": count_discordant_pipelines(tests, p_values.min(axis=1) / 2)},
    }


@pytest.mark.parametrize(
    ("p_values", "classes", "expected"),
    [
        ([[0.2, 0.2], [0.2, 0.2]], ["x", "y"], "No single region is significant"),
        ([[0.01, 0.2], [0.2, 0.2]], ["x", "y"], ": y is higher than x in a."),
        ([[np.nan, np.nan], [0.01, 0.2]], [], ": values decrease with age in a."),
        ([[0.01, 0.2], [0.01, 0.2]], ["x", "y"], ": the direction depends on the preprocessing"),
        ([[0.01, 0.02], [0.2, 0.2]], ["x", "y", "z"], ": the classes differ in a and b."),
        ([[np.nan, np.nan]] * 2, ["x", "y"], "No pipeline has valid t-tests"),
        ([[0.08, 0.2], [0.2, 0.2]], ["x", "y"], "In 1 pipeline(s), the pipeline's test and"),
    ],
)
def test_direction_claimed_only_where_significant(p_values, classes, expected):
    result = build_summary([[4, 1], [-4, 1]], p_values, classes)
    assert expected in " ".join(describe_ttests(result))
    assert (tabulate_regions(result) is not None) == (np.array(p_values) <= 0.05).any()

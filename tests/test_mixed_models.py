"""Studies with several models, of which the Mahalanobis distance has a score of its own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import GaussianNB
from studies import summary, table, tables

from prepsig import InputError, figures, load_group, multiverse_test
from prepsig.cli.tools import main
from prepsig.report import listings
from prepsig.stages.lab_features import label_features
from prepsig.stages.lab_test import lab_batches
from prepsig.stages.score_files import load_test, write_test
from prepsig.study.evaluation import spelt_out
from prepsig.study.schema import load_study

MODELS = ["mahalanobis", "lda"]
LABELS = np.arange(20) % 2
OPTIONS = [(smooth, tool) for smooth in (0, 4) for tool in "xy"]
NOISE = np.random.default_rng(0).normal(size=(4, 20, 3))
FEATURES = dict(zip(OPTIONS, NOISE + np.c_[[0, 0.5, 1, 2]][:, None] * np.c_[LABELS], strict=True))


def run_test(model, **settings):
    return multiverse_test(
        FEATURES, LABELS, model=model, **{"cv": 2, "permutations": 99} | settings
    )


@pytest.fixture(scope="module")
def mixed_result():
    return run_test(MODELS)


@pytest.fixture(scope="module")
def lda_result():
    return run_test("lda")


def test_model_list_scores_each_model_as_if_alone(mixed_result, lda_result):
    assert mixed_result.pipelines == [(*options, model) for options in OPTIONS for model in MODELS]
    assert mixed_result.score_types.tolist() == ["mahalanobis", "accuracy"] * 4
    for index, single in enumerate([run_test("mahalanobis"), lda_result]):
        assert_allclose(mixed_result.null[:, index::2], single.null)
        assert_allclose(mixed_result.p_uncorrected[index::2], single.p_uncorrected)


def test_mixed_result_summarizes_only_the_accuracy(mixed_result, lda_result):
    assert mixed_result.scores.max() > 1
    for name in ("score", "best_score", "honest_score"):
        assert getattr(mixed_result, name) == getattr(lda_result, name)
    expected = lda_result.variance(["smooth", "tool"])
    assert mixed_result.variance(["smooth", "tool", "model"]) == expected


def test_mixed_figures_have_one_score_on_each_axis(mixed_result):
    drawn = figures(mixed_result, ["smooth", "tool", "model"])
    for name, index in ("specification", 1), ("specification_mahalanobis", 0):
        plotted = np.concatenate([line.get_ydata() for line in drawn[name].axes[0].lines])
        assert_allclose(np.sort(plotted), np.sort(mixed_result.scores[index::2]))


def test_distance_p_value_is_the_larger_of_both_tests():
    result = run_test("mahalanobis")
    matrices = result.matrix.scores, result.matrix.secondary
    permutation_p, bootstrap_p = ((matrix >= matrix[0]).mean(axis=0) for matrix in matrices)
    assert (bootstrap_p > permutation_p).any()
    assert_allclose(result.p_uncorrected, np.maximum(permutation_p, bootstrap_p))
    assert result.honest_score is None


@pytest.mark.parametrize("weights", [{(0, "y"): 3}, [1, 3, 1, 1], [1, 1, 3, 3, 1, 1, 1, 1]])
def test_model_list_repeats_weights(weights):
    result = run_test(["glm", "mahalanobis"], weights=weights, permutations=1)
    assert result.weights.tolist() == [1, 1, 3, 3, 1, 1, 1, 1]


def test_model_list_labels_estimators():
    models = [GaussianNB(), {"method": "cva", "components": [1, 2]}, GaussianNB()]
    folds = [(np.arange(10), np.arange(10, 20))]
    result = multiverse_test(NOISE[:1], LABELS, model=models, cv=folds, permutations=1)
    expected = ["GaussianNB 1", "cva components=1", "cva components=2", "GaussianNB 4"]
    assert result.pipelines == [(0, label) for label in expected]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"y": np.arange(20) % 3}, "mahalanobis takes two classes"),
        ({"y": np.arange(20) / 7}, "mahalanobis takes classes"),
        ({"scheme": "npairs", "model": MODELS}, "mahalanobis does not"),
        ({"score": "auc"}, "with mahalanobis, the score can be mahalanobis"),
        ({"score": "mahalanobis", "model": MODELS}, "the score can be accuracy"),
        ({"model": ["mahalanobis", "ttest"]}, "run anyway"),
    ],
)
def test_distance_refuses_unsupported_settings(settings, message):
    with pytest.raises(InputError, match=message):
        multiverse_test(NOISE, **{"y": LABELS, "model": "mahalanobis"} | settings)


def test_distance_refuses_time_series():
    design = {"target": "trial_type", "classes": ["a", "b"]}
    study = load_study({"modality": "bold", "design": design, "evaluation": {"models": MODELS}})
    with pytest.raises(InputError, match="cannot read a time series"):
        spelt_out(study)


def test_embedded_test_takes_a_model_list(tmp_path, mixed_result):
    pieces = label_features(list(FEATURES.values()), OPTIONS, None, tmp_path)
    settings = {"y": LABELS, "model": MODELS, "cv": 2, "permutations": 99}
    names, (batch,) = lab_batches(pieces, settings, tmp_path)
    batch.evaluate(tmp_path / "scores.npz")
    write_test([tmp_path / "scores.npz"], names, "stepdown", tmp_path / "test.npz")
    assert names[:2] == ["0_x_mahalanobis", "0_x_lda"]
    assert_allclose(load_test(tmp_path / "test.npz")[1].p_corrected, mixed_result.p_corrected)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.setattr("prepsig.report.page.figures", lambda result: {})
    rows = [
        [*options, f"s{index:02}", "ab"[label], *values[index]]
        for options, values in FEATURES.items()
        for index, label in enumerate(LABELS)
    ]
    columns = ["smooth", "tool", "subject", "group", "v1", "v2", "v3"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "features.csv", index=False)

    def run(*flags):
        common = [
            "--target",
            "group",
            "--pipeline",
            "smooth",
            "tool",
            "--permutations",
            "99",
            "--nprocs",
            "1",
        ]
        paths = str(tmp_path / "features.csv"), str(tmp_path / "out")
        assert main(["test", *paths, *common, *flags]) == 0
        return tmp_path / "out"

    return run


def test_mixed_study_keeps_the_scales_apart(run_command, mixed_result, lda_result):
    output_directory = run_command("--model", *MODELS, "--folds", "2")
    pipelines, results = table(output_directory), summary(output_directory)
    assert_allclose(pipelines.p_corrected, mixed_result.p_corrected)
    predictive = pipelines[pipelines.score_type == "accuracy"]
    assert results["best"] == predictive.pipeline[predictive.score.idxmax()]
    assert results["honest_score"] == pytest.approx(lda_result.honest_score)
    assert results["significant_distance"] == (mixed_result.p_corrected[::2] <= 0.05).sum()
    assert {*table(output_directory, "predictions").pipeline} == {*predictive.pipeline}
    expected_shares = [share.share for share in lda_result.variance(["smooth", "tool"])]
    assert_allclose(table(output_directory, "variance").share, expected_shares, atol=1e-6)

    impact = table(output_directory, "impact").set_index(["measure", "step"]).delta_m
    assert len(impact) == 4
    for measure, scores in pipelines.groupby("score_type").score:
        assert impact[measure, "tool"] == pytest.approx(scores[1::2].mean() - scores[::2].mean())
    stored = load_group(output_directory)
    assert [row[1] for row in listings.pipelines(stored)[0].rows[3:5]] == ["accuracy", MODELS[0]]
    assert listings.other(stored, "impact_levels").total == 8


def test_distance_study_has_no_predictions(run_command):
    output_directory = run_command("--model", "mahalanobis")
    results = summary(output_directory)
    assert results["best_score"] == pytest.approx(table(output_directory).score.max())
    assert not any("predictions" in str(name) for name in tables(output_directory))
    text = (output_directory / "group" / "CITATION.md").read_text("utf-8")
    assert "wild bootstrap" in text
    assert "fold" not in text

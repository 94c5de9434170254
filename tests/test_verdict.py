"""The opening sentences and the tables agree with the p-values."""

import numpy as np
import pandas as pd
import pytest
from bold_datasets import write_run
from studies import summary, table

from prepsig import InputError, multiverse_test
from prepsig.cli.tools import main
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.planner import make_plan
from prepsig.report.verdict import verdict
from prepsig.workflows import init_features_wf

LABELS = np.arange(20) % 2


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run the tools x, y and z. Those in ``failing_tools`` have no values for the second class."""
    monkeypatch.setattr("prepsig.report.page.figures", lambda result: {})

    def run(failing_tools, *flags):
        generator, frames = np.random.default_rng(0), []
        for shift, tool in enumerate("xyz"):
            values = generator.normal(size=20) + shift * LABELS
            values[(LABELS == 1) & (tool in failing_tools)] = np.nan
            columns = {"tool": tool, "subject": range(10, 30), "class": LABELS, "insula": values}
            frames.append(pd.DataFrame(columns))
        pd.concat(frames).to_csv(tmp_path / "features.csv", index=False)
        paths = str(tmp_path / "features.csv"), str(tmp_path / "out")
        arguments = [
            "--target",
            "class",
            "--pipeline",
            "tool",
            "--permutations",
            "99",
            "--folds",
            "2",
            "--nprocs",
            "1",
        ]
        assert main(["test", *paths, *arguments, *flags]) == 0
        return tmp_path / "out"

    return run


def test_verdict_without_valid_pipeline_reports_no_null_result(run_command):
    output_directory = run_command("xyz")
    sentences = verdict(summary(output_directory))
    assert sentences[0].startswith("0 of 3 pipelines have a valid test")
    assert not any("smallest p" in text or "variance" in text for text in sentences)
    assert "Do most work" not in (output_directory / "report.html").read_text("utf-8")


def test_impact_omits_suspect_pipelines(run_command):
    output_directory = run_command("x")
    scores = table(output_directory).set_index("tool").score
    impact = table(output_directory, "impact").set_index("option")
    assert impact.against.tolist() == ["y", "y"] and impact.pairs["x"] == 0
    assert impact.delta_m["z"] == pytest.approx(scores["z"] - scores["y"])


def test_variance_omits_suspect_pipelines():
    features = np.random.default_rng(0).normal(size=(3, 20, 2))
    features[2, LABELS == 1] = np.nan
    result = multiverse_test(features, LABELS, cv=2, permutations=1)
    shares = result.variance({"first": [0, 1, 1], "second": [0, 0, 1]})
    assert [(share.steps, share.share) for share in shares] == [(("first",), 1)]


def test_verdict_gives_one_count(run_command):
    results = summary(run_command(""))
    results |= {"significant_corrected": 2, "significant_uncorrected": 3, "significant_weighted": 1}
    results["overall"] |= {"p_any": 0.01, "p_all": 0.04}
    text = " ".join(verdict(results))
    assert "2 of 3" in text and "every pipeline works" not in text and "1 survive" not in text


def test_smallest_p_doubles_for_two_maxima(run_command):
    models = ["lda", "mahalanobis"]
    results = summary(run_command("", "--correction", "max", "--model", *models))
    assert results["smallest_p"] == pytest.approx(results["overall"]["p_any"]) == 0.02
    features = np.random.default_rng(0).normal(size=(1, 20, 2)) + 9 * LABELS[:, None]
    result = multiverse_test(features, LABELS, model=models, correction="max", permutations=19)
    assert result.smallest_p == result.p_corrected.min() == 0.1


def test_init_features_wf_refuses_unknown_correction():
    with pytest.raises(InputError, match="not 'holm'"):
        init_features_wf(correction="holm")


def test_fingerprint_of_participant_job_equals_group(tmp_path):
    for index in range(6):
        write_run(tmp_path, 1, subject=f"{index + 1:02}")
    study = {"modality": "bold", "design": {"target": "trial_type", "classes": ["a", "b"]}}
    group_plan = make_plan(tmp_path, study)
    job_plan = make_plan(tmp_path, study, participant_labels=["01"], group=False)
    assert group_plan.cohort.is_population_level
    assert study_fingerprint(job_plan.cohort) == study_fingerprint(group_plan.cohort)

"""Small, seeded samples of the calibration's rows, and the command that runs them."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from calibration import command
from calibration.baseline import BASELINE_COMMIT
from calibration.measurements import (
    Measurement,
    compute_error_limit,
    has_rejection,
    pool_errors,
    summarize_errors,
    summarize_power,
)
from calibration.power_rows import summarize_population
from calibration.rows import Inputs, list_rows
from calibration.scan_data import simulate_confound
from calibration.scan_rows import CORRECTIONS, REGIONAL, make_null_row
from calibration.series_analysis import Analysis, score_participants
from calibration.series_rows import Simulation, find_rejections
from calibration.storage import read_measurements, write_measurements
from threadpoolctl import threadpool_limits

ROWS = {title: row for title, (row, _) in list_rows(Inputs(*[Path()] * 4)).items()}
QUICK_ROW = "Models and scores: Brier score, paired"


def measure_row(row, study_count):
    with threadpool_limits(1):
        measurements = row.measure_studies(row.run_studies(range(study_count)))
    return {each.measure: each for each in measurements}


def find_row(text):
    return next(row for title, row in ROWS.items() if text in title)


def run_command(output_directory, *arguments):
    return command.main(["--jobs", "1", "--output", str(output_directory), *arguments])


@pytest.mark.parametrize(
    ("title", "study_count"),
    [
        ("Default model: paired", 80),
        ("0%/70% in 12 of 12 features; lda + mahalanobis", 30),
        ("with lda and a covariate, between", 40),
        ("drug second in 13 of 16", 40),
        ("concordant twins", 40),
        ("block designs: alternating; run drift", 50),
        ("block designs: order AAAAABBBBB; recurring drift", 15),
        ("block designs: order AABBBBBBAA; quadratic drift", 15),
        ("groups: counterbalanced", 12),
        ("trials: trials, in fours; run drift", 15),
        ("trials: three classes, cyclic; run drift", 8),
    ],
)
def test_null_row_is_within_error_limit(title, study_count):
    measurements = measure_row(find_row(title), study_count).values()
    assert [each for each in measurements if not each.passed] == []


@pytest.mark.parametrize(
    ("title", "study_count"), [("4 of 8 pipelines", 40), ("cv; partial null", 15)]
)
def test_partial_null_row_has_power_and_is_within_error_limit(title, study_count):
    measurements = measure_row(find_row(title), study_count)
    assert [each for each in measurements.values() if not each.passed] == []
    assert measurements["power"].value > 0.5


def test_series_analysis_detects_response():
    participants = Simulation("alternating", "run").simulate_participants(0, 2.0)
    rejections = find_rejections(score_participants(participants, Analysis(), 0), Analysis(), 0)
    assert rejections["p_corrected, accuracy"] and rejections["p_corrected, reproducibility"]


def test_null_row_fails_if_confound_is_ignored():
    measures = [*CORRECTIONS, REGIONAL]
    row = make_null_row("family", "name", simulate_confound, measures=measures, covariates=None)
    assert [name for name, each in measure_row(row, 20).items() if not each.passed] == measures


def test_has_rejection_ignores_nan():
    assert has_rejection([np.nan, 0.05]) and not has_rejection([np.nan, 0.051])


def test_error_limit_is_binomial_quantile():
    """For 100 studies, P(more than 12 rejections) is 0.0015 and P(more than 13) is 0.0005."""
    assert compute_error_limit(100) == 0.13


def test_pooled_error_detects_excess_that_no_row_shows():
    rows = summarize_errors({"p_corrected": np.arange(400) < 28}) * 10
    (pooled,) = pool_errors(rows)
    assert rows[0].passed and not pooled.passed
    assert (pooled.study_count, pooled.value) == (4000, 0.07)


@pytest.mark.parametrize(
    ("baseline", "power", "targets", "expected"),
    [
        (50, 45, {}, True),
        (50, 44, {}, False),
        (50, 10, {"exemptions": {"lda": "a weaker question"}}, True),
        (20, 40, {"doubled": ["lda"]}, True),
        (20, 39, {"doubled": ["lda"]}, False),
        (0, 9, {"doubled": ["lda"]}, False),
    ],
)
def test_power_target(baseline, power, targets, expected):
    (measurement,) = summarize_power(
        {"lda": np.arange(100)[:, None] < [baseline, power]}, **targets
    )
    assert measurement.passed == expected


def test_population_target_excludes_20_percent():
    outcomes = {str(count): np.arange(100) < count for count in (19, 20)}
    assert [each.passed for each in summarize_population(outcomes)] == [True, False]


def test_command_resumes_only_rows_of_current_source(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "list_rows", lambda _: {QUICK_ROW: (ROWS[QUICK_ROW], None)})
    path, scale = tmp_path / "calibration.tsv", ("--scale", "0.01")
    assert run_command(tmp_path, *scale) == 0
    assert (tmp_path / "calibration.png").stat().st_size > 0
    monkeypatch.setattr(command, "write_figure", lambda *_: None)
    first, *others = read_measurements(path)

    def run_with_failing_row(*arguments, **changes):
        write_measurements(
            path, [replace(m, **changes) for m in [replace(first, value=1), *others]]
        )
        return run_command(tmp_path, *arguments)

    assert run_with_failing_row(*scale) == 1
    assert f"FAIL  {QUICK_ROW}" in capsys.readouterr().out
    assert run_with_failing_row(*scale, source_hash="other") == 0
    assert run_with_failing_row(*scale, study_count=3) == 0
    assert run_with_failing_row(*scale, "--only", "Brier") == 0
    assert read_measurements(path)[0].value == first.value


def test_command_reports_absent_data_and_other_source(tmp_path, capsys):
    family, row = QUICK_ROW.split(": ")
    stored = Measurement(
        family=family, row=row, measure="power", kind="estimate", study_count=4, value=0.0
    )
    write_measurements(tmp_path / "calibration.tsv", [stored])
    assert run_command(tmp_path, "--only", "Haxby", "--data", str(tmp_path)) == 0
    output = capsys.readouterr().out
    assert output.count("Skipped") == 4 and "1 rows of" in output


def test_command_compares_power_with_baseline_commit(tmp_path):
    git = ["git", "-C", command.ROOT, "cat-file", "-e", BASELINE_COMMIT]
    if subprocess.run(git, capture_output=True).returncode:
        pytest.skip(f"commit {BASELINE_COMMIT} is not in this checkout")
    run_command(tmp_path, "--only", "one participant, recurring drift", "--scale", "0.05")
    accuracy = read_measurements(tmp_path / "calibration.tsv")[0]
    assert accuracy.measure == "accuracy" and 0 < accuracy.baseline < accuracy.value

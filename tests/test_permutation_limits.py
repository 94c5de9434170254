"""The dry run's explanation of a small number of permutations."""

import numpy as np
import pandas as pd
import pytest
from bold_datasets import BLOCKS, plan_study, write_run

from prepsig.cli.overview import reach
from prepsig.plan.table import Request, plan_table


def describe_series(root, order, participant_count=1, events=BLOCKS, **inference):
    events = events[: len(order)].assign(trial_type=list(order))
    for index in range(participant_count):
        for run in (1, 2):
            write_run(root, run, subject=f"{index + 1:02}", events=events)
    plan = plan_study(root, inference={"permutations": 1000} | inference)
    return "\n".join(reach(plan.cohort, plan.participants))


def describe_scans(root, columns, **design):
    table = pd.DataFrame(columns)
    table["insula"] = np.random.default_rng(0).normal(size=len(table))
    pd.concat([table.assign(tool=name) for name in "xy"]).to_csv(root / "table.csv", index=False)
    settings = {"design": {"target": "dose"} | design, "evaluation": {"folds": 2, "repeats": 1}}
    arguments = "dose", ["tool"], "subject", [], ["insula"], [], False, None, settings
    return "\n".join(reach(plan_table(Request(root / "table.csv", *arguments)).cohort))


def test_reach_doubles_p_for_two_maxima(tmp_path):
    columns = {"subject": np.repeat(list("abcdef"), 2), "dose": ["low", "high"] * 6}
    table = pd.DataFrame(columns).assign(tool="x", insula=np.sin(np.arange(12)))
    table.to_csv(tmp_path / "table.csv", index=False)
    settings = {
        "design": {"target": "dose"},
        "evaluation": {"models": ["lda", "mahalanobis"], "repeats": 1},
        "inference": {"correction": "max"},
    }
    arguments = "dose", ["tool"], "subject", [], ["insula"], [], False, None, settings
    text = "\n".join(reach(plan_table(Request(tmp_path / "table.csv", *arguments)).cohort))
    assert "reachable p: 0.0625" in text and "no result can be significant" in text
    assert "doubles every p-value" in text and "population" not in text


def test_reach_names_few_blocks_and_shared_design(tmp_path):
    text = describe_series(tmp_path, "ababab")
    assert "no result can be significant" in text and "needs more permutations" not in text
    assert "6 compared block(s) of each run, which gives a participant 20 labellings" in text
    assert "2 runs or half runs of a participant have one design" in text
    assert "distinct order" not in text and "relabellings" not in text


def test_reach_names_shared_order(tmp_path):
    text = describe_series(tmp_path, "aababbab", participant_count=2)
    assert "from 69 permutation" in text and "2 participants have 1 distinct order" in text


def test_reach_names_relabellings_key(tmp_path):
    text = describe_series(tmp_path, "abababab", relabellings=20)
    assert "a sample of 20 permutations. Raise [inference] relabellings" in text
    assert "More blocks" not in text


def test_reach_names_few_trials(tmp_path):
    text = describe_series(tmp_path, "abababab", events=BLOCKS.assign(duration=1.0))
    assert "among the 8 compared trial(s) of each run" in text


@pytest.mark.parametrize("level", ["population", "sample"])
def test_reach_names_sign_flips_at_population_level(tmp_path, level):
    text = describe_series(tmp_path, "abababab", participant_count=3, level=level)
    if level == "population":
        assert "signs of 3 participant(s), which gives p ≥ 1/8" in text
        assert "More blocks" not in text
    else:
        assert len(text.splitlines()) == 1


@pytest.mark.parametrize(("count", "is_limited"), [(5, True), (12, False)])
def test_reach_names_few_paired_participants(tmp_path, count, is_limited):
    columns = {"subject": np.repeat(range(count), 2), "dose": ["drug", "placebo"] * count}
    text = describe_scans(tmp_path, columns)
    assert (f"within each of {count} participant(s)" in text) == is_limited


def test_reach_names_small_blocks_of_scans(tmp_path):
    doses = ["drug", "placebo"] * 4 + ["drug"] * 2
    columns = {"subject": range(10), "dose": doses, "site": np.repeat([*"vwxyz"], 2)}
    text = describe_scans(tmp_path, columns, blocks="site")
    assert "from 15 permutation" in text and "between 10 participant(s) (6 against 4)" in text
    assert "5 levels of 2 sample(s), and the target is constant in 1" in text

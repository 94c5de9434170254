"""``prepsig test``: features from a table, as other tools and spreadsheets write it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies import summary, table, tables

from prepsig import multiverse_test
from prepsig.cli.tools import main

ARGUMENTS = "--target dose --pipeline smooth tool --group person"
PEOPLE, REGIONS = 8, ["a", "b", "c"]


def frame():
    rng, rows = np.random.default_rng(0), []
    for smooth, tool in [(0, "x"), (0, "y"), (4, "x"), (10, "x")]:
        for person in range(PEOPLE):
            for dose in ("drug", "placebo"):
                values = (rng.normal(size=3) + smooth / 3 * (dose == "drug")).round(4)
                rows.append([smooth, tool, f"s{person}", dose, *values])
    return pd.DataFrame(rows, columns=["smooth", "tool", "person", "dose", *REGIONS])


def run(folder, content, arguments=ARGUMENTS, status=0, **saving):
    path = folder / "features.csv"
    if isinstance(content, str):
        path.write_text(content, "utf-8")
    else:
        content.to_csv(path, **{"index": False} | saving)
    quick = "--permutations 99 --folds 2 --nprocs 1"
    assert main(["test", str(path), str(folder / "out"), *f"{quick} {arguments}".split()]) == status
    return folder / "out"


@pytest.fixture(scope="module", autouse=True)
def without_figures():
    """They take most of a small run's time, and have tests of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prepsig.report.page.figures", lambda result: {})
        yield


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run(tmp_path_factory.mktemp("clean"), frame())


def test_it_equals_the_function(clean):
    features = frame()[REGIONS].to_numpy().reshape(4, -1, 3)
    y, groups = np.tile([0, 1], PEOPLE), np.repeat(np.arange(PEOPLE), 2)
    expected, found = multiverse_test(features, y, groups, cv=2, permutations=99), table(clean)
    assert found[["smooth", "tool"]].values.tolist() == [[0, "x"], [0, "y"], [4, "x"], [10, "x"]]
    assert_allclose(found.score, expected.scores)
    for name in ("p_uncorrected", "p_corrected", "p_stepdown", "p_minp"):
        assert_allclose(found[name], getattr(expected, name))
    assert summary(clean)["honest_score"] == pytest.approx(expected.honest_score)
    shares = expected.variance({name: found[name] for name in ("smooth", "tool")})
    assert_allclose(table(clean, "variance").ci_low, [share.low for share in shares], atol=1e-9)
    assert "tell drug from placebo" in (clean / "report.html").read_text("utf-8")


def test_a_runs_own_features_give_its_result(pet_result, tmp_path):
    (study := tmp_path / "study.toml").write_text("evaluation.repeats = 2")
    arguments = f"--target class --pipeline tacs kinetic --study {study} --nprocs 1".split()
    assert main(["test", str(pet_result / "group/features.tsv"), str(tmp_path), *arguments]) == 0
    ours, theirs = (table(own).set_index("kinetic").sort_index() for own in (tmp_path, pet_result))
    assert_allclose(ours[["score", "p_corrected"]], theirs[["score", "p_corrected"]])


@pytest.mark.parametrize(
    "saving",
    [
        {"sep": "\t"},
        {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "encoding": "utf-8-sig"},
        {"sep": "\t", "decimal": ","},
        {"index": True, "quoting": 1},
        {"index": True, "index_label": "X"},
    ],
)
def test_order_and_dialect_change_nothing(clean, tmp_path, saving):
    shuffled = frame().sample(frac=1, random_state=0).iloc[:, ::-1]
    assert tables(run(tmp_path, shuffled, **saving)) == tables(clean)


def test_titles_and_repeated_headers_are_skipped(clean, tmp_path):
    parts = [own.to_csv(index=False) for _, own in frame().groupby("tool")]
    assert tables(run(tmp_path, "sep=,\nMy results,,\n\n" + "\n".join(parts))) == tables(clean)


def test_what_describes_a_scan_is_no_feature(clean, tmp_path):
    given = frame().assign(mg=lambda t: 5 * (t.dose == "drug"), file=lambda t: "f" + t.tool)
    assert tables(run(tmp_path, given)) == tables(clean)
    assert "mg" in summary(tmp_path / "out")["notes"][0]
    assert (table(run(tmp_path, given, f"{ARGUMENTS} --features a m*")).score > 0.9).all()


def test_gaps_make_no_feature_of_a_row_number_or_an_age(tmp_path):
    given = frame().assign(number=range(64), age=lambda t: t.index % 16 // 2 + 0.5)
    given.loc[0, [*REGIONS, "age"]] = np.nan
    found = run(tmp_path, given[given.person != "s3"])
    assert list(table(found, "features"))[5:] == REGIONS


@pytest.mark.parametrize("name", ["run", "scan"])
def test_a_sessions_runs_are_one_sample(clean, tmp_path, name):
    runs = [frame().assign(**{name: n}, a=frame().a + shift) for n, shift in ((1, 0.5), (2, -0.5))]
    found = run(tmp_path, pd.concat(runs))
    assert_allclose(table(found, "null"), table(clean, "null"))


def test_a_sparse_grid_counts_only_the_pipelines_that_it_has(tmp_path, capsys):
    given = frame().assign(**{f"s{i}": lambda t: t.smooth + (t.tool == "y") for i in range(9)})
    run(tmp_path, given, f"{ARGUMENTS} --dry-run --pipeline s0 s1 s2 s3 s4 s5 s6 s7 s8")
    assert "4 pipeline(s)" in capsys.readouterr().out


def test_a_feature_that_a_pipeline_lacks_is_not_a_failure(tmp_path):
    given = frame()
    given.loc[given.tool == "y", "c"] = given.loc[0, "a"] = np.nan
    assert_allclose(table(run(tmp_path, given)).imputed, [1 / 48, 0, 0, 0])


def test_table_with_differential_missingness_has_no_p_value(tmp_path, capsys):
    features = frame()
    for index, region in enumerate(REGIONS):
        is_missing = (features.tool == "y") & (features.dose == "drug")
        features.loc[is_missing & (features.person != f"s{index}"), region] = np.nan
    pipelines = table(run(tmp_path, features))
    assert pipelines.suspect.tolist() == [0, 1, 0, 0]
    assert pipelines.filter(regex="^p_").loc[1].isna().all() and pipelines.p_corrected[3] <= 0.05
    assert "at a rate that depends on the target" in pipelines.suspect_reason[1]
    assert pipelines.suspect_reason[1] in capsys.readouterr().out


def test_weights_skips_and_exclusions(tmp_path):
    (study := tmp_path / "study.toml").write_text(
        'skip = [{ smooth = 4 }]\ndata.exclude = { s0 = "moved" }\n'
        "[weights]\nsmooth = { 10 = 3 }\ntool = { x = 2 }"
    )
    found = run(tmp_path, frame(), f"{ARGUMENTS} --study {study}")
    assert table(found).weight.tolist() == [2, 1, 6]
    assert (
        summary(found)["excluded"] == {"s0": "moved"} and len(summary(found)["participants"]) == 7
    )


def test_steps_may_have_the_names_of_the_results_columns(clean, tmp_path):
    given = frame().rename(columns={"smooth": "pipeline", "tool": "model", "person": "Subject ID"})
    found = table(run(tmp_path, given, "--target dose --pipeline pipeline model"))
    assert found.model_option.tolist() == [*"xyxx"] and found.score.equals(table(clean).score)


def between():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"id": range(24), "age": rng.uniform(20, 70, 24).round(1)})
    people = people.assign(site=[*"NS"] * 12, kind=np.repeat([*"pqr"], 8))
    signal = people.age / 10 + 4 * (people.kind == "q")
    parts = [
        people.assign(tool=t, f=signal + rng.normal(size=24), g=rng.normal(size=24)) for t in "xy"
    ]
    return pd.concat(parts)


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ("--target age --blocks site", lambda t: {"y": t.age, "model": "ridge", "blocks": t.site}),
        ("--target kind --score auc", lambda t: {"y": t.kind, "score": "auc"}),
        (
            "--target kind --covariates age site --model ttest",
            lambda t: {"y": t.kind, "model": "ttest", "covariates": t[["age", "site"]]},
        ),
    ],
)
def test_other_designs_equal_the_function(tmp_path, arguments, keywords):
    given = between().sort_values(["tool", "id"], key=lambda own: own.astype(str))
    found = run(tmp_path, given, f"--pipeline tool --group id --folds 5 {arguments}")
    features = given[["f", "g"]].to_numpy().reshape(2, 24, 2)
    expected = multiverse_test(features, permutations=99, **keywords(given[:24]))
    assert_allclose(table(found).score, expected.scores)
    assert_allclose(table(found, "null"), expected.null, atol=1e-9)
    assert_allclose(table(found, "ttests").p_corrected, np.ravel(expected.p_features))
    if expected.score != "t":
        assert len(table(found, "predictions")) == 48


def test_a_missing_covariate_leaves_the_participant_out(tmp_path):
    given = between().assign(age=lambda t: t.age.where(t.id != 3))
    found = run(
        tmp_path, given, "--pipeline tool --group id --target kind --classes p q --covariates age"
    )
    assert summary(found)["excluded"]["3"] == "no value of age"
    assert len(summary(found)["participants"]) == 15


def cell(row, column, value):
    def change(given):
        given = given.astype(object)
        given.loc[row, column] = value
        return given

    return change


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda t: t.drop(19), ARGUMENTS, "pipeline 0/y: no row for s1 dose=placebo"),
        (lambda t: pd.concat([t, t[:1]]), ARGUMENTS, "lines 2 and 66"),
        (lambda t: t, ARGUMENTS.replace(" tool", ""), "They differ in tool"),
        (lambda t: t.assign(subject="x"), ARGUMENTS.replace(" --group person", ""), "--group"),
        (lambda t: t, ARGUMENTS.replace("dose", "doze"), "Did you mean 'dose'"),
        (lambda t: t, f"{ARGUMENTS} --classes drug sham", "no row has dose = 'sham'"),
        (lambda t: t, f"{ARGUMENTS} --covariates a", "the a of s0 dose=drug is"),
        (lambda t: t, f"{ARGUMENTS} --score r2", "can be accuracy"),
        (lambda t: t, f"{ARGUMENTS} --model lda ttest", "run anyway"),
        (lambda t: t[:0], ARGUMENTS, "no rows"),
        (lambda t: t.drop(columns=REGIONS), ARGUMENTS, "no column of features"),
        (cell(0, "a", "1,234"), ARGUMENTS, "line 2: '1,234'"),
        (cell(5, "b", "#DIV/0!"), ARGUMENTS, "line 7: '#DIV/0!'"),
        (cell(5, "person", ""), ARGUMENTS, "line 7: 'person' has no value"),
        (cell(slice(0, None, 16), "dose", "Drug"), ARGUMENTS, "Spell each class"),
        (lambda t: t.assign(dose=t.index % 4), ARGUMENTS, "--continuous"),
    ],
)
def test_a_wrong_table_is_named(tmp_path, capsys, change, arguments, message):
    assert not run(tmp_path, change(frame()), arguments, status=2).exists()
    assert message in capsys.readouterr().err

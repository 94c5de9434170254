"""What must never change a prediction or a score, for every model, scheme and way in."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from calibration.series_data import make_block_timing, make_trial_timing, simulate_runs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier
from studies import table
from threadpoolctl import threadpool_limits

from prepsig import multiverse_test
from prepsig.bold.blocks import find_segments
from prepsig.bold.filters import combine, cosine
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.scoring import Series, score
from prepsig.cli.tools import main
from prepsig.plan.bold import reader_of
from prepsig.stats.fold_scores import Scorer
from prepsig.stats.splits import repeated_folds
from prepsig.study.choosing import choose
from prepsig.study.extras import SamplingParameters
from prepsig.study.lookup import built_in
from prepsig.study.steps import MODELS

SCANS = 24
BY_PATH = "sklearn.linear_model:RidgeClassifier"
ON_SCANS = {name: name for name in built_in(MODELS["scans"])} | {
    "cva": {"method": "cva", "components": 3},
    "grid": {"method": BY_PATH, "grid": {"alpha": [0.1, 100]}},
    "instance": KNeighborsClassifier(3),
}
ON_SERIES = {name: name for name in built_in(MODELS["series"])} | {
    "best_of": {"method": "cva", "components": {"best_of": [2, 4]}},
    "by_path": BY_PATH,
}
WITHOUT_MAPS, TWO_CLASSES = ("naive_bayes", "instance"), ("glm", "feat", "mahalanobis")
UNFOLDED = ("ttest", "mahalanobis")


@pytest.fixture(scope="module", autouse=True)
def quick():
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        patch.setattr("prepsig.report.page.figures", lambda result: {})
        yield


def cases(models, kinds):
    """Each model with each scheme and kind of design that it takes.

    The default run has one of the kinds for each, in turn, and the costly grid in one scheme.
    """
    found = []
    for number, (model, scheme) in enumerate(product(models, ("cv", "npairs"))):
        if scheme == "npairs" and model in (*WITHOUT_MAPS, *UNFOLDED, "ridge"):
            continue
        own = [kind for kind in kinds if not ("three" in kind and model in TWO_CLASSES)]
        costly = (model, scheme) == ("grid", "npairs")
        found += [
            pytest.param(model, scheme, kind, marks=[pytest.mark.slow] * (turn > 0 or costly))
            for turn, kind in enumerate(np.roll(own, number // 2 + number % 2).tolist())
        ]
    return pytest.mark.parametrize(("model", "scheme", "kind"), found)


SCAN_KINDS = ("paired", "between, wide", "three classes")
every_scan_case = cases(ON_SCANS, SCAN_KINDS)
predicting_scan_case = cases([name for name in ON_SCANS if name not in UNFOLDED], SCAN_KINDS)
every_series_case = cases(ON_SERIES, ("blocks", "trials", "three classes"))


def scans(model, scheme, kind):
    """Arguments of ``multiverse_test``, with missing values, a covariate and a weak effect."""
    rng, number = np.random.default_rng(0), np.arange(SCANS)
    y = number % (3 if "three" in kind else 2)
    y = y + rng.normal(size=SCANS) / 4 if model == "ridge" else y
    groups, age = number // (2 if kind == "paired" else 1), rng.normal(size=SCANS)
    x = rng.normal(size=(2, SCANS, 30 if "wide" in kind else 5)) + (y / 2 + age)[:, None]
    x[rng.random(x.shape) < 0.05] = np.nan
    folds = [(fold.train, fold.test) for fold in repeated_folds(groups, 2, 1, 0)]
    return {
        "features": x,
        "y": y,
        "groups": groups,
        "covariates": age,
        "model": ON_SCANS[model],
        "scheme": scheme,
        "cv": 1 if scheme == "npairs" else folds,
        "permutations": 1 if model in ("grid", "instance") else 5,
        "score": None if model in ("ridge", *UNFOLDED) else "prediction",
    }, folds[0][1]


@pytest.fixture
def decisions(monkeypatch):
    """Runs a function, and gives the first fold's test scans and its decisions on them."""
    seen, part = [], Scorer.part

    def noting(self, decided, test, *rows):
        seen.append((test, decided[:, :, 0]))
        return part(self, decided, test, *rows)

    def of(function, *arguments, **keywords):
        seen.clear()
        function(*arguments, **keywords)
        return seen[0]

    monkeypatch.setattr(Scorer, "part", noting)
    return of


@predicting_scan_case
def test_nothing_is_learnt_from_test_scans(decisions, model, scheme, kind):
    """Neither from their labels, nor from the features and covariates of the others."""
    given, test = scans(model, scheme, kind)
    tested, before = decisions(multiverse_test, **given)
    assert_array_equal(tested, test)
    assert np.ptp(before) > 0
    given["y"][test] = given["y"][test[[1, 1, 1, *range(len(test) - 3)]]]
    assert_allclose(decisions(multiverse_test, **given)[1], before, atol=1e-8)
    given["features"][:, test[::2]] += 3
    given["covariates"][test[::2]] += 3
    after = decisions(multiverse_test, **given)[1]
    assert_allclose(after[:, 1::2], before[:, 1::2], atol=1e-6)


@every_scan_case
def test_the_order_of_scans_features_and_pipelines_changes_no_score(model, scheme, kind):
    (given, _), rng = scans(model, scheme, kind), np.random.default_rng(1)
    before = multiverse_test(**given)
    rows, columns = map(rng.permutation, given["features"].shape[1:])
    given |= {name: given[name][rows] for name in ("y", "groups", "covariates")}
    given["features"] = given["features"][::-1, rows][..., columns]
    if scheme == "cv":
        given["cv"] = [[np.flatnonzero(np.isin(rows, s)) for s in fold] for fold in given["cv"]]
    after = multiverse_test(**given)
    assert_allclose(after.scores[::-1], before.scores, atol=1e-6)
    assert_allclose(after.null[:, ::-1], before.null, atol=1e-6)


@every_scan_case
def test_another_pipeline_changes_no_score_or_null(model, scheme, kind):
    given, _ = scans(model, scheme, kind)
    own, other = given.pop("features")
    alone = multiverse_test([own], **given)
    among = multiverse_test({"a": 1e3 * other, "b": own, "c": other[:, :4]}, **given)
    assert_allclose(among.scores[1], alone.scores[0], atol=1e-10)
    assert_allclose(among.null[:, 1], alone.null[:, 0], atol=1e-10)
    assert (among.p_uncorrected[1], among.suspect[1]) == (alone.p_uncorrected[0], alone.suspect[0])


def runs(kind):
    """The timing of four runs, their voxels, and the classes."""
    rng, classes = np.random.default_rng(0), "ABC" if "three" in kind else "AB"
    if kind == "trials":
        timings = [make_trial_timing(rng.permutation([*"AB" * 4]), 7 + run) for run in range(4)]
    else:
        orders = [rng.permutation([*classes * 2]) for _ in range(4)]
        timings = [make_block_timing(order, block_s=12, rest_s=2) for order in orders]
    return timings, [own[:, 20:36] for own in simulate_runs(rng, timings, "run", 0.5)], classes


def scored(timings, voxels, classes, scheme, models, wrap=lambda model: model):
    """Each model's metrics × labellings."""
    segments = find_segments(timings, classes)
    filters = [combine(cosine(s.volumes, s.tr, s.run_volumes, cycles=1)) for s in segments]
    choices = choose(MODELS["series"], [ON_SERIES[name] for name in models], SamplingParameters)
    readers = [replace(r, models=tuple(map(wrap, r.models))) for r in map(reader_of, choices)]
    drawn = draw(segments, DrawSettings("01", True, 2, 3, 0, 4 * (scheme == "cv")))
    series = Series([own - own.mean(axis=0) for own in voxels])
    return [own.metrics for own in score(series, segments, filters, readers, drawn)]


@every_series_case
def test_a_runs_labels_never_change_its_predictions(model, scheme, kind):
    timings, voxels, classes = runs(kind)
    # Its length tells the first run from the others.
    timings[0], voxels[0] = replace(timings[0], volumes=len(voxels[0]) - 1), voxels[0][:-1]

    def untrained(first):
        seen = []

        def noting(own):
            def fit(split, labellings, detail):
                found = own(split, labellings, detail)
                if all(len(course.values) != first.volumes for course in split.courses):
                    seen.append(found.decisions[0, :, 0])
                return found

            return fit

        scored([first, *timings[1:]], voxels, classes, scheme, [model], noting)
        return np.concatenate(seen)

    events = timings[0].events
    names = np.roll([event.trial_type for event in events], 1).tolist()
    names[0] = "A" if names[0] == "B" else "B"  # so that the classes' sizes change too
    changed = tuple(e._replace(trial_type=name) for e, name in zip(events, names, strict=True))
    before = untrained(timings[0])
    assert changed != events and np.ptp(before) > 0
    assert_allclose(untrained(replace(timings[0], events=changed)), before, atol=1e-9)


@every_series_case
def test_the_order_of_runs_and_voxels_and_other_models_change_no_score(model, scheme, kind):
    timings, voxels, classes = runs(kind)
    (before,) = scored(timings, voxels, classes, scheme, [model])
    other = "lda" if model in ("cva", "best_of") else "cva"
    assert_allclose(scored(timings, voxels, classes, scheme, [other, model])[1], before, atol=1e-10)
    order = [1, 2, 0, 3]  # which moves every split into halves
    moved = [timings[i] for i in order], [voxels[i][:, ::-1] for i in order]
    assert_allclose(scored(*moved, classes, scheme, [model])[0][:, 0], before[:, 0], atol=1e-6)


def features_table(kind):
    given, test = scans("lda", "cv", kind)
    about = {
        "subject": [f"s{number:02}" for number in given["groups"]],
        "dose": np.array([*"abc"])[given["y"]],
        "age": given["covariates"],
    }
    parts = [
        pd.DataFrame(values).add_prefix("region").assign(tool=tool, **about)
        for tool, values in zip("xy", given["features"], strict=True)
    ]
    return pd.concat(parts), test


def command_on(rows, folder, scheme, models):
    folder.mkdir()
    rows.to_csv(folder / "features.csv", index=False)
    counts = "splits = 1" if scheme == "npairs" else "folds = 2\nrepeats = 1"
    (folder / "study.toml").write_text(f'[evaluation]\nscheme = "{scheme}"\n{counts}')
    flags = "--target dose --pipeline tool --covariates age --score prediction --permutations 9"
    paths = [folder / "features.csv", folder / "out", "--study", folder / "study.toml"]
    arguments = [*paths, *flags.split(), "--nprocs", 1, "--features", "region*", "--model", *models]
    assert main(["test", *map(str, arguments)]) == 0
    return folder / "out"


def by_pipeline(output):
    """The score, the uncorrected p and the null, in a column for each pipeline's id."""
    own = table(output).set_index("pipeline")[["score", "p_uncorrected"]]
    return pd.concat([own.T, table(output, "null")])


@pytest.mark.parametrize(("scheme", "kind"), [("cv", "paired"), ("npairs", "between, wide")])
def test_the_command_on_a_table(tmp_path, scheme, kind):
    (rows, test), models = features_table(kind), ["lda", "glm", "svm"]
    whole = command_on(rows, tmp_path / "whole", scheme, models)
    # Fewer pipelines, and the rows, columns and options in another order.
    fewer = rows[rows.tool == "y"].sample(frac=1, random_state=0).iloc[:, ::-1]
    found = by_pipeline(command_on(fewer, tmp_path / "fewer", scheme, models[1::-1]))
    assert found.shape[1] == 2
    assert_allclose(found, by_pipeline(whole)[found.columns], atol=1e-10)

    rows.loc[test, "dose"] = rows.loc[test, "dose"].map({"a": "b", "b": "a"})
    changed = command_on(rows, tmp_path / "changed", scheme, models)
    before, after = (
        table(own, "predictions").groupby(["pipeline", "participant_id", "class"]).votes.first()
        for own in (whole, changed)
    )
    after = after.rename({"a": "b", "b": "a"}, level="class").sort_index()
    tested = before.index.get_level_values(1).isin(rows.loc[test, "subject"])
    assert before[tested].nunique() > 1 and before[tested].equals(after[tested])

"""A lab's own features through the nodes give what ``multiverse_test`` gives."""

import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupShuffleSplit
from sklearn.naive_bayes import GaussianNB
from studies import read_tsv
from test_embedding import run

from prepsig import InputError, multiverse_test
from prepsig.interfaces import BatchFeatures, Evaluate, LabelFeatures, PermutationMax, TabulateTest
from prepsig.workflows import init_features_wf

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/embed_features.py"))
Y, GROUPS = np.tile([0, 1], 10), np.repeat(np.arange(10), 2)
SCANS = [f"s{number}" for number in range(20)]
FEATURES = np.random.default_rng(0).normal(size=(3, 20, 4)) + 0.6 * Y[:, None]
QUICK = {"cv": 2, "permutations": 30}
BY_SCAN = {"y": dict(zip(SCANS, Y, strict=True)), "groups": dict(zip(SCANS, GROUPS, strict=True))}


@pytest.fixture
def alone(tmp_path_factory):
    """Runs an interface with no graph, in a new folder, and returns its outputs."""
    return lambda interface: interface.run(cwd=str(tmp_path_factory.mktemp("node"))).outputs


@pytest.fixture
def evaluated(alone):
    def scores(*labelled, **settings):
        pieces = [alone(LabelFeatures(**own)).pieces for own in labelled]
        batches = alone(BatchFeatures(pieces=pieces, **QUICK | settings)).batches
        return [alone(Evaluate(batch=batch)).scores for batch in batches]

    return scores


def same(test, expected):
    with np.load(test) as found:
        for name in ("scores", "null", "p_uncorrected", "p_corrected"):
            np.testing.assert_allclose(found[name], getattr(expected, name), atol=1e-12)
        return found["pipelines"].tolist()


@pytest.mark.parametrize("plugin", ["Linear", "MultiProc"])
def test_the_example_whatever_the_order_of_its_iterables(tmp_path, plugin):
    scans, folder = EXAMPLE["SCANS"], tmp_path / "lab/features_wf"
    lab = EXAMPLE["build"](tmp_path, scans if plugin == "Linear" else [*scans[5:], *scans[4::-1]])
    run(lab, plugin)
    features = [[EXAMPLE["regional_values"](s, w)[0] for s in scans] for w in EXAMPLE["WIDTHS"]]
    expected = multiverse_test(features, Y[:16], GROUPS[:16], cv=4)
    assert same(folder / "permutation_max/test.npz", expected) == ["boxcar 1", "boxcar 3"]
    table = read_tsv(folder / "table/pipelines.tsv")
    for name in ("p_corrected", "p_stepdown", "p_minp", "imputed", "suspect"):
        np.testing.assert_allclose(table[name], getattr(expected, name))
    ttests = read_tsv(folder / "ttests/ttests.tsv")
    np.testing.assert_allclose(ttests.p_corrected, np.ravel(expected.p_features))


def test_every_form_of_features(alone, evaluated, tmp_path):
    expected, back = multiverse_test(FEATURES, Y, GROUPS, **QUICK), slice(None, None, -1)
    np.save(tmp_path / "all.npy", FEATURES)
    np.savetxt(tmp_path / "0.csv", FEATURES[0], delimiter=",")
    rows = [tmp_path / f"{scan}.txt" for scan in SCANS]
    for path, row in zip(rows, FEATURES[1], strict=True):
        np.savetxt(path, row)
    plain, mixed = {"y": Y, "groups": GROUPS}, [str(tmp_path / "0.csv"), rows, FEATURES[2].tolist()]
    turned = [FEATURES[0], FEATURES[1, back], FEATURES[2]]
    forms = [
        ([{"features": str(tmp_path / "all.npy")}], plain),
        ([{"features": mixed}], plain),
        ([{"features": own} for own in FEATURES], plain),
        ([{"features": dict(enumerate(FEATURES[:, back])), "scan": SCANS[back]}], BY_SCAN),
        (
            [{"features": turned, "scan": [SCANS, SCANS[back], SCANS]}],
            {name: pd.Series(own) for name, own in BY_SCAN.items()},
        ),
    ]
    for labelled, design in forms:
        test = alone(PermutationMax(scores=evaluated(*labelled, **design))).test
        assert same(test, expected) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "settings",
    [
        {
            "model": "ttest",
            "covariates": {"dose": np.arange(20.0) % 7},
            "covariate_types": {"dose": "continuous"},
            "blocks": GROUPS % 2,
        },
        {"scheme": "npairs", "random_state": 3},
        {"model": GaussianNB(), "cv": GroupShuffleSplit(2, random_state=0), "permutations": 3},
    ],
)
def test_the_other_arguments(alone, evaluated, settings):
    features, weights = np.concatenate([FEATURES, FEATURES[:2] ** 2]), [1, 2, 1, 1, 5]
    expected = multiverse_test(features, Y, GROUPS, weights=weights, **QUICK | settings)
    scores = evaluated({"features": features}, y=Y, groups=GROUPS, **settings)
    same(test := alone(PermutationMax(scores=scores)).test, expected)
    table = read_tsv(alone(TabulateTest(scores=scores, test=test, weights=weights)).table)
    for name, values in {"p_weighted": expected.p_weighted, **expected.metrics}.items():
        np.testing.assert_allclose(table[name], values)


def test_a_splitter_with_no_seed_gives_all_batches_the_same_folds(alone, evaluated):
    copies = {"features": [FEATURES[0]] * 33}
    scores = evaluated(copies, y=Y, groups=GROUPS, cv=GroupShuffleSplit(2))
    null = np.load(alone(PermutationMax(scores=scores)).test)["null"]
    assert len(scores) == 2 and np.ptp(null, axis=1).max() < 1e-12


def test_the_cache_follows_the_content(tmp_path):
    """Nipype's own hash sees neither the middle of a large array nor a file's content."""
    features = np.random.default_rng(0).normal(size=(2, 20, 60))
    file, folder = tmp_path / "first.npy", tmp_path / "features_wf"
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(20), (60, 1)), axis=1)

    def again():
        np.save(file, features[0])
        os.utime(file, (0, 0))
        given = {"y": Y, "cv": 2, "permutations": orders}
        workflow = init_features_wf(features=[str(file), features[1]], **given)
        workflow.base_dir = str(tmp_path)
        run(workflow)
        same(folder / "permutation_max/test.npz", multiverse_test(features, **given))
        return next(folder.glob("evaluate/**/scores.npz")).stat().st_mtime_ns

    assert again() == again()
    for pipeline in features:
        pipeline[5:15, 5:55] += 3 * Y[5:15, None]
        again()
    orders[30] = orders[30, ::-1]
    again()


@pytest.mark.parametrize(
    ("labelled", "design", "message"),
    [
        ([{"features": FEATURES[0, 1:], "scan": SCANS[1:]}], BY_SCAN, "s0 has no features"),
        ([{"features": FEATURES[0], "scan": ["x", *SCANS[1:]]}], BY_SCAN, "x is not in y"),
        ([{"features": FEATURES[0], "scan": SCANS, "pipeline": "a"}] * 2, BY_SCAN, "twice"),
        ([{"features": FEATURES[0], "pipeline": ("a", 1)}] * 2, {"y": Y}, "a_1: 2 sets"),
        ([{"features": FEATURES[0], "scan": SCANS}], {"y": Y}, "mapping by scan"),
        ([{"features": FEATURES[0]}], BY_SCAN, "name the scans"),
        ([{"features": FEATURES[0], "scan": SCANS}], BY_SCAN | {"groups": GROUPS}, "groups should"),
        ([{"features": FEATURES[0, 0]}], {"y": Y}, "that scan's name"),
        ([{"features": FEATURES, "pipeline": ["a", "b"]}], {"y": Y}, "3 pipeline"),
        ([{"features": [[1, 2], [3]]}], {"y": Y}, "as many for every scan"),
        ([{"features": []}], {"y": Y}, "an array, a file"),
        ([{"features": __file__}], {"y": Y}, "no header"),
    ],
)
def test_what_does_not_fit_is_refused(evaluated, labelled, design, message):
    with pytest.raises(InputError, match=message):
        evaluated(*labelled, **design)


def test_only_scores_of_one_draw_are_tested_together_and_all_of_them(alone, evaluated):
    def scores(name, **more):
        return evaluated({"features": FEATURES[0], "pipeline": name}, y=Y, groups=GROUPS, **more)

    first, other_model = scores("a"), scores("b", model="naive_bayes")
    test = alone(PermutationMax(scores=[first, other_model], pipelines=["b", "a"])).test
    found, lda = np.load(test)["null"], multiverse_test(FEATURES[:1], Y, GROUPS, **QUICK).null
    assert (found[:, 1:] == lda).all() and (found[:, :1] != lda).any()
    for given, message in (
        ({"scores": [first, scores("b", random_state=1)]}, "different designs"),
        ({"scores": [first, scores("b", model="ttest")]}, "different designs"),
        ({"scores": [first, first]}, "named a"),
        ({"scores": [first, other_model], "pipelines": ["a"]}, "each of the 2"),
    ):
        with pytest.raises(InputError, match=message):
            alone(PermutationMax(**given))

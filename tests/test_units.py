"""Clusters of participants as the unit of folds and permutations, and strata of factors."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import BOLD_STUDY, PET_STUDY, read_tsv, summary, write_pet, write_tsv

import prepsig
from prepsig import arguments
from prepsig.cli.tools import main
from prepsig.interfaces.lab import SETTINGS
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.planner import make_plan
from prepsig.plan.reach import draw_group_signs
from prepsig.plan.units import find_family_column
from prepsig.stages.files import fetch
from prepsig.stages.lab_features import label_features
from prepsig.stages.lab_test import lab_batches
from prepsig.starter.search import start_study
from prepsig.stats.adjusted_effects import compute_effects
from prepsig.stats.clusters import encode_units


def draw_design(y, unit=None, groups=None, sessions=None, covariates=None, count=1000):
    design = arguments.design(y, groups, covariates, None, False, None, unit, sessions)[1]
    return arguments.with_permutations(design, count, 0, sessions)


def test_permutations_concordant_families_of_unequal_size():
    unit = np.array([*"aaabbcc", None, np.nan, "n/a"], object)
    rows = draw_design([1, 1, 1, 1, 1, 0, 0, 0, 0, 1], unit).labellings
    assert len(rows) == 20
    assert (rows[:, [0, 0, 3, 5]] == rows[:, [1, 2, 4, 6]]).all()


def test_permutations_discordant_and_concordant_families():
    rows = draw_design([0, 0, 1, 0, 1, 1, 1, 0, 0], [*"aaabbccdd"]).labellings
    assert len(rows) == 3 * 2 * 2
    assert (rows[:, :3].sum(axis=1) == 1).all() and (rows[:, 3] != rows[:, 4]).all()
    assert (rows[:, 5] == rows[:, 6]).all() and (rows[:, 6] != rows[:, 7]).all()


@pytest.mark.parametrize("is_continuous", [False, True])
def test_permutations_paired_relatives_flip_together(is_continuous):
    groups = np.repeat(np.arange(8), 2)
    y = np.tile([0, 1], 8) + is_continuous * np.random.default_rng(0).normal(0, 0.1, 16)
    rows = draw_design(y, groups // 2, groups).labellings.astype(float)
    rises = rows[:, 1::2] > rows[:, ::2]
    assert len(rows) == 2**4 and (rises[:, ::2] == rises[:, 1::2]).all()
    assert (np.sort(rows.reshape(16, 8, 2)) == y.reshape(8, 2)).all()


def test_permutations_crossover_in_families():
    groups, sessions = np.repeat(np.arange(24), 2), np.tile([1, 2], 24)
    y = (sessions == 2) == (groups < 18)
    rows = draw_design(y, groups // 2, groups, sessions).labellings
    assert len(rows) == 220 and (rows[:, ::4] == rows[:, 2::4]).all()


def test_folds_keep_families_whole():
    family = np.repeat(np.arange(10), 2)
    design = draw_design(family % 2, family, count=1)
    for fold in arguments.folds(None, False, None, None, design, 0):
        assert not set(family[fold.train]) & set(family[fold.test])


def test_multiverse_test_singletons_equal_no_unit():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 3)), np.tile([0, 1], 6)
    first, second = (
        prepsig.multiverse_test(x, y, unit=unit, permutations=19)
        for unit in (None, [*"lkjihgfedc", None, None])
    )
    np.testing.assert_array_equal(first.null, second.null)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"unit": [*"abcdefgh"], "groups": [*"ppqqrrss"]}, "p has the unit values 'a' and 'b'"),
        ({"unit": [*"aabbccdd"]}, r"4 unit\(s\) are too few for 5 folds"),
        ({"unit": [*"aabbccdd"], "cv": [([0, 2, 4], [1, 3])]}, "by unit"),
        ({"unit": [1, 2]}, r"unit has shape \(2,\)"),
    ],
)
def test_multiverse_test_invalid_unit(keywords, message):
    x = np.random.default_rng(0).normal(size=(1, 8, 3))
    with pytest.raises(prepsig.InputError, match=message):
        prepsig.multiverse_test(x, [0, 1] * 4, **keywords)


def test_effects_twins_equal_a_t_test_of_family_means():
    family = np.repeat(np.arange(12), 2)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 1))[family] + rng.normal(size=(24, 1))
    effects = compute_effects(values, draw_design(family % 2, family, count=1).truth())[0]
    means = values.reshape(12, 2).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    np.testing.assert_allclose(effects[3:, 0], expected)


def test_effects_one_discordant_pair_does_not_replace_the_others():
    family, y = np.repeat(np.arange(12), 2), np.r_[0, 1, np.repeat([0, 1], [10, 12])]
    values = np.random.default_rng(0).normal(size=(24, 1))
    effects = compute_effects(values, draw_design(y, family, count=1).truth())[0]
    assert effects[0, 0] == pytest.approx(values[y == 1].mean() - values[y == 0].mean())


@pytest.mark.parametrize("with_age", [False, True])
def test_permutations_stay_within_factor_levels(with_age):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(15), 6)
    y = rng.random(90) < 0.25 + site % 2 / 2
    covariates = {"site": site.astype(str)} | ({"age": rng.normal(size=90)} if with_age else {})
    rows = draw_design(y, covariates=covariates, count=99).labellings
    assert (rows.reshape(100, 15, 6).sum(axis=2) == y.reshape(15, 6).sum(axis=1)).all()
    assert len(np.unique(rows, axis=0)) == 100


def test_permutations_factor_with_too_few_labellings():
    rows = draw_design([0, 1] * 4, covariates={"sex": [*"ffffmmmm"]}).labellings
    assert len(np.unique(rows, axis=0)) > 36


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("aabbccdd", "family"), ("aa??bb??", "family"), ("abcdefgh", None), ("yyynnnnn", None)],
)
def test_find_family_column_values(cells, expected):
    pairs = [(str(index), cell.replace("?", "n/a")) for index, cell in enumerate(cells)]
    assert find_family_column({"family": pairs}) == expected


def test_find_family_column_survives_one_conflict():
    pairs = [(str(index), f"f{index // 2}") for index in range(12)]
    assert find_family_column({"family": [*pairs, ("0", "f9")]}) == "family"
    assert find_family_column({"family": [*pairs, *((name, "x") for name, _ in pairs)]}) is None


def test_encode_units_ignores_case():
    codes = encode_units(np.array([0, 0, 1, 2]), ["f1", "F1", "F1", "f2"], "abc")
    assert codes.tolist() == [0, 0, 0, 1]


def test_make_plan_detects_families(tmp_path):
    root = write_pet(tmp_path / "bids")
    study = tomllib.loads(PET_STUDY)
    unrelated = study_fingerprint(make_plan(root, study).cohort)
    families = [*"aabbcd", "n/a", "n/a"]
    write_tsv(path := root / "participants.tsv", read_tsv(path).assign(family_id=families))
    cohort = make_plan(root, study).cohort
    assert [sample.unit for sample in cohort.samples[::2]] == [*"aabbcd", None, None]
    assert study_fingerprint(cohort) != unrelated and "'family_id'" in " ".join(cohort.notes)
    assert tomllib.loads(start_study(root)[0].text)["design"]["unit"] == "family_id"
    study["design"]["unit"] = "participant"
    assert study_fingerprint(make_plan(root, study).cohort) == unrelated


def test_make_plan_time_series_relatives_share_signs(bold):
    labels = sorted(path.name for path in bold.glob("sub-*"))
    homes = ["a", "a"] + ["n/a"] * (len(labels) - 2)
    write_tsv(bold / "participants.tsv", {"participant_id": labels, "home": homes})
    study = tomllib.loads(BOLD_STUDY.replace("[steps]", 'unit = "home"\n[steps]'))
    study["inference"]["level"] = "population"
    signs = draw_group_signs(make_plan(bold, study).cohort)
    assert signs.shape == (2 ** (len(labels) - 1), len(labels))
    assert (signs[:, 0] == signs[:, 1]).all()


def test_table_command_unit(tmp_path):
    home = np.repeat(np.arange(12), 2)
    columns = {"tool": "x", "subject": np.arange(24), "home": home, "dx": home % 2}
    values = dict(zip(("v1", "v2"), np.random.default_rng(0).normal(size=(2, 24)), strict=True))
    pd.DataFrame(columns | values).to_csv(path := tmp_path / "features.csv", index=False)
    flags = ["--target", "dx", "--pipeline", "tool", "--unit", "home", "--nprocs", "1"]
    assert main(["test", str(path), str(tmp_path / "out"), *flags]) == 0
    about = summary(tmp_path / "out")
    assert (about["permutations"], about["permuted"]) == (923, "between units")
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "The 24 participants formed 12 independent units by home" in report


def test_lab_batches_unit_and_sessions_by_scan(tmp_path):
    groups, sessions = np.repeat(np.arange(24), 2), np.tile([1, 2], 24)
    settings = {"y": (sessions == 2) == (groups < 18), "groups": groups, "sessions": sessions}
    settings["unit"], scans = groups // 2, [f"scan{index}" for index in range(48)]
    x = np.random.default_rng(0).normal(size=(48, 3))
    by_scan = {name: dict(zip(scans, values, strict=True)) for name, values in settings.items()}
    _, (batch,) = lab_batches(label_features(x, "p", scans, tmp_path), by_scan, tmp_path)
    features, positional = fetch(batch.given)
    assert set(positional) <= set(SETTINGS)
    null = prepsig.multiverse_test(features, **positional).null
    assert len(null) == 219
    np.testing.assert_allclose(null, prepsig.multiverse_test([x], **settings).null)

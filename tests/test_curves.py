import numpy as np
import pandas as pd
import pytest

from prepsig.errors import InputError
from prepsig.pet.curves import Curves, RegionTable
from prepsig.pet.frames import Frames

FRAMES = Frames([0, 300], [300, 300])
DEFAULTS = {
    "regions": ["ctx-*"],
    "reference": ["*Cerebellum-Cortex"],
    "high_binding": ["*Thalamus*", "*Caudate", "*Putamen"],
}
LEVELS_AND_VOLUMES = {
    "ctx-rh-precuneus": (6, 3),
    "ctx-lh-precuneus": (2, 1),
    "ctx-lh-insula": (3, 1),
    "ctx-rh-insula": (5, 1),
    "ctx-lh-unknown": (99, 1),
    "Left-Cerebellum-Cortex": (1, 4),
    "Right-Cerebellum-Cortex": (6, 1),
    "Left-Thalamus-Proper": (10, 2),
    "Left-Caudate": (20, 1),
    "Left-Putamen": (30, 1),
    "Right-Putamen": (50, 1),
    "Brain-Stem": (7, 1),
}
TACS = {name: level * np.array([1.0, 2.0]) for name, (level, _) in LEVELS_AND_VOLUMES.items()}
VOLUMES = {name: volume for name, (_, volume) in LEVELS_AND_VOLUMES.items()}


def pick(tacs=TACS, volumes=VOLUMES, **patterns):
    return RegionTable(FRAMES, tacs, volumes).select(**DEFAULTS | patterns)


def levels(curves):
    return dict(zip(curves.regions, curves.values[:, 0], strict=True))


def without(table, name):
    return {key: value for key, value in table.items() if key != name}


def test_defaults_merge_by_volume():
    curves = pick()
    assert curves.regions == ("ctx-insula", "ctx-precuneus")
    assert curves.values.tolist() == [[4, 8], [5, 10]]
    assert curves.reference.tolist() == [2, 4]
    assert curves.require_high_binding().tolist() == [24, 48]


def test_without_volumes_sides_weigh_equally():
    assert levels(pick(volumes=None))["ctx-precuneus"] == 4


def test_case_and_underscores_do_not_matter():
    respelled = {name.lower().replace("-", "_"): tac for name, tac in TACS.items()}
    assert levels(pick(respelled)) == levels(pick())
    assert levels(pick(regions=["CTX_*"])) == levels(pick())


@pytest.mark.parametrize(
    ("left", "right", "merged"),
    [
        ("Left-Pallidum", "Right-Pallidum", "Pallidum"),
        ("Left Pallidum", "Right Pallidum", "Pallidum"),
        ("lh.cuneus", "rh.cuneus", "cuneus"),
        ("Frontal_Sup_L", "Frontal_Sup_R", "Frontal-Sup"),
        ("l_amygdala", "r_amygdala", "amygdala"),
        ("amygdala_left", "amygdala_right", "amygdala"),
        ("Left-L-Sg", "Right-L-Sg", "L-Sg"),
    ],
)
def test_spellings_of_sides(left, right, merged):
    tacs = TACS | {left: np.ones(2), right: np.full(2, 3)}
    assert levels(pick(tacs, None, regions=[merged])) == {merged: 2}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["Putamen", "Brain-Stem"], {"Brain-Stem": 7, "Putamen": 40}),
        (["Left-Putamen", "Right-Putamen"], {"Putamen": 40}),
        (["Left-Putamen", "Putamen", "*Putamen"], {"Putamen": 40}),
        (["Left-Putamen"], {"Left-Putamen": 30}),
        (["ctx-lh-*", "ctx-rh-insula"], {"ctx-insula": 4, "ctx-lh-precuneus": 2}),
    ],
)
def test_patterns_match_own_or_merged_names(patterns, expected):
    assert levels(pick(regions=patterns)) == expected


def test_a_whole_region_is_not_counted_again_with_its_sides():
    assert levels(pick(TACS | {"Putamen": np.ones(2)}, None, regions=["*Putamen"])) == {
        "Putamen": 1
    }


@pytest.mark.parametrize(
    ("tacs", "volumes"),
    [
        (TACS, VOLUMES | {"ctx-rh-precuneus": 0}),
        (TACS | {"ctx-rh-precuneus": np.full(2, np.nan)}, VOLUMES),
        (TACS | {"ctx-rh-precuneus": np.full(2, np.nan)}, None),
        (without(TACS, "ctx-rh-precuneus"), VOLUMES),
    ],
)
def test_a_vanished_side_leaves_the_other(tacs, volumes):
    assert levels(pick(tacs, volumes)) == {"ctx-insula": 4, "ctx-precuneus": 2}


def test_a_vanished_region_is_missing():
    curves = pick(volumes=VOLUMES | {"ctx-lh-insula": 0, "ctx-rh-insula": 0})
    np.testing.assert_array_equal(curves.values, [[np.nan, np.nan], [5, 10]])


@pytest.mark.parametrize("seed", range(3))
def test_column_order_changes_no_bit(seed):
    rng = np.random.default_rng(seed)
    tacs = {name: rng.random(2) for name in TACS}
    shuffled = {str(name): tacs[name] for name in rng.permutation(list(tacs))}
    one, other = pick(tacs, regions=["*"]), pick(shuffled, regions=["*"])
    assert one.regions == other.regions == tuple(sorted(one.regions))
    np.testing.assert_array_equal(one.values, other.values)
    np.testing.assert_array_equal(one.high_binding, other.high_binding)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"regions": ["ctx-*", "Putamem"]}, "regions: .*'Putamem' matches no.*Found: Left-Putamen"),
        ({"regions": ["x"], "reference": ["y"]}, "(?s)regions: .*'x'.*reference: .*'y'"),
        ({"regions": ["*unknown"]}, "matches no region"),
        ({"reference": []}, "No pattern"),
        ({"volumes": without(VOLUMES, "ctx-lh-insula")}, "'ctx-lh-insula' has no volume"),
        ({"volumes": VOLUMES | {"ctx-lh-insula": -1}}, "'ctx-lh-insula' has no volume"),
        ({"tacs": TACS | {"ctx-lh-insula": np.ones(3)}}, "3 values for 2 frames"),
        ({"tacs": TACS | {"Left-Cerebellum-Cortex": np.array([1, np.nan])}}, "not finite"),
        ({"tacs": TACS | {"Brain-Stem": np.zeros(2)}, "reference": ["Brain-Stem"]}, "zero"),
    ],
)
def test_wrong_selections_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        pick(**arguments)


def test_a_missing_high_binding_curve_fails_only_when_asked_for():
    curves = pick(without(TACS, "Left-Caudate"))
    assert levels(curves) == levels(pick())
    with pytest.raises(InputError, match=r"'\*Caudate' matches no region. Found: "):
        curves.require_high_binding()


def test_curves_check_their_shapes():
    with pytest.raises(InputError, match=r"'values' must have the shape \(1, 2\)"):
        Curves(FRAMES, ("a",), np.ones((2, 1)), np.ones(2))


@pytest.mark.parametrize(
    ("scan", "folder", "name"),
    [
        ("ds004869_sub-01_ses-baseline_nopvc", "ds004869", "sub-01_ses-baseline_desc-gtmseg"),
        ("ds001420_sub-01_ses-baseline_nopvc", "ds001420", "sub-01_ses-baseline_pvc-nopvc_desc-mc"),
    ],
)
def test_real_tables_give_the_curves_that_kinfitr_was_given(shared, scan, folder, name):
    (path,) = (shared / "pet" / folder).rglob(f"{name}_tacs.tsv")
    table = pd.read_csv(path, sep="\t")
    morph = path.with_name(f"{name}_morph.tsv")
    volumes = None
    if morph.exists():
        volumes = pd.read_csv(morph, sep="\t", index_col="name")["volume-mm3"].to_dict()
    frames = Frames(table.frame_start, table.frame_end - table.frame_start)
    curves = RegionTable(frames, dict(table.items()), volumes).select(**DEFAULTS)

    expected = pd.read_csv(shared / "pet/oracle/kinfitr/curves.tsv", sep="\t")
    expected = expected[expected.scan == scan]
    assert len(curves.regions) == 34
    precuneus = curves.values[curves.regions.index("ctx-precuneus")]
    np.testing.assert_allclose(precuneus, expected.precuneus, rtol=1e-6)
    np.testing.assert_allclose(curves.reference, expected.reference, rtol=1e-6)
    np.testing.assert_allclose(curves.high_binding, expected.highbinding, rtol=1e-6)

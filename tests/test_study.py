"""The study file, and the list of pipelines that it stands for."""

import pytest

from prepsig import InputError
from prepsig.study.pipelines import list_pipelines
from prepsig.study.schema import load_study


def pipelines(**keys):
    return list_pipelines(load_study({"modality": "bold", **keys}))


def test_lists_expand_and_cells_name_their_parameters():
    found = pipelines(
        steps={"smoothing": [0, {"method": "gaussian", "fwhm": [4, 6.5]}]},
        evaluation={"models": ["glm", {"method": "cva", "components": [2, 5], "lag": 0}]},
    )
    assert len(found) == 9
    assert found[0].labels == {
        "motion": "none",
        "space": "native",
        "smoothing": "0",
        "detrending": "0",
        "model": "glm",
    }
    assert list(found[-1].labels.values()) == [
        "none",
        "native",
        "6.5",
        "0",
        "cva components=5 lag=0",
    ]


def test_methods_text_follows_the_parameters():
    kinetic = [{"method": "suvr", "start": 600, "end": 900}, "suvr"]
    found = pipelines(modality="pet", steps={"tacs": "desc-a", "kinetic": kinetic})
    assert found[0].steps[1].methods.endswith("from 600 s up to 900 s.")
    assert found[1].steps[1].methods.endswith("in the 30 minutes up to the end of the time window.")


def test_ids_survive_other_options_and_other_spellings():
    (plain,) = pipelines(steps={"smoothing": 6})
    spelt = {
        "motion": "none",
        "space": "native",
        "smoothing": [3, {"method": "gaussian", "fwhm": 6.0}],
        "detrending": "none",
    }
    more = pipelines(steps=spelt, evaluation={"models": [{"method": "glm", "lag": 5}, "cva"]})
    assert more[2].id == plain.id and len({pipeline.id for pipeline in more}) == 4


def test_curves_are_named_by_their_entities_in_any_order():
    spellings = ("pvc-agtm_desc-gtmseg", "desc-gtmseg_pvc-agtm")
    first, second = (pipelines(modality="pet", steps={"tacs": [name]})[0] for name in spellings)
    assert first.id == second.id and first.labels["tacs"] == spellings[0]


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        ([{"motion": "none"}], 9),
        ([{"motion": "none", "smoothing": 6}], 15),
        ([{"smoothing": [0, 6.0]}, {"model": "cva"}], 2),
        ([{"model": "cva components=2"}], 12),
        ([{"model": {"method": "cva", "components": 5}, "motion": "rigid"}], 15),
    ],
)
def test_skip(skip, left):
    steps = {"motion": ["none", "rigid"], "smoothing": [0, 6, 8]}
    models = ["glm", {"method": "cva", "components": [2, 5]}]
    assert len(pipelines(steps=steps, evaluation={"models": models}, skip=skip)) == left


def test_a_preset_is_overridden_key_by_key():
    assert len(list_pipelines(load_study("zhang2008"))) == 2 * (2 * 2 * 5 * 2 * 7 * 3 + 6)
    assert len(pipelines(preset="zhang2008", steps={"smoothing": [6]})) == 2 * (
        2 * 2 * 2 * 7 * 3 + 2
    )
    study = load_study({"preset": "norgaard2019", "evaluation": {"folds": 4}})
    assert (study.modality, study.evaluation.folds, study.evaluation.repeats) == ("pet", 4, 10)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"modality": "fmri"}, "'pet', 'bold'"),
        ({"desing": {}}, "Did you mean 'design'"),
        ({"preset": "zhang"}, "Did you mean 'zhang2008'"),
        ({"preset": "norgaard2019"}, 'for modality = "pet"'),
        ({"design": {"target": "trial_type"}}, r"\[design\] 'classes' is missing"),
        ({"design": {"target": "x", "classes": ["a", ["a", "b"]]}}, "no value in common"),
        ({"design": {"target": "x", "classes": list(range(21))}}, "at most 20"),
        ({"design": {"target": "trial_type", "classes": [0, 1], "blocks": "x"}}, "no meaning"),
        ({"steps": {"smothing": [0]}}, "Did you mean 'smoothing'"),
        ({"steps": {"slicetiming": ["sinc"]}}, "Did you mean 'slice_timing'"),
        ({"steps": {"motion": ["rigd"]}}, "Did you mean 'rigid'"),
        ({"steps": {"motion": []}}, "empty"),
        ({"steps": {"smoothing": [-1]}}, "greater than or equal to 0"),
        ({"steps": {"smoothing": [float("inf")]}}, "finite"),
        ({"steps": {"smoothing": [6, 6.0]}}, "listed twice"),
        ({"steps": {"smoothing": [{"fwhm": 6}]}}, "needs a 'method'"),
        ({"steps": {"smoothing": [{"method": "gaussian", "fhwm": 6}]}}, "Did you mean 'fwhm'"),
        ({"steps": {"smoothing": ["nowhere:f"]}}, "cannot be imported"),
        ({"steps": {"smoothing": ["outside_options:polynomial"]}}, "not declared"),
        ({"steps": {"smoothing": list(range(200)), "detrending": list(range(200))}}, "limit"),
        ({"evaluation": {"features": "connectivity"}}, "other than trial_type"),
        ({"evaluation": {"folds": 3}}, "no meaning"),
        ({"inference": {"permutations": 10**7}}, "100000"),
        ({"skip": [{"motion": "rigid"}]}, "no option 'rigid'"),
        ({"skip": [{"motion": "none"}]}, "no pipeline"),
    ],
)
def test_a_wrong_study_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        pipelines(**keys)

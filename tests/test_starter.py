"""``prepsig init`` proposes a study that suits the events, the images and the tracer."""

import json
import shutil
import tomllib
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from studies import write_tsv

from prepsig.bids.dataset import Dataset
from prepsig.cli import tools
from prepsig.starter.conditions import find_condition_comparisons
from prepsig.starter.search import UnfinishedStudyError, start_study
from prepsig.starter.selections import list_selections
from prepsig.tables import Table

BLOCKS = {"onset": np.arange(8) * 24 + 8, "duration": 14}


def get_best_comparison(task="x", **columns):
    row_count = 4 * len(next(iter(columns.values())).split())
    cells = {name: text.split() * 4 for name, text in columns.items()}
    table = Table(Path("events.tsv"), cells, list(range(row_count)))
    return find_condition_comparisons({"01": [table]}, task)[0]


@pytest.mark.parametrize(
    ("trial_types", "expected"),
    [
        ("cue cue response response junk face house", ["face", "house"]),
        ("go go go stop_fail stop_success NoResp", ["go", "stop_success"]),
        ("instructions fixation stimulus word tool face", ["face", "tool", "word"]),
        ("cue_gain cue_neutral target feedback_hit", ["cue_neutral", "cue_gain"]),
        ("rest tapping button_press", ["rest", "tapping"]),
        ("cue stimulus rating", ["baseline", "stimulus"]),
        ("self other", ["other", "self"]),
        ("face_start house_start", ["face_start", "house_start"]),
        ("0back_a 0back_b 0back_c 2back_a 2back_b 2back_c", [
            ["0back_a", "0back_b", "0back_c"], ["2back_a", "2back_b", "2back_c"]
        ]),
    ],
)  # fmt: skip
def test_find_condition_comparisons_ignores_nuisance_events(trial_types, expected):
    assert get_best_comparison(trial_type=trial_types).format_classes() == expected


def test_find_condition_comparisons_prefers_factor_named_by_task():
    comparison = get_best_comparison("oldnew", trial_type="big_old big_new small_old small_new")
    assert comparison.classes == [["big_new", "small_new"], ["big_old", "small_old"]]


def test_find_condition_comparisons_with_conditions_in_another_column():
    comparison = get_best_comparison(
        trial_type="trial trial", hand="left right", block="1 2", condition="1.0 2"
    )
    assert (comparison.column, comparison.format_classes()) == ("condition", [1, 2])


@pytest.mark.parametrize(
    ("suffix", "versions", "expected"),
    [
        ("bold", ["echo-1", "echo-2", "echo-3"], "echo-2"),
        ("bold", ["part-imag", "part-mag", "part-phase"], "part-mag"),
        ("bold", ["rec-phase", "rec-magnitude"], "rec-magnitude"),
        ("pet", ["rec-nacdyn", "rec-a", "rec-dynamic"], "rec-dynamic"),
    ],
)
def test_list_selections_selects_one_version(tmp_path, suffix, versions, expected):
    directory = tmp_path / "sub-01" / ("func" if suffix == "bold" else "pet")
    directory.mkdir(parents=True)
    for version in versions:
        (directory / f"sub-01_{version}_{suffix}.nii").touch()
        sidecar = {"FrameDuration": [60] * (9 if "dyn" in version else 1)}
        (directory / f"sub-01_{version}_{suffix}.json").write_text(json.dumps(sidecar))
    dataset = Dataset(tmp_path)
    (selection,) = list_selections(dataset, dataset.scans(suffix))
    assert [scan.scan for scan in selection.scans] == [f"sub-01_{expected}"]
    assert "to pool" not in selection.draft.text


def write_bold_dataset(root, events):
    rng, labels = np.random.default_rng(0), [f"sub-0{number}" for number in range(1, 5)]
    for label in labels:
        (root / label / "func").mkdir(parents=True)
        image = nib.Nifti1Image(rng.integers(995, 1005, (4, 4, 4, 104), np.int16), np.eye(4))
        image.header.set_zooms((1, 1, 1, 2))
        image.to_filename(root / label / f"func/{label}_task-x_bold.nii")
    (root / "task-x_bold.json").write_text('{"RepetitionTime": 2}')
    write_tsv(root / "participants.tsv", {"participant_id": labels, "sex": list("FMFM")})
    if events:
        write_tsv(root / "task-x_events.tsv", events)
    return root


def test_start_study_keeps_reason_for_refused_conditions(tmp_path):
    draft, _ = start_study(write_bold_dataset(tmp_path, BLOCKS | {"trial_type": list("aaaabbbb")}))
    assert draft.keys["design"]["classes"] == ["baseline", ["a", "b"]]
    assert any("too few blocks of 'a'" in note for _, note in draft.notes)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (None, "has no events.tsv"),
        (BLOCKS, "has the columns onset, duration"),
        (BLOCKS | {"trial_type": list("ab" * 4), "duration": "14 s"}, "'14 s'"),
    ],
)
def test_init_prints_draft_instead_of_comparing_sex(tmp_path, capsys, events, expected):
    assert tools.main(["init", str(write_bold_dataset(tmp_path, events))]) == 2
    output = capsys.readouterr()
    assert expected in output.err
    assert expected in output.out.replace("\n# ", " ")
    assert tomllib.loads(output.out).get("design", {}).get("target") != "sex"


@pytest.fixture
def pet_root(clean_pet, tmp_path):
    return shutil.copytree(clean_pet, tmp_path / "raw")


def set_metadata(root, **metadata):
    (root / "pet.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("preset", [None, "norgaard2019"])
def test_start_study_with_fdg(pet_root, preset):
    set_metadata(pet_root, TracerName="[18F]Fluorodeoxyglucose")
    draft, plan = start_study(pet_root, preset=preset)
    assert ("mahalanobis" in draft.text) == (preset is None)
    assert draft.keys["steps"]["kinetic"] == ["suvr"]
    assert all(pipeline["kinetic"].is_built_in("suvr") for pipeline in plan.cohort.pipelines)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"TracerName": "11C-PBR28"}, "no reference region"),
        ({"TracerName": "[11C]UCB-J"}, "binds in the cerebellar cortex"),
        ({"TracerName": "x", "TracerRadionuclide": "O15"}, "perfusion"),
    ],
)
def test_start_study_without_valid_reference_region(pet_root, metadata, expected):
    set_metadata(pet_root, **metadata)
    with pytest.raises(UnfinishedStudyError, match=expected) as error:
        start_study(pet_root)
    assert error.value.draft.keys["steps"]["kinetic"] == ["suvr"]


def test_start_study_comments_on_retest_unknown_tracer_and_blood(pet_root):
    set_metadata(pet_root, TracerName="XY123")
    (pet_root / "participants.tsv").unlink()
    for path in sorted(pet_root.rglob("*ses-drug*"), reverse=True):
        path.rename(path.with_name(path.name.replace("ses-drug", "ses-retest")))
    (pet_root / "sub-01/ses-retest/pet/sub-01_ses-retest_recording-manual_blood.tsv").touch()
    comments = " ".join(note for _, note in start_study(pet_root)[0].notes)
    for expected in ("negative control", "XY123 is not known", "recording-manual_blood.tsv"):
        assert expected in comments


def test_start_study_with_animal_images(tmp_path):
    (tmp_path / "sub-01/pet").mkdir(parents=True)
    (tmp_path / "sub-01/pet/sub-01_pet.json").write_text("{}")
    write_tsv(tmp_path / "participants.tsv", {"participant_id": ["sub-01"], "species": "sus"})
    with pytest.raises(UnfinishedStudyError, match="species 'sus', but"):
        start_study(tmp_path)

"""Input that is handled is said to be, in the command's output, the report and summary.json."""

import html
import json
import shutil

import numpy as np
import pytest
from alterations import (
    CURVES,
    EVENTS,
    RUN,
    SIDECAR,
    add_pet_images,
    copy,
    edit,
    edit_image,
    edit_table,
    plan,
    rename,
    sidecar,
    write,
)
from studies import BOLD_STUDY, PET_STUDY, read_tsv, summary, table, write_tsv

from prepsig.bids.dataset import Dataset
from prepsig.bold.relabelling import draw
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.planner import make_plan

BOLD = BOLD_STUDY.partition("motion")[0]
ORDER = "confounded with order"


def notes(root, study, **more):
    return " ".join(plan(root, study, **more).cohort.notes)


def test_a_pet_study_with_gaps_says_so_everywhere(command, pet, tmp_path, capsys):
    people = read_tsv(pet / "participants.tsv").assign(age=[30, 41, 25, 52, 33, 47, 29, np.nan])
    write_tsv(pet / "participants.tsv", people)
    vanished = {f"ctx-{side}-insula": np.nan for side in ("lh", "rh")}
    edit_table(CURVES, lambda rows: rows.assign(**vanished))(pet)
    study = PET_STUDY.replace("[steps]", 'covariates = ["age"]\n[steps]')
    output = command(pet, tmp_path / "out", study)
    about, features = summary(output), table(output, "features")
    assert about["excluded"] == {"sub-08": "no value of age"} and ORDER in about["notes"][1]
    assert features.isna().sum().loc[lambda count: count > 0].to_dict() == {"ctx-insula": 3}
    assert (about["with_missing"], about["most_missing"]) == (3, pytest.approx(1 / (14 * 3)))
    for text in (capsys.readouterr().out, html.unescape((output / "report.html").read_text())):
        assert "no value of age" in text and about["notes"][0] in text
        assert "up to 2.4% of the values are missing" in text


def test_a_participant_without_a_value_of_the_target_is_left_out(pet):
    edit_table("participants.tsv", lambda rows: rows[1:].replace({"sub-02": "sub-99"}))(pet)
    edit("participants.tsv", lambda content: content.replace(b"03\tcontrol", b"03\tn/a"))(pet)
    study = PET_STUDY.replace('"session"', '"group"').replace(
        '"baseline", "drug"', '"control", "patient"'
    )
    found = plan(pet, study + 'folds = 2\n[data]\nsession = "drug"').cohort
    assert [*found.excluded] == ["sub-01", "sub-02", "sub-03", "sub-99"]
    assert found.excluded["sub-01"] == found.excluded["sub-02"] == "no row in participants.tsv"
    assert "(has n/a)" in found.excluded["sub-03"]
    assert len(found.participants) == 5 and not found.notes


def dated(root, turned, level):
    """The drug comes second, but for the participants in ``turned``."""
    for folder in root.glob("sub-*"):
        days = ["1925-01-09T10:00:00", "1925-01-10T09:00:00.5Z"][
            :: -1 if folder.name in turned else 1
        ]
        sessions = ["ses-baseline", "ses-drug"]
        if level == "sessions":
            columns = {"session_id": sessions, "acq_time": days}
            write_tsv(folder / f"{folder.name}_sessions.tsv", columns)
        for session, day in zip(sessions, days, strict=True) if level == "scans" else ():
            stem = f"{folder.name}_{session}"
            columns = {"filename": [f"pet/{stem}_pet.nii.gz"], "acq_time": [day]}
            write_tsv(folder / session / f"{stem}_scans.tsv", columns)


@pytest.mark.parametrize("level", ["sessions", "scans"])
def test_dates_show_whether_the_order_varied(pet, level):
    assert "No acq_time shows that the order of the scans varied" in notes(pet, PET_STUDY)
    dated(pet, (), level)
    assert "follows the order of the scans in everyone, by acq_time" in notes(pet, PET_STUDY)
    dated(pet, ("sub-03", "sub-04"), level)
    assert "by acq_time, so session order is a covariate" in notes(pet, PET_STUDY)
    whole, part = plan(pet, PET_STUDY), plan(pet, PET_STUDY, group=False, participant_labels=["01"])
    assert study_fingerprint(whole.cohort) == study_fingerprint(part.cohort)
    assert [sample.order.position for sample in whole.cohort.samples[2:6]] == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("design", "usual"),
    [('"given"\nclasses = ["a", "b"]', ["b", "a"]), ('"given"', [1, 2])],
    ids=["classes", "continuous"],
)
def test_without_dates_the_sessions_names_give_the_order(pet, design, usual):
    rename(pet, "ses-baseline", "ses-2")
    rename(pet, "ses-drug", "ses-10")
    study = PET_STUDY.replace('"session"\nclasses = ["baseline", "drug"]', design)
    for turned, confounded in ((0, True), (4, False)):
        for number, folder in enumerate(sorted(pet.glob("sub-*")), 1):
            values = [own * number if usual[0] == 1 else own for own in usual]
            columns = {
                "session_id": ["ses-2", "ses-10"],
                "given": values[:: -1 if number <= turned else 1],
            }
            write_tsv(folder / f"{folder.name}_sessions.tsv", columns)
        assert (ORDER in notes(pet, study, group=False)) == confounded


def test_the_names_of_two_tracers_in_one_session_are_no_order(pet):
    for path in sorted(pet.rglob("sub-*_ses-*")):
        name = path.name.replace("ses-", "trc-")
        (folder := path.parents[2] / "pet").mkdir(exist_ok=True)
        path.rename(folder / name)
    assert "No acq_time shows" in notes(pet, PET_STUDY.replace('"session"', '"trc"'))


def test_events_without_a_duration_are_impulses(bold):
    found = []
    for duration in (0, np.nan):
        for path in bold.glob("sub-01/func/*events.tsv"):
            onsets = np.arange(10, 180, 12)
            write_tsv(path, {"onset": onsets, "duration": duration, "trial_type": "task"})
        found.append(plan(bold, BOLD, participant_labels=["01"]))
        assert "impulses: sub-01_task-blocks_run-1 (15), sub-01" in found[-1].cohort.notes[0]
    zero, missing = (own.participants[0].segments for own in found)
    assert zero == missing and zero[0].trials
    assert found[0].cohort.input_methods[0].startswith("For every participant the design was event")
    assert [b[:2] for b in zero[0].blocks if b.label] == [(onset, onset) for onset in onsets]


def test_an_event_without_an_onset_and_field_maps_are_said_to_be_unused(
    command, bold, tmp_path, capsys
):
    edit(EVENTS, lambda content: content + b"n/a\t16\ttask\n")(bold)
    write("sub-02/fmap/sub-02_phasediff.nii.gz", "")(bold)
    command(bold, tmp_path / "out", BOLD, "--dry-run")
    said = capsys.readouterr().out
    assert "onset of n/a were not used: sub-01_task-blocks_run-1 (1)." in said
    assert "did not use the field maps" in said
    assert "field maps" not in notes(bold, BOLD, participant_labels=["01"])


def test_a_run_without_a_class_is_used_where_each_half_has_both(bold):
    for suffix in ("bold.nii.gz", "events.tsv"):
        copy(f"{RUN}_{suffix}", "run-1", "run-3")(bold)
    # Reversed in time, the copy shares no noise with run 1.
    edit_image(f"{RUN}_bold.nii.gz", lambda image: image.slicer[..., ::-1])(bold)
    for name in (EVENTS, EVENTS.replace("01", "02")):
        edit_table(name, lambda rows: rows.assign(trial_type="other"))(bold)
    found = plan(bold, BOLD)
    own = found.participants[0]
    assert len(own.scans) == 3 and [*found.cohort.excluded] == ["sub-02"]
    assert all(half[1] != half[2] for half in draw(own.segments, own.draw).halves)
    assert found.cohort.notes[0].endswith("on both sides: sub-01_task-blocks_run-1.")


def test_a_scan_in_bidsignore_is_left_out(bold, clean_bold):
    write(f"{RUN.replace('run-1', 'run-3')}_bold.nii.gz", "aborted")(bold)
    write(".bidsignore", "*run-3*\n*.json\n")(bold)
    found = plan(bold, BOLD).cohort
    assert found.excluded == {"sub-01_task-blocks_run-3": "it is listed in .bidsignore"}
    assert found.keys == plan(clean_bold, BOLD).cohort.keys


@pytest.mark.parametrize(
    "keys",
    [
        {"ImageDecayCorrected": "FALSE"},
        {"ImageDecayCorrected": 0},
        {"ImageDecayCorrected": None, "DecayCorrection": "NONE"},
    ],
)
def test_spellings_of_no_decay_correction(clean_pet, tmp_path, keys):
    root = shutil.copytree(clean_pet, tmp_path / "raw", ignore=shutil.ignore_patterns("*0[2-8]"))
    sidecar(SIDECAR, TracerRadionuclide="[18F]", **keys)(add_pet_images(root))
    study = PET_STUDY.replace('tacs = ["desc-seg"]', 'motion = "none"')
    cohort = plan(root, study, group=False).cohort
    assert "corrected for decay by prepsig: sub-01_ses-drug." in " ".join(cohort.notes)
    assert "corrected for radioactive decay" in cohort.input_methods[0]


@pytest.mark.parametrize("said", [{"DelayTime": 1.6}, {"SliceTiming": [0, 0.4] * 5}])
def test_a_sparse_volume_is_modelled_when_it_was_taken(tmp_path, clean_bold, said):
    """At 0.2 s of a TR of 2 s, as if its slices had been shifted to that time."""
    segments = []
    for name, keys in enumerate((said, {"SliceTimingCorrected": True, "StartTime": 0.2}, {})):
        root = shutil.copytree(clean_bold, tmp_path / str(name))
        (root / "task-blocks_bold.json").write_text(json.dumps({"RepetitionTime": 2} | keys))
        plan = make_plan(root, {"modality": "bold"}, participant_labels=["01"])
        segments.append(plan.participants[0].segments)
    assert segments[0] == segments[1] != segments[2]


def test_a_session_without_a_value_takes_the_participants(pet):
    (pet / "sub-01/sub-01_sessions.tsv").write_text("session_id\tgroup\nses-drug\tn/a\n")
    dataset = Dataset(pet)
    assert {dataset.value(scan, "group") for scan in dataset.scans("pet")[:2]} == {"control"}

"""All scans of a PET study are fitted over one time window."""

import json
import re
import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import PET_STUDY, read_tsv, summary, table, write_tsv

import prepsig
from prepsig.errors import InputError
from prepsig.pet.curves import Curves, RegionTable
from prepsig.pet.frames import Frames
from prepsig.pet.time_window import TimeWindow
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.kinetic_model import KineticModel
from prepsig.plan.planner import make_plan
from prepsig.plan.time_window import select_time_window
from prepsig.study.choosing import choose
from prepsig.study.extras import MapParameters
from prepsig.study.steps import KINETIC

MODELS = ["mrtm", "mrtm2", "srtm", "srtm2", "logan", "suvr", "test_time_window:fit_last_frame"]
SCAN_END, SHORT_END = 5400, 3600


@prepsig.option("kinetic", methods="The ratio in the last frame was taken.")
def fit_last_frame(curves):
    return {"ratio": curves.values[:, -1] / curves.reference[-1]}


def truncate_scans(root, pattern, end, resume=1e9):
    """Drop the frames from ``end`` to ``resume`` in the files that match ``pattern``."""
    for path in root.rglob(f"{pattern}*_tacs.tsv"):
        write_tsv(path, read_tsv(path).query(f"frame_end <= {end} or frame_start >= {resume}"))
    for path in root.rglob(f"{pattern}*_pet.json"):
        sidecar = json.loads(path.read_text())
        frames = zip(sidecar["FrameTimesStart"], sidecar["FrameDuration"], strict=True)
        starts, durations = zip(
            *((s, d) for s, d in frames if s + d <= end or s >= resume), strict=True
        )
        truncated = {"FrameTimesStart": starts, "FrameDuration": durations}
        path.write_text(json.dumps(sidecar | truncated))


def replace_kinetic(options):
    return re.sub("kinetic = .*", f"kinetic = {options}", PET_STUDY)


def plan_study(root, options='"srtm"', exclusion="", **arguments):
    study = tomllib.loads(f"{replace_kinetic(options)}[data]\n{exclusion}")
    return make_plan(root, study, **arguments)


def select_static_window(starts, option="suvr"):
    frames = {f"sub-{i}": [Frames([start], [1200])] for i, start in enumerate(starts)}
    return select_time_window(frames, frames, choose(KINETIC, option, MapParameters))


def fit_first_scan(plan):
    """Each pipeline's outcomes in the first participant's baseline scan."""
    participant, outcomes = plan.participants[0], []
    for pipeline in plan.cohort.pipelines:
        regions = RegionTable(*pipeline["tacs"].function(participant.scans[0]))
        curves = regions.select(**dict(participant.patterns))
        model = KineticModel.create(pipeline["kinetic"], participant.window, curves.frames)
        outcomes.append(next(iter(model.fit(curves).values())))
    return np.array(outcomes)


@pytest.mark.usefixtures("omit_figures")
def test_features_equal_those_of_equally_short_scans(command, clean_pet, pet, tmp_path):
    """One session is cut, or both are, or ``end`` is set: every model gives the same features."""
    study = replace_kinetic(MODELS)
    explicit = ", ".join(f'{{ method = "{name}", end = "60 min" }}' for name in MODELS)
    outputs = [command(clean_pet, tmp_path / "explicit", replace_kinetic(f"[{explicit}]"))]
    for session in ("drug", "baseline"):
        truncate_scans(pet, f"sub-*_ses-{session}", SHORT_END)
        outputs.append(command(pet, tmp_path / session, study))
    *actual, expected = (table(output, "features").filter(like="ctx") for output in outputs)
    assert expected.notna().all(axis=None)
    for features in actual:
        pd.testing.assert_frame_equal(features, expected)
    assert "0 to 3600 s after the injection" in summary(outputs[1])["input_methods"][0]
    sidecar = next(outputs[1].glob("sub-01/ses-baseline/pet/*model-srtm_kinpar.json"))
    assert json.loads(sidecar.read_text())["TimeWindow"] == [0, SHORT_END]


@pytest.mark.parametrize("has_sidecars", [True, False])
def test_window_is_independent_of_participant_label(pet, has_sidecars):
    truncate_scans(pet, "sub-03_ses-drug", SHORT_END)
    for path in () if has_sidecars else pet.rglob("*_pet.json"):
        path.unlink()
    declared = "[pet_metadata]\nall = { ImageDecayCorrected = true }"
    plan = plan_study(pet, exclusion=declared, participant_labels=["01"], group=False)
    assert plan.participants[0].window == TimeWindow(0, SHORT_END)
    assert plan.participants[0].key == plan_study(pet, exclusion=declared).participants[0].key


def test_stored_results_are_keyed_by_window(pet):
    before = plan_study(pet).participants[0].key
    truncate_scans(pet, "sub-03_ses-drug", SHORT_END)
    assert plan_study(pet).participants[0].key != before


def test_short_scan_is_named_with_working_exclusion(pet):
    truncate_scans(pet, "sub-03_ses-drug", SHORT_END)
    note = plan_study(pet).cohort.notes[0]
    assert "limited by sub-03_ses-drug (0 to 3600 s)" in note
    plan = plan_study(pet, exclusion=note.partition("[data]: ")[2])
    assert plan.participants[0].window.end == SCAN_END
    assert not any("window" in note for note in plan.cohort.notes)


def test_very_short_scan_is_refused_unless_end_is_set(pet):
    truncate_scans(pet, "sub-03_ses-drug", 1800)
    with pytest.raises(InputError, match=r'exclude = { "sub-03_ses-drug" = "too short" }'):
        plan_study(pet)
    other = plan_study(pet, participant_labels=["01"], group=False).participants[0]
    assert other.window.end == SCAN_END
    assert len(plan_study(pet, '{ method = "srtm", end = 1800 }').participants) == 8


def test_t_star_error_names_scan_that_limits_window(pet):
    truncate_scans(pet, "sub-03_ses-drug", 2400)
    with pytest.raises(InputError, match=r"(?s)too few frames.*limited by sub-03_ses-drug"):
        plan_study(pet, '"logan"')


def test_end_after_last_frame_is_refused(pet):
    truncate_scans(pet, "sub-03_ses-drug", SHORT_END)
    with pytest.raises(InputError, match=r"end = 5400 s is after .* sub-03_ses-drug.*exclude ="):
        plan_study(pet, '{ method = "mrtm2", end = 5400 }')


@pytest.mark.usefixtures("omit_figures")
def test_late_injection_start_drops_no_frame(command, pet, pet_result, tmp_path):
    """The window then ends 5 s before the other scans do, which must not cost their last frame."""
    path = next(pet.rglob("sub-08_ses-drug_pet.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"InjectionStart": 5}))
    output = command(pet, tmp_path / "out", PET_STUDY)
    actual, expected = (
        table(directory, "features").query("participant_id != 'sub-08'")
        for directory in (output, pet_result)
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    "option",
    [
        '{ method = "suvr", start = 50, end = 70 }',
        '{ method = "suvr", start = 60 }',
        '{ method = "suvr", start = 50, end = "70 min" }',
        '{ method = "srtm", end = 60 }',
        '{ method = "logan", t_star = [20, 30] }',
        '{ method = "mrtm2", t_star = "20" }',
    ],
)
def test_times_in_minutes_are_refused(clean_pet, option):
    with pytest.raises(InputError, match="seems to be in minutes"):
        plan_study(clean_pet, option)


@pytest.mark.parametrize(
    ("option", "label"),
    [
        ('{ method = "suvr", start = "50 min", end = "70 min" }', "suvr start=3000 end=4200"),
        ('{ method = "suvr", start = 0, end = "120 s" }', "suvr start=0 end=120"),
        ('{ method = "suvr", start = 60, end = 360 }', "suvr start=60 end=360"),
        ('{ method = "logan", t_star = 0 }', "logan t_star=0"),
    ],
)
def test_unambiguous_times_are_accepted(clean_pet, option, label):
    assert plan_study(clean_pet, option).cohort.pipelines[0].labels["kinetic"] == label


def test_static_scans_share_their_overlap():
    assert select_static_window([5400, 5400, 5460]) == (TimeWindow(5460, 6600), [])
    window, (note,) = select_static_window([5400, 5400, 5700])
    assert window == TimeWindow(5700, 6600) and '"sub-2" = "too short"' in note
    for start in (4200, 6500):
        with pytest.raises(InputError, match='"sub-2" = "too short"'):
            select_static_window([5400, 5400, start])
    with pytest.raises(InputError, match="share no time"):
        select_static_window([3000, 5400])


def test_real_tacs_cut_in_one_session_give_no_finding(command, shared, tmp_path):
    """Test and retest of ds004869 do not differ, whatever the retest's duration."""
    root = shutil.copytree(shared / "pet/ds004869", tmp_path / "raw", copy_function=shutil.copyfile)
    truncate_scans(root, "sub-*_ses-retest", SHORT_END)
    study = replace_kinetic('["logan", "suvr"]').replace('"desc-seg"', '"desc-gtmseg"')
    study = study.replace('"baseline", "drug"', '"test", "retest"')
    assert table(command(root, tmp_path / "out", study)).p_corrected.min() > 0.05


@pytest.mark.parametrize("options", [MODELS, '{ method = "srtm2", end = 3000 }'])
def test_gap_in_one_scan_is_left_out_of_all(pet, options):
    complete = fit_first_scan(plan_study(pet, options))
    truncate_scans(pet, "sub-03_ses-drug", 1800, resume=3000)
    plan = plan_study(pet, options)
    assert "1800 to 3000 s" in plan.cohort.notes[0] and '"sub-03_ses-drug"' in plan.cohort.notes[0]
    actual = fit_first_scan(plan)
    truncate_scans(pet, "sub-", 1800, resume=3000)
    plan = plan_study(pet, options)
    np.testing.assert_allclose(actual, fit_first_scan(plan), rtol=1e-12)
    assert np.isfinite(actual).all() and (actual[0] != complete[0]).all()
    assert not any("gap" in note for note in plan.cohort.notes)


def test_late_static_scan_is_refused_despite_explicit_end():
    with pytest.raises(InputError, match='"sub-2" = "too short"'):
        select_static_window([5400, 5400, 6540], {"method": "suvr", "end": 6600})


def test_user_option_is_cropped_to_start_of_static_window():
    frames = Frames([3000, 3600, 4200], [600] * 3)
    (choice,) = choose(KINETIC, MODELS[-1], MapParameters)
    model = KineticModel.create(choice, TimeWindow(3600, 4800), frames)
    assert model.crop(Curves(frames, ("a",), [[1, 2, 3]], [1, 1, 1])).values.tolist() == [[2, 3]]


def test_end_after_last_frame_is_refused_without_design(pet):
    truncate_scans(pet, "sub-03_ses-drug", SHORT_END)
    steps = {"tacs": "desc-seg", "kinetic": {"method": "srtm", "end": SCAN_END}}
    study = {"modality": "pet", "data": {"session": "drug"}, "steps": steps}
    with pytest.raises(InputError, match="after the last frame of sub-03_ses-drug"):
        make_plan(pet, study, group=False)


def test_suvr_end_is_in_fingerprint_and_matched_by_skip(clean_pet):
    option = '{{ method = "suvr", start = 3000, end = {} }}'.format
    cohorts = [plan_study(clean_pet, option(e)).cohort for e in (3600, 4200)]
    inference = cohorts[0].study.inference.model_copy(update={"correction": "max"})
    fingerprints = [
        study_fingerprint(replace(c, study=c.study.model_copy(update={"inference": inference})))
        for c in cohorts
    ]
    # Preregistrations quote these, so no version may change them.
    assert fingerprints == ["f5a2-673e-1ca3-6aca", "6ec8-0e4e-bb93-a4db"]
    for end in (3600, '"60 min"'):
        study = f"skip = [{{ kinetic = {{ end = {end} }} }}]{replace_kinetic(option([3600, 4200]))}"
        (pipeline,) = make_plan(clean_pet, tomllib.loads(study)).cohort.pipelines
        assert pipeline.labels["kinetic"] == "suvr start=3000 end=4200"

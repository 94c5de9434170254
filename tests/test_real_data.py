"""The whole job on public datasets."""

import nibabel as nib
import numpy as np
import pytest
from head_phantom import error_mm
from studies import summary, table

from prepsig.imaging.itk import read_affines

BOLD = """
modality = "bold"
[design]
target = "trial_type"
classes = {classes}
[steps]
motion = {motion}
smoothing = [0, 6]
detrending = [0, 1.5, 3]
[evaluation]
models = ["glm", "cva"]
"""

PET = """
modality = "pet"
[design]
target = "session"
classes = {classes}
[steps]
tacs = ["desc-gtmseg", "pvc-agtm_desc-gtmseg"]
kinetic = ["mrtm", {{ method = "mrtm2", k2_prime = 0.1 }}, "logan", "suvr"]
"""


@pytest.mark.parametrize("dataset", ["haxby-1slice", "haxby-25mm"])
def test_haxby_faces_against_houses(command, shared, tmp_path, dataset):
    study = BOLD.format(classes=["face", "house"], motion=["none", "rigid"])
    output = command(shared / "fmri" / dataset, tmp_path, study)
    best = table(output).sort_values("accuracy").iloc[-1]
    assert (summary(output)["permutations"], summary(output)["smallest_p"]) == (1000, 1 / 1001)
    if dataset == "haxby-1slice":
        assert best.accuracy > 0.8 and best.p_corrected <= 0.05 and not best.suspect
        scores = table(output)
        assert (scores.p_corrected[scores.accuracy > 0.75] <= 0.05).all()


@pytest.mark.slow
def test_the_raw_forrest_run_with_and_without_motion_correction(command, shared, tmp_path):
    seen = ["face", "scene", "body", "house", "object", "scramble"]
    study = BOLD.format(classes=["baseline", seen], motion=["none", "rigid"])
    found = table(command(shared / "fmri/forrest-localizer", tmp_path, study))
    best = found.groupby("motion").accuracy.max()
    assert best["none"] > 0.7 and best["rigid"] > 0.7
    distance = found.groupby("smoothing").distance.mean()
    assert distance["6"] < distance["0"]


def test_a_blocking_drug_survives_correction(command, shared, tmp_path):
    output = command(shared / "pet/ds004869", tmp_path, PET.format(classes=["baseline", "blocked"]))
    assert summary(output)["significant_corrected"] >= 5 and len(summary(output)["excluded"]) == 17
    assert table(output, "features").shape == (8 * 20, 5 + 34)


def test_a_retest_does_not(command, shared, tmp_path):
    output = command(shared / "pet/ds004869", tmp_path, PET.format(classes=["test", "retest"]))
    assert len(summary(output)["participants"]) == 17 and table(output).p_corrected.min() > 0.05


def test_curves_in_another_spelling_and_without_volumes(command, shared, tmp_path):
    study = 'preset = "norgaard2019"\n[evaluation]\nfolds = 2'
    about = summary(command(shared / "pet/ds001420", tmp_path, study))
    assert about["pipelines"] == 8 and "without weights" in about["notes"][0]


def test_forrests_activation_lands_in_visual_cortex(command, shared, tmp_path):
    seen = ["face", "scene", "body", "house", "object", "scramble"]
    study = BOLD.format(classes=["baseline", seen], motion='"rigid"\nspace = "mni"')
    study = study.replace("[0, 1.5, 3]", "3").replace("[0, 6]", "6")
    study += "[inference]\npermutations = 9"
    output = command(shared / "fmri/forrest-localizer", tmp_path, study)
    image = nib.load(next(output.glob("group/maps/space-MNI*consensus_stat-mean*")))
    x, y, z = nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata() > 8)).T
    # Occipital and fusiform cortex, on both sides.
    assert len(y) > 500 and np.mean((y < -40) & (z > -28) & (z < 35)) > 0.9
    assert 0.3 < np.mean(x < 0) < 0.7


@pytest.mark.slow
def test_verb_generation_low_contrast_epi_in_anat_and_mni(command, shared, tmp_path):
    study = BOLD.format(classes=["baseline", "Task"], motion='"rigid"\nspace = ["anat", "mni"]')
    study = study.replace("[0, 1.5, 3]", "3").replace("[0, 6]", "6").replace(', "cva"', "")
    study += "[inference]\npermutations = 9"
    output = command(shared / "images/ds114-verbs", tmp_path, study)
    assert sorted(table(output).space.str[:3]) == ["ana", "mni"]
    assert table(output).accuracy.min() > 0.7 and (output / "report.html").is_file()
    # The scanner's coordinates align the two images to about 3 mm.
    (transform,) = read_affines(next(output.glob("sub-09/func/*to-T1w*_xfm.txt")))
    assert error_mm(transform, np.eye(4)) < 4
    image = nib.load(next(output.glob("group/maps/sub-09_space-MNI*stat-z*")))
    x, y, z = nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata() > 5)).T
    # Verb generation activates mostly the left hemisphere, and the supplementary motor area.
    assert np.mean(x < 0) > 0.7
    assert np.count_nonzero((abs(x) < 12) & (abs(y - 8) < 18) & (z > 42)) > 30

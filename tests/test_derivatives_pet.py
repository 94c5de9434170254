"""Starting from PETPrep's images and curves, and from FreeSurfer's labels."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
from derived_phantom import write_petprep
from pet_studies import binding
from studies import read_tsv, write_tsv

from prepsig.bids.labels import choose_label_file, describe_label_file, find_label_files
from prepsig.bids.names import Name
from prepsig.errors import InputError
from prepsig.plan.planner import make_plan
from prepsig.simulate.pet import simulate_pet


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("petprep")
    simulate_pet(root / "raw", participants=1, shape=(48, 48, 40), t1w_voxel=2, motion=0, fwhm=4)
    write_petprep(root / "petprep", root / "raw")
    return root


@pytest.fixture
def root(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "copy")


def plan(root, *folders, **steps):
    study, given = {"modality": "pet", "steps": steps}, [root / name for name in folders]
    return make_plan(root / "raw", study, derivatives=given, group=False)


def inputs(planned):
    """Of the first participant, for each pipeline."""
    views = {view.source: view for view in planned.participants[0].views}
    return [
        views.get(own.steps[0].key, views.get("")).inputs(own) for own in planned.cohort.pipelines
    ]


def test_petpreps_images_take_its_own_t1w_and_labels(root):
    shutil.copytree(root / "petprep", root / "other")
    assert plan(root, "petprep").cohort.pipelines[0].labels["preprocessed"] == "petprep"
    planned = plan(
        root, "petprep", "other", preprocessed=["petprep", "other"], delineation="labels"
    )
    assert "PETPrep 0.0.10" in planned.cohort.notes[0]
    for name, view in zip(("petprep", "other"), planned.participants[0].views, strict=True):
        paths = view.t1w.path, view.label_files.files[0].path, view.scans[0].path
        assert all(path.is_relative_to(root / name) for path in paths)
    # Here the folder may have been given for its labels.
    assert "motion" in plan(root, "petprep", delineation="labels").cohort.pipelines[0].labels
    with pytest.raises(InputError, match="takes the place of coregistration"):
        plan(root, "petprep", preprocessed="petprep", coregistration="nmi-mean")


def test_images_that_are_corrected_already_are_not_corrected_again(root):
    for path in root.glob("petprep/*/*/pet/*"):
        path.rename(path.with_name(path.name.replace("_desc-", "_pvc-GTM_desc-")))
    assert "partial volume effects by GTM" in plan(root, "petprep").cohort.notes[0]
    with pytest.raises(InputError, match="would do it twice"):
        plan(root, "petprep", preprocessed="petprep", pvc={"method": "gtm", "fwhm": 4})


def test_sessions_with_a_t1w_each_are_not_taken_for_one_space(root):
    for session in ("baseline", "intervention"):
        (anat := root / f"petprep/sub-01/ses-{session}/anat").mkdir()
        t1w = root / "petprep/sub-01/anat/sub-01_desc-preproc_T1w.nii.gz"
        shutil.copy(t1w, anat / f"sub-01_ses-{session}_desc-preproc_T1w.nii.gz")
    with pytest.raises(InputError, match="a T1w for each session"):
        plan(root, "petprep")


def write_mgz(path, value=17):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.MGHImage(np.full((4, 4, 4), value, np.int32), np.eye(4)).to_filename(path)
    return path


@pytest.mark.parametrize("subject", ["sub-01", "01", "sub-01_ses-a", "01_ses-a"])
def test_freesurfers_subjects_and_images(tmp_path, subject):
    for name in (subject, "sub-010", "sub-01_ses-a.long.sub-01", "fsaverage"):
        for file in ("aparc+aseg", "aseg", "wmparc", "aparc.a2009s+aseg"):
            write_mgz(tmp_path / name / "mri" / f"{file}.mgz")
    found, t1w = find_label_files([tmp_path], "01"), Name.of(tmp_path / "sub-01_ses-a_T1w.nii")
    assert (
        choose_label_file(found, None, t1w, True).path == tmp_path / subject / "mri/aparc+aseg.mgz"
    )
    # As in FreeSurferColorLUT.txt.
    for desc, number, name in (
        ("wmparc", 4025, "wm-rh-precuneus"),
        ("a2009s", 11130, "ctx_lh_G_precuneus"),
        ("aseg", 42, "Right-Cerebral-Cortex"),
    ):
        file = describe_label_file(choose_label_file(found, desc, t1w, True), desc)
        assert dict(file.names)[number] == name


def test_folders_of_labels_are_options_with_keys_of_their_own(root):
    for name in ("fs6", "fs7"):
        write_mgz(root / name / "sub-01/mri/aparc+aseg.mgz")
    with pytest.raises(InputError, match="list of them to compare"):
        plan(root, "fs6", "fs7", delineation="labels")
    one, both = (
        ["atlas", {"method": "labels", "folder": own}] for own in (["fs6"], ["fs6", "fs7"])
    )
    (stamp := root / "fs7/sub-01/scripts/build-stamp.txt").parent.mkdir()
    stamp.write_text("freesurfer-linux-ubuntu22_x86_64-7.3.2-20220804-6354275")
    before = inputs(planned := plan(root, "fs6", "fs7", delineation=both))
    assert planned.cohort.pipelines[2]["delineation"].methods.endswith("by FreeSurfer 7.3.2.")
    assert inputs(plan(root, "fs6", delineation=one)) == before[:2] and len(set(before)) == 3
    write_mgz(root / "fs7/sub-01/mri/aparc+aseg.mgz", 53)
    after = inputs(plan(root, "fs6", "fs7", delineation=both))
    assert after[:2] == before[:2] and after[2] != before[2]


CURVES = """
modality = "pet"
[data]
subject = ["01", "02"]
[steps]
tacs = { method = "table", entities = "desc-seg", folder = %s }
kinetic = "suvr"
[evaluation]
models = ["ttest"]
"""


def test_a_second_folder_of_curves_adds_only_its_own_results(command, pet, tmp_path):
    other = shutil.copytree(pet / "derivatives/curves", pet / "derivatives/other")
    for path in other.glob("*/*/pet/*_tacs.tsv"):
        curves = read_tsv(path)
        write_tsv(path, curves.assign(**2 * curves.filter(like="ctx-")))
    for folders in ('"curves"', '["curves", "other"]'):
        command(pet, tmp_path / "out", CURVES % folders, "--nprocs", 1, level="participant")
    bundles = json.loads((tmp_path / "out/sub-01/sub-01_manifest.json").read_text())["bundles"]
    assert [len(own["results"]) for own in bundles] == [1, 1]
    first, second = (np.load(tmp_path / "out/sub-01" / own["file"])["features"] for own in bundles)
    np.testing.assert_allclose(second, 2 * first)
    assert len([*tmp_path.glob("out/sub-01/ses-drug/pet/*_kinpar.tsv")]) == 2
    default = make_plan(pet, participant_labels=["01"], group=False).cohort.pipelines
    assert len({own["tacs"] for own in default}) == 4


def test_petprep_keeps_volumes_with_the_t1w_and_the_reference_curve_apart(pet):
    folder = pet / "derivatives/curves"
    for path in sorted(folder.glob("*/*/pet/*")):
        label, name = path.name.partition("_")[0], path.name
        if "morph" in name:
            (folder / label / "anat").mkdir(exist_ok=True)
            path.replace(folder / label / "anat" / f"{label}_seg-gtm_morph.tsv")
        else:
            kind = "label-cerebellum" if "pvc" in name else "seg-gtm"
            path.rename(path.with_name(f"{Name.of(path).scan}_{kind}_desc-preproc_tacs.tsv"))
    planned = make_plan(pet, {"modality": "pet"}, participant_labels=["01"], group=False)
    (file,) = planned.participants[0].scans[0].files
    assert file.volumes == folder / "sub-01/anat/sub-01_seg-gtm_morph.tsv"


IMAGES = """
modality = "pet"
[steps]
preprocessed = "petprep"
delineation = [{ method = "labels", desc = "gtm" }, { method = "labels", folder = "freesurfer" }]
pvc = { method = "gtm", fwhm = 4 }
"""


@pytest.mark.slow
def test_binding_from_petpreps_images_and_conformed_labels(command, root):
    image = nib.load(root / "petprep/sub-01/anat/sub-01_seg-gtm_dseg.nii.gz")
    image = image.as_reoriented(
        nib.orientations.ornt_transform(
            nib.io_orientation(image.affine), nib.orientations.axcodes2ornt("LIA")
        )
    )
    (mri := root / "petprep/sourcedata/freesurfer/sub-01/mri").mkdir(parents=True)
    nib.MGHImage(np.asarray(image.dataobj, "i4"), image.affine).to_filename(mri / "aparc+aseg.mgz")
    for path in root.glob("raw/sub-*/**/*.nii*"):
        path.unlink()
    output = command(
        root / "raw", root / "out", IMAGES, "-d", root / "petprep", level="participant"
    )
    found = binding(root / "raw", output)
    errors = (found.found / found.true - 1).abs().groupby(found.delineation).median()
    assert len(errors) == 2 and errors.max() < 0.05


@pytest.mark.slow
def test_maps_of_two_folders_keep_their_names_and_spaces(command, root):
    for path in shutil.copytree(root / "petprep", root / "warped").glob("sub-*/**/*.*"):
        name = path.name.replace("_space-T1w", "")
        name = re.sub("_(desc|seg)-", r"_space-MNI152NLin6Asym_res-2_\1-", name, count=1)
        path.rename(path.with_name(name))
    steps = 'preprocessed = ["petprep", "warped"]\ndelineation = "labels"\n'
    study = f'modality = "pet"\n[steps]\n{steps}kinetic = {{ method = "suvr", voxels = true }}\n'
    folders = "-d", root / "petprep", root / "warped"
    output = command(root / "raw", root / "out", study, *folders, level="participant")
    first, second = (
        nib.load(next(output.glob(f"sub-01/ses-baseline/pet/*_space-{name}_*_mimap.nii.gz")))
        for name in ("T1w_source-petprep", "MNI152NLin6Asym_source-warped")
    )
    np.testing.assert_array_equal(first.dataobj, second.dataobj)
    assert len([*output.glob("sub-01/anat/*_source-*_desc-preproc_T1w.nii.gz")]) == 2


def test_time_window_includes_other_participants_preprocessed_images(root):
    """Their timing is in the sidecars of the derivative, and their work is not planned."""
    for dataset in ("raw", "petprep"):
        for path in [path for path in (root / dataset / "sub-01").rglob("*") if path.is_file()]:
            copy = root / str(path.relative_to(root)).replace("sub-01", "sub-02")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    for path in root.glob("petprep/sub-02/*/pet/*_pet.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"InjectionStart": 20}))
    windows = [
        make_plan(
            root / "raw",
            {"modality": "pet"},
            derivatives=[root / "petprep"],
            participant_labels=labels,
            group=False,
        )
        .participants[0]
        .window
        for labels in (["01"], ["02"], [])
    ]
    assert windows[0] == windows[1] == windows[2]

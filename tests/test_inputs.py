"""Datasets as people bring them: the clean result, or exit 2 and the cause."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from alterations import (
    CURVES,
    RUN,
    SIDECAR,
    as_a_spreadsheet_saves_it,
    copy,
    dangling,
    edit,
    remove,
    rename,
    replace,
    sidecar,
)
from studies import BOLD_STUDY, PET_STUDY, read_tsv, summary, table, write_tsv


@pytest.mark.usefixtures("omit_figures")
def test_untidy_pet_gives_the_clean_result(command, pet, pet_result, tmp_path):
    for path in pet.rglob("*.tsv"):
        as_a_spreadsheet_saves_it(path)
    curves = read_tsv(pet / CURVES).dropna(axis=1, how="all").dropna(how="all").assign(note="ok")
    write_tsv(pet / CURVES, curves.rename(columns=lambda name: name.replace("ctx-", "CTX_")))
    shutil.copy(pet / SIDECAR, pet / "pet.json")
    remove(SIDECAR)(pet)
    folder = shutil.move(pet / "derivatives/curves", tmp_path / "elsewhere")
    output = command(pet, tmp_path / "out", PET_STUDY, "-d", folder)
    for name in ("pipelines", "features"):
        found, clean = (table(own, name).select_dtypes("number") for own in (output, pet_result))
        np.testing.assert_allclose(found, clean, rtol=1e-6)


@pytest.mark.usefixtures("omit_figures")
def test_untidy_bold_gives_the_clean_result(command, bold, bold_result, tmp_path):
    for path in bold.glob("sub-*/func/*events.tsv"):
        as_a_spreadsheet_saves_it(path)
    (bold / f"{RUN}_events.tsv").rename(bold / "task-blocks_run-01_events.tsv")
    path = bold / f"{RUN}_bold.nii.gz"
    turned = nib.load(path).as_reoriented([[2, -1], [0, 1], [1, -1]])
    turned.header["pixdim"][4] = 2000
    nib.save(turned, path.with_suffix(""))
    path.unlink()
    # A header holds the turned affine in single precision, so the last digits differ.
    output = command(bold, tmp_path / "out", BOLD_STUDY)
    found, clean = (table(own).select_dtypes("number") for own in (output, bold_result))
    np.testing.assert_allclose(found, clean, rtol=1e-5)


def test_who_is_left_out_is_said(command, pet, tmp_path):
    for root in (pet, pet / "derivatives/curves"):
        shutil.rmtree(root / "sub-02/ses-drug")
    remove(CURVES)(pet)
    study = PET_STUDY + '[data]\nexclude = { "sub-01_ses-drug" = "scanner fault" }'
    about = summary(command(pet, tmp_path / "out", study))
    assert about["participants"] == [f"sub-0{n}" for n in range(3, 9)]
    assert about["excluded"]["sub-01_ses-drug"] == "scanner fault"
    assert "no scan with session drug" in about["excluded"]["sub-02"]


def test_filters_select_and_a_design_that_cannot_succeed_says_so(
    command, clean_bold, tmp_path, capsys
):
    (tmp_path / "filter.json").write_text('{"bold": {"run": 2, "acquisition": null}}')
    study = BOLD_STUDY.replace("99", "9") + '[data]\nsubject = "02"'
    output = command(
        clean_bold,
        tmp_path / "out",
        study,
        "--bids-filter-file",
        tmp_path / "filter.json",
        "-t",
        "blocks",
    )
    assert summary(output)["participants"] == ["sub-02"] and not list(output.rglob("*run-1*"))
    assert "No result could have been significant" in capsys.readouterr().out


@pytest.mark.parametrize("study", [None, "norgaard2019"])
def test_two_sessions_are_an_obvious_design(command, clean_pet, tmp_path, capsys, study):
    command(clean_pet, tmp_path / "out", study, "--dry-run")
    assert "baseline against drug: 8 participant(s), 8 pipeline(s)" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            edit(f"{RUN}_bold.nii.gz", lambda content: content[:50_000]),
            "run-1_bold.nii.gz is empty, truncated",
        ),
        (edit(f"{RUN}_bold.nii.gz", lambda content: b""), "run-1_bold.nii.gz is empty"),
        (dangling, "datalad get"),
        (copy(f"{RUN}_bold.nii.gz", "blocks", "rest"), "differ in task: blocks, rest"),
        (copy(f"{RUN}_bold.nii.gz", "run-1", "run-01"), "twice"),
        (sidecar("task-blocks_bold.json", RepetitionTime=2500), "NIfTI header has 2 s"),
        (remove("task-blocks_bold.json"), "no RepetitionTime"),
        (replace("task-blocks_bold.json", b"}", b",}"), "task-blocks_bold.json is not valid JSON"),
        (replace(f"{RUN}_events.tsv", b"task", b"Task"), "'Task' looks like the class 'task'"),
        (remove(f"{RUN}_events.tsv"), "has no events.tsv"),
        (
            replace(f"{RUN}_events.tsv", b"\t", b","),
            "run-1_events.tsv should start with column names between tabs",
        ),
        (replace(f"{RUN}_events.tsv", b"trial_type", b"kind"), "no column 'trial_type'"),
        (
            edit(f"{RUN}_events.tsv", lambda content: content + b"3.5 s\t1\tx\n"),
            "'3.5 s' in the column 'onset'",
        ),
    ],
)
def test_a_wrong_bold_dataset_is_refused(command, bold, tmp_path, capsys, change, message):
    change(bold)
    command(bold, tmp_path / "out", BOLD_STUDY, status=2)
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (remove(CURVES), 'exclude = { "sub-01_ses-drug"'),
        (
            edit(CURVES, lambda content: b"".join(content.splitlines(True)[:-1])),
            "15 frames, but the sidecar has 16",
        ),
        (replace(CURVES, b"\n30\t60", b"\n35\t60"), "differ from the sidecar"),
        (replace(CURVES, b"Cerebellum-Cortex", b"Pons"), "*Cerebellum-Cortex"),
        (sidecar(SIDECAR, ImageDecayCorrected=False), "decay"),
        (sidecar(SIDECAR, FrameTimesStart=[0, 10], FrameDuration=[10, 30]), "minutes"),
        (
            lambda root: [
                sidecar(SIDECAR.replace("01", n), TracerName=n)(root) for n in ("01", "02")
            ],
            "differ in TracerName",
        ),
    ],
)
def test_a_wrong_pet_dataset_is_refused(command, pet, tmp_path, capsys, change, message):
    change(pet)
    command(pet, tmp_path / "out", PET_STUDY, status=2)
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("study", "old", "new", "message"),
    [
        (BOLD_STUDY, '"task"', '"tsak"', "Did you mean 'task'"),
        (BOLD_STUDY, "components = 4", "components = 400", "too few for 400 components"),
        (BOLD_STUDY, "[0, 1.5]", "[128]", "not seconds"),
        (BOLD_STUDY, "[steps]", "[steps", "line 6"),
        (BOLD_STUDY, "[steps]", "[data]\nsite = 1\n[steps]", "'site' is not an entity"),
        (BOLD_STUDY, "[steps]", "[data]\nexclude = { sub-9 = 'x' }\n[steps]", "no scan is named"),
        (PET_STUDY, '"drug"', '"blocked"', "Choose from: baseline, drug"),
        (PET_STUDY, '"desc-seg"', '"desc-sge"', "Did you mean 'desc-seg'"),
        (PET_STUDY, 'tacs = ["desc-seg"]', "", "say which curves"),
        (PET_STUDY, "2400", "5300", "too few frames"),
        (PET_STUDY, "repeats = 2", "folds = 9", "too few for 9 folds"),
        (
            PET_STUDY,
            'target = "session"\nclasses = ["baseline", "drug"]',
            'target = "group"\nclasses = ["control", "patient"]',
            "differ in ses",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_a_study_that_does_not_fit_is_refused(
    command, clean_pet, clean_bold, tmp_path, capsys, study, old, new, message
):
    dataset = clean_pet if study is PET_STUDY else clean_bold
    command(dataset, tmp_path / "out", study.replace(old, new), status=2)
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_all_problems_are_listed_at_once(command, bold, tmp_path, capsys):
    remove(f"{RUN}_events.tsv")(bold)
    edit(f"{RUN}_bold.nii.gz".replace("01", "03"), lambda content: b"")(bold)
    command(bold, tmp_path / "out", BOLD_STUDY, status=2)
    assert len(capsys.readouterr().err.splitlines()) == 2


@pytest.mark.parametrize("output", [".", "sub-01", "derivatives", "derivatives/truth"])
def test_nothing_is_written_into_the_input(command, clean_bold, output):
    command(clean_bold, clean_bold / output, BOLD_STUDY, status=2)


def test_nor_into_a_derivative_that_has_no_description(command, clean_pet):
    command(clean_pet, clean_pet / "derivatives/curves", PET_STUDY, status=2)


def test_too_little_memory_is_refused(command, clean_bold, tmp_path, capsys):
    command(clean_bold, tmp_path, BOLD_STUDY, "--mem", 0.1, status=2)
    assert "GB of memory" in capsys.readouterr().err


def test_a_participant_without_a_class_is_left_out(command, bold, tmp_path, capsys):
    for path in bold.glob("sub-03/func/*events.tsv"):
        write_tsv(path, read_tsv(path).assign(trial_type="other"))
    command(bold, tmp_path / "out", BOLD_STUDY, "--dry-run")
    assert "'task' to have one in each half: sub-03" in capsys.readouterr().out


def test_runs_may_differ_in_grid_length_and_encoding(command, bold, bold_result, tmp_path):
    path = bold / "sub-01/func/sub-01_task-blocks_run-2_bold.nii.gz"
    image = nib.load(path).slicer[1:, :, :, :85]
    voxels = image.get_fdata()
    voxels[7, 8, 5], voxels[6, 8, 5, 40] = np.nan, np.nan
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(">f4")
    nib.save(nib.Nifti1Image(voxels, image.affine, header), path)
    for events in bold.glob("sub-*/func/*events.tsv"):
        write_tsv(events, read_tsv(events).assign(trial_type=1.0))
    for old, new in (("sub-01", "sub-1"), ("sub-02", "sub-10"), ("sub-03", "sub-a+b")):
        rename(bold, old, new)
    output = command(bold, tmp_path / "out", BOLD_STUDY.replace('"task"', "1"))
    found, clean = (
        table(own, "participants").groupby("participant_id").accuracy.mean()
        for own in (output, bold_result)
    )
    assert found.index.tolist() == ["sub-1", "sub-10", "sub-a+b"]
    np.testing.assert_allclose(found.iloc[1:], clean.iloc[1:])
    assert found.iloc[0] == pytest.approx(clean.iloc[0], abs=0.05)


def test_a_class_can_come_from_the_sessions_tables(command, pet, pet_result, tmp_path):
    for number, folder in enumerate(sorted(pet.glob("sub-*"))):
        sessions = ["ses-1", "ses-2"][:: 1 if number % 2 else -1]
        for root in (folder, pet / "derivatives/curves" / folder.name):
            rename(root, "ses-baseline", sessions[0])
            rename(root, "ses-drug", sessions[1])
        columns = {"session_id": sessions, "given": ["baseline", "drug"]}
        write_tsv(folder / f"{folder.name}_sessions.tsv", columns)
    # The sessions are a crossover, whose order would otherwise be a covariate.
    study = PET_STUDY.replace('"session"', '"given"\nsession_order = false')
    output = command(pet, tmp_path / "out", study)
    assert table(output).equals(table(pet_result))
    assert table(output, "null").equals(table(pet_result, "null"))


def test_curves_alone_are_a_dataset(command, pet, pet_result, tmp_path):
    for folder in pet.glob("sub-*"):
        shutil.rmtree(folder)
    study = PET_STUDY + "[pet_metadata]\nall = { ImageDecayCorrected = true }"
    assert table(command(pet, tmp_path / "out", study)).equals(table(pet_result))

"""The participant level without a design: derivatives and a quality control page."""

import shutil

import pytest
from derived_phantom import scans_of, write_fmriprep, write_raw
from studies import BOLD_STUDY, PET_STUDY, read_tsv, stamps, tables, write_tsv

from prepsig.errors import InputError
from prepsig.plan.planner import make_plan
from prepsig.simulate.pet import simulate_pet

ONE_WORKER = "--nprocs", 1
PET_DESIGN = '[design]\ntarget = "session"\nclasses = ["baseline", "drug"]\n'


@pytest.fixture
def single_run(clean_bold, tmp_path):
    others = shutil.ignore_patterns("sub-0[23]", "*run-2*", "derivatives")
    return shutil.copytree(clean_bold, tmp_path / "raw", ignore=others)


def remove_events(path):
    path.unlink()


def keep_one_block(path):
    write_tsv(path, read_tsv(path)[:1])


def add_trial_type(path):
    events = read_tsv(path)
    events.loc[0, "trial_type"] = "<b>other</b>"
    write_tsv(path, events)


@pytest.mark.parametrize(
    ("edit_events", "reason"),
    [
        (remove_events, "has no events.tsv"),
        (keep_one_block, "too few blocks"),
        (add_trial_type, "2 trial types (&lt;b&gt;other"),
    ],
)
def test_participant_level_single_run(command, single_run, tmp_path, capsys, edit_events, reason):
    edit_events(next(single_run.rglob("*_events.tsv")))
    output = tmp_path / "out"
    command(single_run, output, None, "--dry-run", level="participant")
    assert "No design: 1 participant(s)" in capsys.readouterr().out and not output.exists()

    command(single_run, output, None, *ONE_WORKER, level="participant")
    assert str(output / "sub-01.html") in capsys.readouterr().out
    page = (output / "sub-01.html").read_text()
    assert page.count("<img") == 2 and "temporal SNR" in page and reason in page
    assert list(output.glob("sub-01/func/*_desc-rigid_timeseries.tsv"))

    before = stamps(output)
    command(single_run, output, None, *ONE_WORKER, level="participant")
    assert "up to date" in capsys.readouterr().out and stamps(output) == before
    command(single_run, output, None, status=2)
    assert not (output / "group").exists()


def test_participant_level_obvious_design(command, single_run, tmp_path, capsys):
    output = command(single_run, tmp_path / "out", None, *ONE_WORKER, level="participant")
    assert "baseline against task" in capsys.readouterr().out
    assert (output / "sub-01.html").read_text().count("<img") == 2
    assert list(output.glob("sub-01/*maps_results.npz"))


def test_make_plan_damaged_image_without_design(single_run):
    next(single_run.rglob("*_events.tsv")).unlink()
    next(single_run.rglob("*_bold.nii.gz")).write_bytes(b"")
    with pytest.raises(InputError, match="is empty"):
        make_plan(single_run, group=False)


@pytest.mark.usefixtures("omit_figures")
def test_group_level_after_unlabeled_runs(command, clean_bold, bold, bold_result, tmp_path):
    for path in bold.glob("sub-*/func/*_events.tsv"):
        path.unlink()
    output, label = tmp_path / "out", ("--participant-label", "01")
    command(bold, output, None, *label, *ONE_WORKER, level="participant")
    assert [path.name for path in output.glob("*.html")] == ["sub-01.html"]
    command(clean_bold, output, BOLD_STUDY, *ONE_WORKER)
    assert tables(output) == tables(bold_result)


def test_participant_level_preprocessed_connectivity(command, tmp_path):
    scans = scans_of()[:1]
    write_raw(tmp_path / "raw", scans)
    write_fmriprep(tmp_path / "fmriprep", scans, step=12)
    study = 'modality = "bold"\n[evaluation]\nfeatures = "connectivity"\n'
    arguments = tmp_path / "raw", tmp_path / "out", study, "-d", tmp_path / "fmriprep", *ONE_WORKER
    output = command(*arguments, level="participant")
    assert "brain mask on the reference" in (output / "sub-01.html").read_text()
    command(*arguments, status=2)


@pytest.mark.usefixtures("omit_figures")
def test_group_level_reuses_pet_results(command, pet, tmp_path, capsys):
    for path in sorted(pet.rglob("*ses-drug*"), reverse=True):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    no_design = PET_STUDY.replace(PET_DESIGN, "").replace("repeats = 2", "repeats = 2\nfolds = 2")
    output = command(pet, tmp_path / "out", no_design, *ONE_WORKER, level="participant")
    assert len(list(output.glob("sub-*.html"))) == 8
    command(pet, output, no_design, status=2)
    assert "no obvious comparison" in capsys.readouterr().err

    shutil.rmtree(output / "work")
    before = stamps(output / "sub-01")
    study = f'{no_design}[design]\ntarget = "group"\nclasses = ["control", "patient"]\n'
    command(pet, output, study, *ONE_WORKER)
    assert stamps(output / "sub-01") == before
    assert tables(output) == tables(command(pet, tmp_path / "fresh", study, *ONE_WORKER))


@pytest.mark.slow
def test_participant_level_single_pet_image(command, tmp_path):
    simulate_pet(raw := tmp_path / "raw", participants=1, shape=(48, 48, 40), t1w_voxel=2)
    shutil.rmtree(raw / "derivatives")
    shutil.rmtree(sorted(raw.glob("sub-01/ses-*"))[1])
    output = command(raw, tmp_path / "out", None, *ONE_WORKER, level="participant")
    assert (output / "sub-01.html").read_text().count("<img") == 5
    assert list(output.glob("sub-01/*/pet/*_kinpar.tsv"))

"""Kills, dead workers, full disks, lost files and changed inputs."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from alterations import swap_contents
from studies import BOLD_STUDY, PET_STUDY, read_tsv, stamps, table, tables, write_tsv

import prepsig
from prepsig.cli.machine import machine_gb

ONE = "--participant-label", "01"
SMALL = 'modality = "bold"\n[steps]\nmotion = "rigid"\n[inference]\npermutations = 19\n'


@prepsig.option("slice_timing", methods="A program ran for ever.")
def endless(series, slices):
    child = subprocess.Popen(["sleep", "600"])
    Path(os.environ["PIDS"]).write_text(f"{os.getpid()} {child.pid}")
    return 10 ** (10**10)  # it holds the GIL


@prepsig.option("slice_timing", methods="One run killed its worker.")
def fatal(series, slices, *, mean: float):
    if abs(series.data.mean(dtype=float) - mean) < 1e-6:
        os.kill(os.getpid(), signal.SIGKILL)
    return series


@prepsig.option("slice_timing", methods="It raised an exception.")
def raising(series, slices, *, interrupt: bool):
    raise KeyboardInterrupt if interrupt else ArithmeticError("no way")


def start(dataset, output, study, *more, **how):
    (path := output.with_name("study.toml")).write_text(study)
    command = [sys.executable, "-m", "prepsig.cli", dataset, output, "group", "--study", path]
    return subprocess.Popen(
        [*command, *more], cwd=Path(__file__).parent, stderr=subprocess.PIPE, text=True, **how
    )


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def until(condition, seconds):
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)
    return condition()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("stop", ["SIGKILL", pytest.param("SIGTERM", marks=pytest.mark.slow)])
def test_no_worker_or_program_outlives_the_command(clean_bold, tmp_path, stop):
    study = SMALL.replace('motion = "rigid"', f'slice_timing = "{__name__}:endless"')
    environment = os.environ | {"PIDS": str(pids := tmp_path / "pids")}
    process = start(clean_bold, tmp_path / "out", study, *ONE, "--nprocs=1", env=environment)
    assert until(lambda: pids.exists() and pids.read_text(), 300)
    assert all(map(is_running, pids.read_text().split()))
    process.send_signal(getattr(signal, stop))
    assert until(lambda: not any(map(is_running, pids.read_text().split())), 30)
    assert ("will resume" in process.communicate(timeout=60)[1]) == (stop == "SIGTERM")


def test_a_dead_worker_fails_only_its_own_scan(command, clean_bold, tmp_path, capsys, monkeypatch):
    from prepsig.plan.planner import make_plan

    monkeypatch.chdir(Path(__file__).parent)
    run = make_plan(clean_bold, {"modality": "bold"}).participants[0].scans[1]
    option = f'{{ method = "{__name__}:fatal", mean = {run.load().data.mean(dtype=float)} }}'
    study = SMALL.replace('motion = "rigid"', f"slice_timing = {option}")
    command(clean_bold, tmp_path, study, *ONE, "02", "--nprocs", 2, status=1)
    (line,) = (own for own in capsys.readouterr().err.splitlines() if "died" in own)
    assert line.startswith(f"prepsig-bids: {run.name} (slice_timing fatal") and "run-1" not in line
    assert [path.parent.name for path in tmp_path.glob("*/*manifest.json")] == ["sub-02"]


@pytest.mark.parametrize(("interrupt", "message"), [("true", "will resume"), ("false", "no way")])
def test_under_linear(command, clean_bold, tmp_path, capsys, interrupt, message):
    option = f'{{ method = "{__name__}:raising", interrupt = {interrupt} }}'
    study = SMALL.replace('motion = "rigid"', f"slice_timing = {option}")
    command(clean_bold, tmp_path, study, *ONE, "02", "--plugin", "Linear", status=1)
    assert message in capsys.readouterr().err
    assert len([*tmp_path.rglob("_slice_timing0")]) == (1 if interrupt == "true" else 2)


def test_lost_intermediates_are_made_again_and_no_others(command, clean_bold, tmp_path):
    output, work = tmp_path / "out", tmp_path / "[work] é"
    command(clean_bold, output, SMALL, *ONE, "-w", work, level="participant")
    expected = {path.name: path.read_bytes() for path in output.glob("sub-01/func/*")}
    shutil.rmtree(output)
    next(work.rglob("prepare/*mask*.npy")).unlink()
    next(work.rglob("_space0/space.pickle")).write_bytes(b"")
    shutil.rmtree(next(work.rglob("_space1")))
    before = stamps(next(work.rglob("_motion0")))
    command(clean_bold, output, SMALL, *ONE, "-w", work, level="participant")
    assert {path.name: path.read_bytes() for path in output.glob("sub-01/func/*")} == expected
    assert stamps(next(work.rglob("_motion0"))) == before


@pytest.mark.slow
def test_a_file_that_cannot_be_written_is_named_and_leaves_the_last_result(
    clean_bold, bold_result, tmp_path
):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    output = shutil.copytree(bold_result, tmp_path / "out", ignore=shutil.ignore_patterns("work"))
    process = start(clean_bold, output, SMALL, preexec_fn=limit)
    error = process.communicate(timeout=300)[1]
    assert process.returncode == 1 and "Traceback" not in error
    assert "sub-01_task-" in error and "reading the images" in error
    assert tables(output) == tables(bold_result)


def test_an_edit_that_is_undone_brings_the_derivatives_back(command, pet, tmp_path):
    def fits():
        command(pet, tmp_path / "out", PET_STUDY, *ONE, level="participant")
        return [path.read_bytes() for path in sorted(tmp_path.glob("out/sub-01/*/pet/*.tsv"))]

    path = next(pet.rglob("sub-01_ses-drug_desc-seg_tacs.tsv"))
    first, text = fits(), path.read_bytes()
    write_tsv(path, read_tsv(path).assign(**{"ctx-lh-insula": lambda own: own["Left-Putamen"]}))
    (left := tmp_path / "out/sub-01/.partial-0.npz").touch()
    assert fits() != first and not left.exists()
    path.write_bytes(text)
    assert fits() == first


@pytest.mark.slow
@pytest.mark.usefixtures("omit_figures")
def test_another_dataset_in_the_same_work_folder(command, bold, bold_result, tmp_path):
    """With the same names, sizes and times: two participants have changed places."""
    work = "-w", tmp_path / "work"
    assert tables(command(bold, tmp_path / "a", BOLD_STUDY, *work)) == tables(bold_result)
    for one in bold.glob("sub-01/func/*_bold.nii.gz"):
        other, stat = Path(str(one).replace("sub-01", "sub-02")), one.stat()
        swap_contents(one, other)
        os.utime(one, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    reused, fresh = command(bold, tmp_path / "b", BOLD_STUDY, *work), tmp_path / "c"
    assert tables(reused) == tables(command(bold, fresh, BOLD_STUDY)) != tables(bold_result)


@pytest.mark.slow
def test_other_code_reuses_nothing(clean_pet, tmp_path):
    copy = shutil.copytree(Path(prepsig.__file__).parent, tmp_path / "code/prepsig")
    environment, output = os.environ | {"PYTHONPATH": str(copy.parent)}, tmp_path / "out"

    def features():
        assert start(clean_pet, output, PET_STUDY, env=environment).wait() == 0
        return table(output, "features")["ctx-insula"]

    before, source = features(), copy / "stages/store.py"
    source.write_text(source.read_text().replace("values.get(name,", "1 + values.get(name,"))
    assert features().to_numpy() == pytest.approx(before + 1)


def test_a_study_past_the_memory_is_refused(command, clean_bold, tmp_path, capsys):
    command(clean_bold, tmp_path / "out", SMALL, "--mem", 0.3, status=2)
    assert "needs about" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_slurm_job_plans_for_its_own_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "256")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert machine_gb() == 0.5

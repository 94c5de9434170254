"""What a new user meets: init, the dry run, progress, failures and the output folder."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import warnings
from fnmatch import fnmatch
from importlib.resources import files
from types import SimpleNamespace

import pytest
from studies import BOLD_STUDY, PET_STUDY, read_tsv, summary, write_pet, write_tsv

from prepsig import InputError, option
from prepsig.cli import console, tools
from prepsig.interfaces.base import CPU_FILE
from prepsig.pet.kinetics import srtm
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.planner import make_plan
from prepsig.plan.types import Cohort
from prepsig.study.evaluation import spelt_out
from prepsig.study.pipelines import list_pipelines, step_options
from prepsig.study.schema import load_study
from prepsig.study.weights import weights_of
from prepsig.workflows.tally import Tally


@pytest.fixture
def init(capsys):
    """The text that init prints, the study that it holds, and that study's cohort."""

    def run(dataset, *more):
        capsys.readouterr()
        assert tools.main(["init", str(dataset), *more]) == 0
        study = tomllib.loads(text := capsys.readouterr().out)
        return text, study, make_plan(dataset, study).cohort

    return run


def rename(root, old, new):
    for path in sorted(root.rglob(f"*{old}*"), reverse=True):
        path.rename(path.with_name(path.name.replace(old, new)))


def test_init_compares_sessions_and_offers_groups(init, clean_pet):
    text, study, cohort = init(clean_pet)
    assert study["design"] == {"target": "session", "classes": ["baseline", "drug"]}
    assert study["steps"]["tacs"] == ["desc-seg", "pvc-gtm_desc-seg"]
    assert study["evaluation"]["models"] == ["lda", "mahalanobis"]
    assert '#   target = "group", classes = ["control", "patient"]; under [data], session' in text
    assert len(cohort.participants) == 8


def test_init_copes_with_few_participants_and_a_broken_one(init, tmp_path):
    root = write_pet(tmp_path / "raw", participants=4)
    next(root.glob("sub-03/*/pet/*.json")).write_text("{")
    text, study, cohort = init(root)
    assert [*study["data"]["exclude"]] == ["sub-03"]
    assert study["evaluation"]["folds"] == len(cohort.participants) == 3
    assert "no result can be significant" in text


def test_init_keeps_a_datasets_text_as_data(init, pet):
    for folder in list(pet.rglob("ses-drug")):
        shutil.rmtree(folder)
    rename(pet, "desc-seg", "desc-os:getcwd")
    odd = ['a" ]\\ é', "b\x7f\u2028\x1b = 1"]
    columns = {"participant_id": [f"sub-0{n}" for n in range(1, 9)], "group": odd * 4}
    write_tsv(pet / "participants.tsv", columns | {"x\n[skip]": range(8)})
    text, study, cohort = init(pet)
    assert study["design"] == {"target": "group", "classes": odd}
    assert set(study) == {"modality", "design", "steps", "pet", "evaluation"}
    assert "x\\u000A[skip]" in text
    assert all(map(str.isprintable, text.split("\n")))
    assert not any(pipeline["tacs"].code for pipeline in cohort.pipelines)


def test_init_selects_a_task_and_adapts_a_preset(init, bold, clean_pet):
    for path in list(bold.glob("sub-*/func/*run-*1_bold.nii.gz")):
        shutil.copy(path, path.with_name(f"{path.name[:6]}_task-arest_bold.nii.gz"))
    for path in bold.rglob("*_bold.json"):
        path.write_text(json.dumps({"RepetitionTime": 2}))
    shutil.rmtree(bold / "sub-02/anat")
    shutil.copytree(clean_pet / "sub-01", bold / "sub-01", dirs_exist_ok=True)
    text, study, cohort = init(bold, "--preset", "zhang2008")
    assert study["data"]["task"] != "arest"
    assert '"arest"' in text
    assert "--modality pet" in text
    assert study["steps"] == {"space": "native", "slice_timing": "none"}
    assert len(cohort.participants) == 3


def test_init_says_why_nothing_can_run(tmp_path, capsys):
    pet = write_pet(tmp_path / "raw", participants=2)
    for path in pet.rglob("*_tacs.tsv"):
        table = read_tsv(path)
        write_tsv(path, table.drop(columns="Left-Cerebellum-Cortex"))
    assert tools.main(["init", str(pet)]) == 2
    said = capsys.readouterr()
    assert "Cerebellum-Cortex" in said.out.partition("modality")[0]
    assert tomllib.loads(said.out)["design"]["target"] == "session"
    assert "Cerebellum-Cortex" in said.err


def printed(capsys, start):
    (line,) = (own for own in capsys.readouterr().out.splitlines() if own.strip().startswith(start))
    return line.strip().removeprefix(start)


@pytest.mark.parametrize("kind", ["pet", "bold"])
def test_the_dry_run_foretells_the_summary(command, request, tmp_path, capsys, kind):
    study = PET_STUDY if kind == "pet" else BOLD_STUDY
    dataset, result = (request.getfixturevalue(own) for own in (f"clean_{kind}", f"{kind}_result"))
    capsys.readouterr()
    command(dataset, tmp_path / "out", study, "--dry-run")
    said, found = capsys.readouterr().out, summary(result)
    assert f"p: {found['smallest_p']:.3g}, from {found['permutations']} permutation" in said
    assert f"Fingerprint: {found['fingerprint']}\n" in said
    assert f"Participants: {', '.join(found['participants'])}\n" in said
    assert "Rough estimates" in said
    assert "Warning" not in said
    assert not (tmp_path / "out").exists()


def test_the_dry_run_warns_and_counts_only_work_to_do(command, clean_pet, pet_result, capsys):
    command(clean_pet, pet_result, PET_STUDY + "[inference]\npermutations = 9\n", "--dry-run")
    assert "needs more permutations" in printed(capsys, "Warning")
    disk = []
    for output in (pet_result, pet_result.with_name("new")):
        command(clean_pet, output, PET_STUDY, "--dry-run", "--random-seed", 1)
        disk.append(float(printed(capsys, "disk:").split()[0]))
    assert disk[0] < disk[1] / 2


def fingerprint(text):
    study = spelt_out(load_study(tomllib.loads(text)))
    pipelines = list_pipelines(study, options := step_options(study))
    weights = weights_of(study, options, pipelines)
    return study_fingerprint(Cohort(study, pipelines, {}, {}, (), weights=weights))


def test_the_fingerprint_ignores_spelling():
    short = """modality = "pet"
        design = { target = "session", classes = ["a", ["b", "c"]] }
        data = { trc = ["x", "y"], run = 1, exclude = { "sub-01_run-01" = "why" } }
        steps = { pvc = ["none", { method = "gtm", fwhm = [2, 4] }], kinetic = ["srtm", "logan"] }
        weights.kinetic = { srtm = 2 }"""
    long = """modality = "pet"  # a comment
        skip = [{ motion = "none" }]
        weights.kinetic = { logan = 0.5 }
        inference = { seed = 0, permutations = 1000, score = "accuracy" }
        evaluation = { models = ["lda"], scheme = "cv", folds = 5 }
        pet.high_binding = ["*putamen", "*Thalamus*", "*Caudate"]
        data = { run = "01", tracer = ["y", "trc-x"], exclude = { "sub-01_run-1" = "because" } }
        design = { classes = ["ses-a", ["c", "b"]], target = "ses" }
        [steps]
        kinetic = [{ t_star = 1800.0, method = "logan" }, { method = "srtm", weights = "uniform" }]
        pvc = [{ method = "gtm", fwhm = 4.0 }, { method = "gtm", fwhm = 2 }, "none"]
        motion = ["rigid", "none"]"""
    # Preregistrations quote it, so a new version must not change this.
    assert fingerprint(short) == fingerprint(long) == "8f56-fd42-3d15-a606"
    assert fingerprint(short + '\ninference.correction = "max"') == "277c-8fc3-2db3-9b9c"
    design = '\n[design]\ntarget = "session"\nclasses = ["a", "b"]'
    spelt = files("prepsig.data.presets").joinpath("norgaard2019.toml").read_text("utf-8")
    assert fingerprint('preset = "norgaard2019"' + design) == fingerprint(spelt + design)
    no_step = BOLD_STUDY.replace("[steps]", '[steps]\nslice_timing = "none"')
    assert fingerprint(no_step) == fingerprint(BOLD_STUDY)


def test_the_fingerprint_follows_the_analysis(clean_pet):
    changes = [
        ("[design]", "[data]\nrun = 1\n[design]"),
        ("[design]", '[data]\nexclude = { sub-01 = "why" }\n[design]'),
        ("[design]", 'skip = [{ kinetic = "srtm" }]\n[design]'),
        ("[design]", "[weights.kinetic]\nsrtm = 2\n[design]"),
        ("[design]", '[pet]\nregions = "*cuneus"\n[design]'),
        ("[design]", "[inference]\nseed = 1\n[design]"),
        ("[design]", "[inference]\npermutations = 999\n[design]"),
        ("[design]", '[inference]\nscore = "auc"\n[design]'),
        ("[design]", '[inference]\ncorrection = "minp"\n[design]'),
        ("[design]", '[design]\ncovariates = "age"'),
        ("drug", "placebo"),
        ("desc-seg", "desc-other"),
        ("2400", "2401"),
        ("repeats = 2", "repeats = 3"),
        ("repeats = 2", 'repeats = 2\nmodels = "svm"'),
    ]
    found = {fingerprint(PET_STUDY.replace(*change)) for change in changes}
    labels = ["01", "02", "03", "04", "05"]
    some = make_plan(clean_pet, tomllib.loads(PET_STUDY), participant_labels=labels)
    assert len(found | {fingerprint(PET_STUDY), study_fingerprint(some.cohort)}) == len(changes) + 2


@pytest.mark.parametrize("module", ["bids", "tools"])
def test_help_imports_no_numpy(module):
    code = f"from prepsig.cli.{module} import main; main(['--help'])"
    done = subprocess.run([sys.executable, "-Ximporttime", "-c", code], capture_output=True)
    assert b"usage:" in done.stdout
    assert b"argparse" in done.stderr
    assert b"numpy" not in done.stderr


def test_a_log_shows_the_stage_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(console, "monotonic", iter([0, 1, 60, 61, 200, 240]).__next__)
    with console.progress() as show:
        for share in (0.01, 0.25, 0.26, 0.27, 1):
            show("warp", share)
    lines = [" ".join(line.split()) for line in capsys.readouterr().err.splitlines()]
    assert lines == ["25% warp about 3 min left", "27% warp about 9 min left", "100% warp"]


def test_progress_weighs_stages_and_discounts_the_cache(tmp_path):
    def node(name, **more):
        return SimpleNamespace(name=name, output_dir=lambda: tmp_path / name, **more)

    (tmp_path / "head").mkdir()
    (stamp := tmp_path / "head" / CPU_FILE).touch()
    os.utime(stamp, (0, 0))
    tally = Tally(seconds := {"head": 50, "warp": 6, "evaluate": 4})
    head, warp, evaluate = map(node, seconds)
    tally.expect([head, warp, evaluate])
    shares = []
    for own in (head, warp, node("_evaluate0", part_of=(id(evaluate), 2)), evaluate):
        tally.finish(own)
        shares.append(tally.share)
    assert shares == [0, 0.6, 0.8, 1]


def test_a_failed_run_leaves_a_page_and_its_warnings_in_the_log(command, pet, tmp_path, capfd):
    output = tmp_path / "out"
    study = PET_STUDY.replace('"srtm"', '"test_first_hour:fussy"')
    more = "--nprocs", 1, "--participant-label", "01"
    command(pet, output, study.replace("drug", "drugs"), *more, level="participant", status=2)
    assert not output.exists()
    command(pet, output, study, *more, level="participant", status=2)
    said = capfd.readouterr()
    assert said.err.endswith(f"{output / 'report.html'}\n")
    assert "no fit today" in (output / "failure.html").read_text("utf-8")
    assert "a grumble" in (output / "work/prepsig.log").read_text("utf-8")
    assert not re.search("grumble|nipype", said.out + said.err)
    command(pet, output, PET_STUDY, *more, "--plugin", "Linear", level="participant")
    assert [path.name for path in output.glob("*.html")] == ["sub-01.html"]


@option("kinetic", methods="It fails.")
def fussy(curves):
    if len(curves.regions) > 1:  # the planner tries one
        warnings.warn("a grumble", stacklevel=1)
        raise InputError("no fit today")
    return srtm(curves)


def test_reports_only_needs_no_dataset_and_updates_an_old_folder(command, pet_result, tmp_path):
    output = shutil.copytree(pet_result, tmp_path / "out", ignore=shutil.ignore_patterns("work"))
    (output / ".bidsignore").write_text("group/\nmine.txt")
    for name in ("README", "report.html"):
        (output / name).unlink()
    command(tmp_path / "gone", output, None, "--reports-only")
    ignored = (output / ".bidsignore").read_text().split()
    assert "mine.txt" in ignored
    names = [f"/{path.name}" for path in output.iterdir() if not path.name.startswith("sub-")]
    names += [path.name for path in output.glob("sub-*/**/*.*") if "figures" not in path.parts]
    left = {name for name in names if not any(fnmatch(name, pattern) for pattern in ignored)}
    assert left == {"/README", "/dataset_description.json", "/.bidsignore"}
    assert "/report.html" in names

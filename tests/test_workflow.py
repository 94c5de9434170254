"""The graph: the same results however it is run, nothing computed twice, and nothing stale."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections import Counter

import nibabel as nib
import nipype
import numpy as np
import pytest
from alterations import swap_contents
from nipype.pipeline.engine.utils import generate_expanded_graph
from studies import BOLD_STUDY, PET_STUDY, read_tsv, stamps, summary, table, tables, write_tsv

from prepsig.workflows import init_multiverse_wf
from prepsig.workflows.cache import holding


@pytest.fixture(params=["pet", "bold"])
def case(request):
    """A clean dataset, its study, and the result that was made of them."""
    dataset, result = map(
        request.getfixturevalue, (f"clean_{request.param}", f"{request.param}_result")
    )
    return dataset, {"pet": PET_STUDY, "bold": BOLD_STUDY}[request.param], result


@pytest.mark.parametrize("how", [("--nprocs", 1), ("--plugin", "Linear")])
def test_workers_change_nothing(command, case, tmp_path, how):
    dataset, study, result = case
    before = stamps(dataset)
    assert tables(command(dataset, tmp_path / "an [odd] pâth", study, *how)) == tables(result)
    assert stamps(dataset) == before


def test_a_repeated_run_computes_nothing(command, case):
    dataset, study, result = case
    before = stamps(result)
    assert stamps(command(dataset, result, study)) == before


@pytest.mark.usefixtures("omit_figures")
def test_participants_run_apart_give_the_same_tables(command, case, tmp_path):
    dataset, study, result = case
    output, labels = tmp_path / "out", summary(result)["participants"]
    for own in (labels[2:][::-1], labels[:1], [labels[1].removeprefix("sub-")]):
        command(
            dataset,
            output,
            study,
            "-w",
            tmp_path / "work",
            "--participant-label",
            *own,
            level="participant",
        )
        shutil.rmtree(tmp_path / "work")
    before = stamps(output)
    assert not (output / "group").exists()
    assert tables(command(dataset, output, study, "-w", tmp_path / "work")) == tables(result)
    assert before.items() <= stamps(output).items()
    assert not list((tmp_path / "work").rglob("participant_wf"))


def test_shared_prefixes_are_one_node_and_skipped_options_none(clean_bold, tmp_path):
    study = tomllib.loads(BOLD_STUDY) | {
        "skip": [{"smoothing": 12}, {"motion": "none", "model": "cva"}]
    }
    workflow = init_multiverse_wf(bids_dir=clean_bold, output_dir=tmp_path, study=study)
    nodes = generate_expanded_graph(workflow._create_flat_graph()).nodes()
    count = Counter(node.name for node in nodes)
    assert [count[n] for n in ("motion", "smoothing", "detrending", "permutation_max")] == [
        6,
        3,
        6,
        1,
    ]
    assert all(isinstance(node, nipype.MapNode) for node in nodes if node.name == "evaluate")


@pytest.mark.usefixtures("omit_figures")
def test_an_added_option_is_computed_alone_and_changes_no_other(
    command, clean_bold, bold_result, tmp_path
):
    output = shutil.copytree(bold_result, tmp_path / "out", ignore=shutil.ignore_patterns("work"))
    own = '{ method = "outside_options:polynomial", degree = [0, 3] }'
    command(clean_bold, output, BOLD_STUDY.replace("[0, 1.5]", f"[{own}, 1.5, 0]"))
    old, new = (table(folder).set_index("pipeline") for folder in (bold_result, output))
    columns = ["score", "p_uncorrected", "distance"]
    assert len(new) == 32 and new.loc[old.index, columns].equals(old[columns])
    manifest = json.loads((output / "sub-01/sub-01_manifest.json").read_text())
    assert [len(bundle["results"]) for bundle in manifest["bundles"]] == [16, 16]
    # A polynomial of degree 0 is the mean, as is a cosine of 0 cycles.
    by_option = {name: rows.distance.to_numpy() for name, rows in new.groupby("detrending")}
    np.testing.assert_allclose(by_option["polynomial degree=0"], by_option["0"], atol=1e-5)
    assert by_option["polynomial degree=3"].mean() < by_option["0"].mean()
    assert "Polynomials up to degree 0 or 3 were removed." in (output / "report.html").read_text()
    assert tables(next((output / "earlier").iterdir())) == tables(bold_result)


def test_an_outside_kinetic_model_runs_and_its_code_is_in_the_key(
    command, clean_pet, tmp_path, monkeypatch
):
    source = shutil.copy(
        sys.modules["studies"].__file__.replace("studies.py", "outside_options.py"),
        tmp_path / "lab.py",
    )
    study = PET_STUDY.replace('"srtm",', '"lab:last_frame",')
    (tmp_path / "study.toml").write_text(study)
    arguments = [clean_pet, tmp_path / "out", "group", "--study", tmp_path / "study.toml"]
    code = "import sys; from prepsig.cli.bids import main; sys.exit(main())"
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    curves = read_tsv(next(clean_pet.rglob("sub-01_ses-baseline_desc-seg_tacs.tsv"))).iloc[-1]
    expected = curves.filter(like="insula").mean() / curves["Left-Cerebellum-Cortex"]
    for factor in (1, 10):
        subprocess.run([sys.executable, "-c", code, *arguments], check=True)
        first = table(tmp_path / "out", "features").iloc[0]
        assert first.kinetic == "last_frame"
        assert first["ctx-insula"] == pytest.approx(factor * expected, rel=0.005)
        source.write_text(source.read_text().replace('"ratio": ', '"ratio": 10 * '))


@pytest.mark.usefixtures("omit_figures")
def test_edits_recompute_just_what_depends_on_them(command, bold, bold_result, tmp_path):
    output = command(bold, tmp_path / "out", BOLD_STUDY)
    before = stamps(output)
    events = next(bold.glob("sub-02/func/*run-1_events.tsv"))
    write_tsv(events, read_tsv(events).assign(onset=lambda rows: rows.onset + 4))
    command(bold, output, BOLD_STUDY)
    changed = " ".join(
        str(p)
        for p, stamp in stamps(output).items()
        if before.get(p) != stamp and p.suffix != ".rst"
    )
    assert "_job_02" in changed and "_job_01" not in changed
    assert "motion_wf" not in changed
    own, clean = (
        table(o, "participants").set_index("participant_id") for o in (output, bold_result)
    )
    assert own.loc["sub-01"].equals(clean.loc["sub-01"])
    assert own.accuracy["sub-02"].mean() < clean.accuracy["sub-02"].mean()

    # Another image under the same name and time.
    image, other = (next(bold.glob(f"sub-{n}/func/*run-1_bold.nii.gz")) for n in ("01", "03"))
    stat = image.stat()
    swap_contents(image, other)
    os.utime(image, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    own = table(command(bold, output, BOLD_STUDY), "participants").set_index("participant_id")
    assert (own.reproducibility["sub-01"] != clean.reproducibility["sub-01"]).all()


@pytest.mark.usefixtures("omit_figures")
def test_a_moved_output_folder_goes_on(command, clean_bold, bold_result, tmp_path):
    command(clean_bold, tmp_path / "old", BOLD_STUDY.replace("[0, 12]", "[0]"))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert tables(command(clean_bold, moved, BOLD_STUDY)) == tables(bold_result)


@pytest.mark.usefixtures("omit_figures")
def test_deleted_outputs_come_back(command, clean_pet, pet_result, tmp_path):
    output = command(clean_pet, tmp_path, PET_STUDY)
    for lost in ("group/null.tsv", "report.html"):
        next(output.glob("sub-03/*.npz")).write_bytes(b"damaged")
        (output / lost).unlink()
        assert tables(command(clean_pet, output, PET_STUDY)) == tables(pet_result)
        assert (output / "report.html").exists()


@pytest.mark.parametrize(
    ("die", "message"), [("false", "ZeroDivisionError"), ("true", "worker process died")]
)
def test_a_failure_is_named_and_leaves_the_last_result(
    command, clean_bold, bold_result, tmp_path, capsys, die, message
):
    output = shutil.copytree(bold_result, tmp_path / "out", ignore=shutil.ignore_patterns("work"))
    study = BOLD_STUDY.replace(
        "[0, 12]", f'[{{ method = "outside_options:failing", die = {die} }}]'
    )
    command(clean_bold, output, study, "--participant-label", "01", status=1)
    assert message in capsys.readouterr().err and tables(output) == tables(bold_result)


def test_bad_voxels_found_by_a_node_are_an_input_error(command, bold, tmp_path, capsys):
    path = next(bold.glob("sub-02/func/*run-2_bold.nii.gz"))
    image = nib.load(path)
    # Each voxel is NaN in one volume, and no volume or slice is empty.
    data = image.get_fdata(dtype=np.float32)
    data[np.indices(image.shape).sum(axis=0) % image.shape[3] == 0] = np.nan
    nib.save(nib.Nifti1Image(data, image.affine), path)
    command(bold, tmp_path / "out", BOLD_STUDY, status=2)
    assert "sub-02: no voxel" in capsys.readouterr().err
    assert (tmp_path / "out/sub-03/sub-03_manifest.json").exists()


def test_a_work_folder_serves_one_run(command, clean_pet, tmp_path, capsys):
    with holding(tmp_path / "work"):
        command(clean_pet, tmp_path, PET_STUDY, status=2)
    assert "Another run" in capsys.readouterr().err


def test_the_statistics_load_neither_nipype_nor_matplotlib():
    code = (
        "import sys, numpy, prepsig\n"
        "prepsig.multiverse_test(numpy.eye(10)[None], [0, 1] * 5, permutations=3)\n"
        "print({'nipype', 'matplotlib', 'nibabel', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

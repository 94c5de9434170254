"""The graph, its stages and its interfaces, within a lab's own workflow."""

import gc
import json
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nipype import Function, IdentityInterface, JoinNode, Node, Workflow
from nipype.pipeline.engine.utils import generate_expanded_graph
from studies import BOLD_STUDY, PET_STUDY, stamps, table, tables

from prepsig import InputError, interfaces
from prepsig.stages.files import fetch
from prepsig.workflows import (
    init_anatomy_wf,
    init_deferred_wf,
    init_features_wf,
    init_group_wf,
    init_multiverse_wf,
    init_participant_wf,
    init_planned_wf,
    init_step_wf,
    plan_study,
)

EXAMPLES = Path(__file__).parents[1] / "examples"
PET, BOLD = map(tomllib.loads, (PET_STUDY, BOLD_STUDY))


def run(lab, plugin="Linear"):
    """The nodes that ran, by name."""
    lab.config["execution"] |= {"poll_sleep_duration": 0.01, "crashdump_dir": lab.base_dir}
    gc.freeze()  # MultiProc collects garbage before every job, which is slow among all the tests'
    return {node.name: node for node in lab.run(plugin)}


def expanded(lab):
    return generate_expanded_graph(lab._create_flat_graph())


def ports(name, **iterables):
    return Node(IdentityInterface(list(iterables)), name=name, iterables=list(iterables.items()))


def finished_but_for(result, output, *labels):
    """A copy of a result, less the group's and these participants'."""
    left = shutil.ignore_patterns("work", "group", "report.html", *labels)
    return shutil.copytree(result, output, ignore=left)


def copy_dataset(source, target):
    import shutil

    return shutil.copytree(source, target)


def test_twice_in_series_under_multiproc(clean_pet, pet_result, tmp_path):
    """The second waits for the first, and both have nodes of the same names."""
    lab, outputs = Workflow("lab", str(tmp_path)), [tmp_path / "one", tmp_path / "two"]
    first, second = (
        init_multiverse_wf(
            bids_dir=clean_pet,
            output_dir=finished_but_for(pet_result, output, "sub-01", "sub-05"),
            study=PET,
            name=output.name,
        )
        for output in outputs
    )
    lab.connect(first, "outputnode.report", second, "inputnode.after")
    run(lab, "MultiProc")
    assert [tables(output) for output in outputs] == [tables(pet_result)] * 2
    begun = min(stamps(tmp_path / "lab/two").values())
    assert (outputs[0] / "report.html").stat().st_mtime_ns < begun


def test_a_run_under_linear_changes_nothing_global(clean_bold, bold_result, tmp_path):
    """In a new process, so that imports count too. The lab's settings change no result either."""
    output = finished_but_for(bold_result, tmp_path / "out", "sub-02")
    arguments = [Path(__file__).with_name("global_state.py"), clean_bold, output, json.dumps(BOLD)]
    subprocess.run([sys.executable, *arguments], check=True, cwd=tmp_path)
    assert tables(output) == tables(bold_result)
    for figure in (bold_result / "group/figures").iterdir():
        assert (output / "group/figures" / figure.name).read_bytes() == figure.read_bytes()


def test_the_example_of_stages(clean_pet, pet_result, tmp_path):
    run(runpy.run_path(str(EXAMPLES / "embed_stages.py"))["build"](clean_pet, tmp_path, PET))
    assert tables(tmp_path / "out") == tables(pet_result)


def test_the_example_of_two_studies(bold, bold_result, tmp_path):
    for label in ("02", "03"):
        shutil.rmtree(bold / f"sub-{label}")
    example = runpy.run_path(str(EXAMPLES / "embed_multiverse.py"))
    found = run(example["build"](bold, tmp_path))["compare"].result.outputs.out
    assert found == pytest.approx([table(tmp_path / m).score.max() for m in example["MODELS"]])
    own, usual = (table(folder, "participants") for folder in (tmp_path / "glm", bold_result))
    both = own.merge(usual, on=["participant_id", "pipeline"])
    assert len(both) == 2 and both.distance_x.equals(both.distance_y)


def test_deferred_after_the_node_that_makes_the_dataset_and_within_iterables(
    clean_pet, pet_result, tmp_path
):
    outputs = [finished_but_for(pet_result, tmp_path / name, "sub-02") for name in "ab"]
    make = Node(Function(function=copy_dataset), name="make")
    make.inputs.source, make.inputs.target = str(clean_pet), str(tmp_path / "raw")
    seeds = ports("seeds", random_seed=[0, 1], output_dir=list(map(str, outputs)))
    seeds.synchronize, deferred = True, init_deferred_wf()
    deferred.inputs.inputnode.study = PET
    lab = Workflow("lab", str(tmp_path))
    lab.connect(make, "out", deferred, "inputnode.bids_dir")
    for port in ("random_seed", "output_dir"):
        lab.connect(seeds, port, deferred, f"inputnode.{port}")
    run(lab)
    assert tables(outputs[0]) == tables(pet_result)
    assert tables(outputs[1])["null.tsv"] != tables(pet_result)["null.tsv"]
    before = stamps(outputs[0])
    run(lab)
    assert stamps(outputs[0]) == before


def test_a_dataset_that_changed_while_the_graph_waited_is_refused(pet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = init_multiverse_wf(bids_dir=pet.name, output_dir="out", study=PET)
    confirm = workflow.get_node("confirm").interface
    assert confirm.run(cwd=str(pet), after="anything").outputs.key
    directory = pet / "derivatives/curves/sub-02/ses-drug/pet"
    shutil.copy(*(directory / f"sub-02_ses-drug_{n}desc-seg_tacs.tsv" for n in ("pvc-gtm_", "")))
    with pytest.raises(InputError, match="init_deferred_wf"):
        confirm.run(cwd=str(pet))


@pytest.fixture
def planned(clean_bold, tmp_path):
    return plan_study(bids_dir=clean_bold, output_dir=tmp_path / "out", study=BOLD)


def test_every_stage_has_both_ports(planned):
    given = {"output_dir": str(planned.output_dir)}
    for workflow in (
        init_anatomy_wf(),
        init_deferred_wf(),
        init_features_wf(),
        init_group_wf(cohort=planned.cohort, **given),
        init_participant_wf(modality=planned.modality, pipelines=planned.pipelines, **given),
        init_planned_wf(plan=planned.plan, **given),
        init_planned_wf(plan=planned.plan, group=False, **given),
        init_step_wf(options=planned.options["motion"]),
    ):
        assert {"inputnode", "outputnode"} <= set(workflow.list_node_names())


@pytest.mark.parametrize("source", ["participants", "smoothing", "inputnode"])
def test_a_labs_iterables_and_joins_may_have_any_name(planned, source):
    """A clone repeats every name, and comes after its original."""
    first = init_planned_wf(plan=planned.plan, output_dir=planned.output_dir)
    alone, second = Counter(node.name for node in expanded(first)), first.clone("again")
    join = JoinNode(IdentityInterface(["reports"]), joinsource=source, name="lab_join")
    lab = Workflow("lab")
    lab.connect([
        (ports(source, value=[1, 2]), first, [("value", "inputnode.after")]),
        (first, second, [("outputnode.report", "inputnode.after")]),
        (second, join, [("outputnode.report", "reports")]),
    ])  # fmt: skip
    graph = expanded(lab)
    wanted = {"lab_join": 1} | {name: 4 * count for name, count in alone.items()}
    assert Counter(node.name for node in graph) == wanted
    sizes = {"lab_join": 2, "join_participants": 3}
    sizes |= {f"join_{step}": len(own) for step, own in planned.options.items()}
    for node in filter(lambda node: isinstance(node, JoinNode), graph):
        assert graph.in_degree(node) == node._next_slot_index == sizes[node.name]


def test_a_step_within_a_labs_iterables(clean_pet, alone, tmp_path):
    planned = plan_study(bids_dir=clean_pet, output_dir=tmp_path / "out", study=PET)
    given = [planned.step_inputs("tacs", job) for job in planned.jobs[:2]]
    source = Node(Function(function=pick, output_names=["scans", "participant"]), name="tacs")
    source.inputs.among, source.iterables = given, ("number", [0, 1])
    step, lab = init_step_wf(options=planned.options["tacs"]), Workflow("lab", str(tmp_path))
    lab.connect([(source, step, [(port, f"inputnode.{port}") for port in given[0]])])
    join = JoinNode(IdentityInterface(["variants"]), name="all", joinsource="tacs")
    lab.connect(step, "outputnode.variants", join, "variants")
    found = run(lab)["all"].result.outputs.variants
    for ((variant,),), own in zip(found, given, strict=True):
        (usual,) = alone("ApplyOption", branch=planned.options["tacs"][0], **own).variants
        assert (variant.key, list(variant.files)) == (usual.key, list(usual.files))


def pick(among, number):
    return among[number]["scans"], among[number]["participant"]


def to_the_report(alone, given, scores, gathered):
    test = alone(
        "PermutationMax", scores=scores, pipelines=[p.id for p in given["cohort"].pipelines]
    )
    return alone("WriteGroup", scores=scores, test=test.test, **gathered, **given).report


def test_the_interfaces_of_a_bold_study_alone(alone, clean_bold, bold_result, tmp_path):
    output = finished_but_for(bold_result, tmp_path / "out", "sub-03")
    planned = plan_study(bids_dir=clean_bold, output_dir=output, study=BOLD)
    (job,), given = planned.pending, {"cohort": planned.cohort, "output_dir": output}
    variants = alone("PrepareRuns", scans=list(job.participant.scans)).variants
    for step, options in planned.options.items():
        before = planned.step_inputs(step, job) | {"variants": variants}
        variants = [alone("ApplyOption", branch=own, **before).variants for own in options]
    batches = alone("BatchPipelines", job=job, variants=variants).batches
    scores = [alone("Evaluate", batch=batch).scores for batch in batches]
    alone("StoreParticipant", job=job, variants=variants, scores=scores, output_dir=output)
    to_the_report(alone, given, alone("GatherScores", **given).scores, {})
    assert tables(output) == tables(bold_result)


def test_the_interfaces_of_a_group_of_scans_alone(alone, clean_pet, pet_result, tmp_path):
    output = finished_but_for(pet_result, tmp_path / "out")
    cohort = plan_study(bids_dir=clean_pet, output_dir=output, study=PET).cohort
    found = alone("GatherFeatures", **(given := {"cohort": cohort, "output_dir": output}))
    scores = [alone("Evaluate", batch=batch).scores for batch in found.batches]
    to_the_report(alone, given, scores, {"gathered": found.gathered})
    assert tables(output) == tables(pet_result)


def test_the_anatomy_of_a_labs_file(clean_bold, tmp_path):
    t1w, workflow = next(clean_bold.glob("sub-01/anat/*T1w.nii*")), init_anatomy_wf(warp=False)
    workflow.base_dir, workflow.inputs.inputnode.t1w = str(tmp_path), str(t1w)
    _, image = map(Path, run(workflow)["head"].result.outputs.files)
    assert image.name == "sub-01_desc-preproc_T1w.nii.gz" and nib.load(image).get_fdata().std() > 0


@pytest.mark.slow
def test_the_interfaces_of_the_anatomy_alone(alone, planned, clean_raw_pet, tmp_path):
    participant = planned.jobs[0].participant
    t1w = next(participant.scans[0].path.parents[1].glob("anat/*T1w.nii*"))
    warped = alone("Normalise", anatomy=alone("PrepareHead", t1w=t1w).anatomy)
    assert any("space-MNI" in name for name in warped.files)
    runs = alone("PrepareRuns", scans=list(participant.scans)).variants
    aligned = alone("AlignRuns", anatomy=warped.anatomy, variants=runs).anatomy
    matrix = fetch(aligned.files["to_bold", participant.scans[0].name])
    assert np.linalg.det(matrix) == pytest.approx(1)
    assert "ctx-lh-insula" in str(
        fetch(alone("AddAtlas", anatomy=aligned).anatomy.files["labels", ""]).names
    )
    scans = (
        plan_study(bids_dir=clean_raw_pet, output_dir=tmp_path / "pet").jobs[0].participant.scans
    )
    (prepared,) = alone("PreparePet", scans=list(scans)).variants
    assert {scan for _, scan in prepared.files} == {scan.name for scan in scans}


def test_every_interface_is_run_alone_by_some_test():
    text = "".join(
        Path(__file__).with_name(f"test_{name}.py").read_text()
        for name in ("embedding", "lab_features", "derivatives", "ttest")
    )
    assert set(interfaces.__all__) <= set(re.findall(r'alone\(\s*"?(\w+)', text))


def test_the_picture_has_the_options_and_no_loose_end(planned):
    inner, lab = init_planned_wf(plan=planned.plan, output_dir=planned.output_dir), Workflow("lab")
    lab.connect(ports("before", value=[1]), "value", inner, "inputnode.after")
    lab.connect(inner, "outputnode.report", ports("later", value=[1]), "value")
    dot = lab._get_dot()
    drawn, edges = re.findall(r"(\w+) ?\[label=", dot), re.findall(r"(\w+) -> (\w+)", dot)
    assert {end for edge in edges for end in edge} == set(drawn) and len(drawn) < 20
    assert r'"smoothing:\n0\n12"' in dot and '"each of 3 participants"' in dot

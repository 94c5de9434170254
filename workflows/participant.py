"""The graph of one participant: each step's options as iterables, then a join."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from nipype import MapNode, Node, Workflow

from prepsig.interfaces import (
    AddAtlas,
    AlignRuns,
    ApplyOption,
    BatchPipelines,
    Evaluate,
    OpenFolder,
    PreparePet,
    PrepareRuns,
    StoreParticipant,
)
from prepsig.stages.variants import Branch, branches
from prepsig.study.pipelines import Pipeline, anatomy_needed, choices_of
from prepsig.study.steps import steps_of
from prepsig.workflows.anatomy import init_anatomy_wf
from prepsig.workflows.nodes import LIGHT_GB, Stage, configured, field, fork, ports

_Output: TypeAlias = tuple[Node | Workflow, str]

_SCANS = "job", field, "participant.scans"
_PER_SCAN = {"series", "transforms", "space", "frame_transforms", "frames", "transform"}
_HEAVY = {*_PER_SCAN, "nuisance", "labels", "correction"}
OF_PARTICIPANT = {
    "transform": "participant.transforms",
    "labels": "participant.label_files",
    **dict.fromkeys(("nuisance", "operator"), "participant.segmented"),
    **dict.fromkeys(("curves", "features"), "participant"),
}
"""What of the participant a step is given. The others do not run again when the design changes."""


def init_step_wf(
    *, options: Sequence[Branch], mem_gb: float = LIGHT_GB, name: str | None = None
) -> Workflow:
    """One step: a node for each option, and a join of the variants that they make.

    Inputs: ``scans``, the earlier step's ``variants``, and for some steps ``participant`` and
    ``anatomy``. Output: ``variants``. Registration runs scan by scan. ``mem_gb`` is for the steps
    that hold images.
    """
    step = options[0].step
    workflow = Stage(name=name or f"{step.name}_wf")
    inputs = ("scans", "variants", "participant", "anatomy")
    inputnode = ports("inputnode", *inputs)
    voxels = any(dict(option.choice.extras).get("voxels") for option in options)
    memory = mem_gb if voxels or step.signature in _HEAVY else LIGHT_GB
    if step.signature in _PER_SCAN:
        apply = MapNode(ApplyOption(), iterfield=["scans"], name=step.name, mem_gb=memory)
    else:
        apply = Node(ApplyOption(), name=step.name, mem_gb=memory)
    each, join = fork(step.name, "branch", options, "variants")
    workflow.connect([
        (inputnode, apply, [(port, port) for port in inputs]),
        (each, apply, [("branch", "branch")]),
        (apply, join, [("variants", "variants")]),
        (join, ports("outputnode", "variants"), [("variants", "variants")]),
    ])  # fmt: skip
    return configured(workflow)


def init_participant_wf(
    *,
    modality: str,
    pipelines: Sequence[Pipeline],
    output_dir: str | PathLike[str],
    mem_gb: float = LIGHT_GB,
    evaluate: bool = True,
    name: str = "participant_wf",
) -> Workflow:
    """From a participant's scans to ``sub-*/``. Input: ``job``. Output: ``manifest``.

    Each folder of preprocessed images has a graph of its own, as it has its own scans and T1w.
    With ``evaluate=False``, BOLD runs are preprocessed and checked but not scored.
    """
    if not (folders := choices_of(pipelines, "preprocessed")):
        return _from_scans(modality, pipelines, output_dir, mem_gb, evaluate, name)
    workflow, inputnode, last = Stage(name=name), ports("inputnode", "job"), None
    for folder in folders:
        own = [pipeline for pipeline in pipelines if pipeline["preprocessed"] == folder]
        opened = Node(OpenFolder(pipelines=own), name=f"open_{folder.slug}")
        inner = _from_scans(modality, own, output_dir, mem_gb, evaluate, f"from_{folder.slug}_wf")
        workflow.connect(inputnode, "job", opened, "job")
        workflow.connect(opened, "job", inner, "inputnode.job")
        if last:  # They write to one manifest.
            workflow.connect(last, "outputnode.manifest", inner, "store.after")
        last = inner
    workflow.connect(last, "outputnode.manifest", ports("outputnode", "manifest"), "manifest")
    return configured(workflow)


def _from_scans(
    modality: str,
    pipelines: Sequence[Pipeline],
    output_dir: str | PathLike[str],
    mem_gb: float,
    evaluate: bool,
    name: str,
) -> Workflow:
    """Prepare the scans, take them through each step, score them if they are BOLD, and store."""
    workflow, inputnode = Stage(name=name), ports("inputnode", "job")
    steps = branches(steps_of(modality, pipelines[0].labels, pipelines[0].new_steps), pipelines)
    # The plan only asks for results that the output folder lacks, whatever the cache remembers.
    store = Node(StoreParticipant(), name="store", overwrite=True)
    store.inputs.output_dir = Path(output_dir).absolute()

    variants = _add_prepare(workflow, inputnode, modality, pipelines, mem_gb)
    anatomy: _Output | None = None
    anatomical: dict[str, _Output] = {}
    if anatomy_needed(pipelines):
        anatomy, anatomical = _add_anatomy(workflow, inputnode, pipelines, mem_gb)
    if anatomy and variants and modality == "bold":
        align = Node(AlignRuns(), name="align", mem_gb=mem_gb)
        workflow.connect(*variants, align, "variants")
        workflow.connect(*anatomy, align, "anatomy")
        workflow.connect(inputnode, ("job", field, "participant.transforms"), align, "transforms")
        anatomy = align, "anatomy"
        wanting = [o.step.signature for options in steps for o in options if o.choice.anatomy]
        anatomical = dict.fromkeys(wanting, anatomy)
    for options in steps:
        step, signature = init_step_wf(options=options, mem_gb=mem_gb), options[0].step.signature
        workflow.connect(inputnode, _SCANS, step, "inputnode.scans")
        if given := OF_PARTICIPANT.get(signature):
            workflow.connect(inputnode, ("job", field, given), step, "inputnode.participant")
        if signature in anatomical:
            workflow.connect(*anatomical[signature], step, "inputnode.anatomy")
        if variants:
            workflow.connect(*variants, step, "inputnode.variants")
        variants = step, "outputnode.variants"
    assert variants is not None
    if modality == "bold":
        batch = _add_evaluator(workflow, inputnode, variants, store, mem_gb) if evaluate else None
        if anatomy and pipelines[0].with_atlas:
            atlas = Node(AddAtlas(), name="atlas", mem_gb=mem_gb)
            workflow.connect(*anatomy, atlas, "anatomy")
            anatomy = atlas, "anatomy"
            if batch:
                workflow.connect(*anatomy, batch, "anatomy")
    if anatomy:
        workflow.connect(*anatomy, store, "anatomy")
    workflow.connect(inputnode, "job", store, "job")
    workflow.connect(*variants, store, "variants")
    workflow.connect(store, "manifest", ports("outputnode", "manifest"), "manifest")
    return configured(workflow)


def _add_prepare(
    workflow: Workflow, inputnode: Node, modality: str, pipelines: Sequence[Pipeline], mem_gb: float
) -> _Output | None:
    """The variant that every pipeline starts from. A study of curves has none."""
    if modality == "pet" and pipelines[0].get("delineation") is None:
        return None
    interface = PrepareRuns() if modality == "bold" else PreparePet()
    prepare = Node(interface, name="prepare", mem_gb=mem_gb)
    workflow.connect(inputnode, _SCANS, prepare, "scans")
    if modality == "bold":
        workflow.connect(inputnode, ("job", field, "participant.runs_apart"), prepare, "apart")
    return prepare, "variants"


def _add_anatomy(
    workflow: Workflow, inputnode: Node, pipelines: Sequence[Pipeline], mem_gb: float
) -> tuple[_Output, dict[str, _Output]]:
    """The finished anatomy; and by signature, the part of it that each PET step waits for."""
    anatomy_wf = init_anatomy_wf(warp=anatomy_needed(pipelines) == "warp", mem_gb=mem_gb)
    workflow.connect(inputnode, ("job", field, "participant.t1w"), anatomy_wf, "inputnode.t1w")
    head, anatomy = (anatomy_wf, "outputnode.head"), (anatomy_wf, "outputnode.anatomy")
    anatomical = {"transform": head, "labels": anatomy}
    if any(choice.anatomy for choice in choices_of(pipelines, "kinetic")):
        anatomical["features"] = anatomy
    return anatomy, anatomical


def _add_evaluator(
    workflow: Workflow, inputnode: Node, variants: _Output, store: Node, mem_gb: float
) -> Node:
    """Returns the node that makes its batches."""
    batch = Node(BatchPipelines(), name="batch")
    evaluate = MapNode(Evaluate(), iterfield=["batch"], name="evaluate", mem_gb=mem_gb)
    workflow.connect(inputnode, "job", batch, "job")
    workflow.connect(*variants, batch, "variants")
    workflow.connect(batch, "batches", evaluate, "batch")
    workflow.connect(evaluate, "scores", store, "scores")
    return batch

"""The whole graph: participants as iterables, a join, and the group."""

from collections.abc import Sequence
from contextlib import chdir
from os import PathLike
from pathlib import Path
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.base import TraitedSpec, traits

from prepsig.errors import InputError
from prepsig.interfaces.base import Inputs, Interface
from prepsig.plan.memory import node_gb
from prepsig.plan.types import Plan
from prepsig.stages.variants import pending_jobs
from prepsig.study.schema import StudySource
from prepsig.workflows.group import init_group_wf
from prepsig.workflows.nodes import Stage, configured, first_nodes, fork, ports
from prepsig.workflows.participant import init_participant_wf
from prepsig.workflows.planned import plan_study


class _ConfirmInputs(Inputs):
    arguments = traits.Dict(mandatory=True, nohash=True, desc="of plan_study")
    start_dir = traits.Instance(Path, mandatory=True, desc="where their relative paths start")
    key = traits.Str(mandatory=True, desc="of the cohort that they gave before")


class _ConfirmOutputs(TraitedSpec):
    key = traits.Str()


class ConfirmPlan(Interface):
    """Plan again if other nodes came first: a changed input would be stored under its old key."""

    input_spec = _ConfirmInputs
    output_spec = _ConfirmOutputs
    _always_run = True

    def work(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        if self.optional("after") is not None:
            with chdir(inputs.start_dir):
                key = plan_study(**inputs.arguments).cohort.key
            if key != inputs.key:
                raise InputError(
                    "The dataset or the study has changed since the workflow was built. If nodes "
                    "of the graph make or change them, use init_deferred_wf."
                )
        return {"key": inputs.key}


def init_multiverse_wf(
    *,
    bids_dir: str | PathLike[str],
    output_dir: str | PathLike[str],
    study: StudySource | None = None,
    derivatives: Sequence[str | PathLike[str]] = (),
    participant_labels: Sequence[str] = (),
    random_seed: int | None = None,
    name: str = "multiverse_wf",
) -> Workflow:
    """A plain Nipype workflow that does what ``prepsig-bids ... group`` does.

    ``study`` is a file, a preset's name, or a mapping with the keys of a study file. The input is
    read and checked now, and a problem raises ``prepsig.InputError``; so build the workflow anew
    after the dataset changes.

    Input: ``after``, which is only waited for. Outputs: ``report`` and ``group_dir``.
    """
    arguments: dict[str, Any] = {
        "bids_dir": bids_dir,
        "output_dir": output_dir,
        "study": study,
        "derivatives": derivatives,
        "participant_labels": participant_labels,
        "random_seed": random_seed,
    }
    planned = plan_study(**arguments)
    confirm = ConfirmPlan(arguments=arguments, key=planned.cohort.key, start_dir=Path.cwd())
    workflow = _whole(planned.plan, planned.output_dir, True, name)
    _start_after(workflow, node := Node(confirm, name="confirm"), "key")
    workflow.connect(ports("inputnode", "after"), "after", node, "after")
    return configured(workflow)


def init_planned_wf(
    *,
    plan: Plan,
    output_dir: str | PathLike[str],
    group: bool = True,
    name: str = "multiverse_wf",
) -> Workflow:
    """The graph of a plan. Participants whose results are in ``output_dir`` are left out of it.

    Input: ``after``, which is only waited for. Outputs: ``report`` and ``group_dir``; or without
    ``group``, the ``manifests`` of the participants who are in the graph.
    """
    workflow = _whole(plan, Path(output_dir).absolute(), group, name)
    _start_after(workflow, ports("inputnode", "after"), "after")
    return configured(workflow)


def _start_after(workflow: Workflow, source: Node, port: str) -> None:
    first = [name.partition(".") for name in first_nodes(workflow)]
    workflow.add_nodes([source])
    for inner, _, name in first:
        workflow.connect(source, port, workflow.get_node(inner), f"{name}.after")


def _whole(plan: Plan, output_dir: Path, group: bool, name: str) -> Workflow:
    workflow = Stage(name=name)
    if group:
        last = init_group_wf(
            cohort=plan.cohort, output_dir=output_dir, participants=plan.participants
        )
        outputs = [("outputnode.report", "report"), ("outputnode.group_dir", "group_dir")]
        workflow.connect([(last, ports("outputnode", "report", "group_dir"), outputs)])
    else:
        workflow.add_nodes([last := ports("outputnode", "manifests")])
        last.inputs.manifests = []
    if jobs := pending_jobs(plan, output_dir):
        participants, join = fork("participants", "job", jobs, "manifests")
        needed = {pipeline.key for job in jobs for pipeline in job.pipelines}
        participant_wf = init_participant_wf(
            modality=plan.cohort.study.modality,
            pipelines=[pipeline for pipeline in plan.cohort.pipelines if pipeline.key in needed],
            output_dir=output_dir,
            mem_gb=node_gb(plan),
            evaluate=plan.cohort.study.design is not None,
        )
        workflow.connect([
            (participants, participant_wf, [("job", "inputnode.job")]),
            (participant_wf, join, [("outputnode.manifest", "manifests")]),
            (join, last, [("manifests", "inputnode.manifests" if group else "manifests")]),
        ])  # fmt: skip
    return workflow

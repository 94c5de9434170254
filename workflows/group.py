"""The graph of the group: evaluator, permutation-max, tables and report."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from nipype import MapNode, Node, Workflow

from prepsig.interfaces import Evaluate, GatherFeatures, GatherScores, PermutationMax, WriteGroup
from prepsig.plan.group_memory import group_memory
from prepsig.plan.types import Cohort, Participant
from prepsig.results.folder import group_is_current
from prepsig.workflows.nodes import Stage, configured, ports


def init_group_wf(
    *,
    cohort: Cohort,
    output_dir: str | PathLike[str],
    participants: Sequence[Participant] = (),
    name: str = "group_wf",
) -> Workflow:
    """From ``sub-*/`` to ``group/``.

    Input: ``manifests``, which is only waited for. Outputs: ``report`` and ``group_dir``.
    The plan's ``participants`` only sharpen the estimates of the nodes' memory.
    """
    workflow, output_dir = Stage(name=name), Path(output_dir).absolute()
    memory = group_memory(cohort, participants)
    given = {"cohort": cohort, "output_dir": output_dir}
    if not cohort.study.of_series:
        gather = Node(GatherFeatures(**given), name="gather", mem_gb=memory.gather)
        scored = MapNode(Evaluate(), iterfield=["batch"], name="evaluate", mem_gb=memory.evaluate)
        workflow.connect(gather, "batches", scored, "batch")
    else:
        gather = scored = Node(GatherScores(**given), name="gather", mem_gb=memory.gather)
    ids = [pipeline.id for pipeline in cohort.pipelines]
    test = Node(
        PermutationMax(pipelines=ids, correction=cohort.study.inference.correction),
        name="permutation_max",
        overwrite=False,
        mem_gb=memory.permutation_max,
    )
    # The cache cannot see that the output folder was emptied, or given another study since.
    stale = not group_is_current(output_dir, cohort.key)
    write = Node(WriteGroup(**given), name="report", overwrite=stale, mem_gb=memory.report)
    outputnode = ports("outputnode", "report", "group_dir")
    workflow.connect([
        (ports("inputnode", "manifests"), gather, [("manifests", "manifests")]),
        (scored, test, [("scores", "scores")]),
        (scored, write, [("scores", "scores")]),
        (gather, write, [("gathered", "gathered")]),
        (test, write, [("test", "test")]),
        (write, outputnode, [("report", "report"), ("group_dir", "group_dir")]),
    ])  # fmt: skip
    return configured(workflow)

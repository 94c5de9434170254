"""The graph from a lab's own features to p-values: ``multiverse_test`` as nodes."""

from collections.abc import Sequence
from typing import Any

from nipype import MapNode, Node, Workflow

from prepsig.errors import InputError, suggest
from prepsig.interfaces import (
    BatchFeatures,
    Evaluate,
    LabelFeatures,
    PermutationMax,
    TabulateTest,
    TabulateTTests,
)
from prepsig.interfaces.lab import SETTINGS
from prepsig.stats.inference import check_correction
from prepsig.workflows.nodes import LIGHT_GB, Stage, configured, joining, ports

_FEATURES = ("features", "pipeline", "scan")


def init_features_wf(
    *,
    join: str | Sequence[str] = (),
    mem_gb: float = LIGHT_GB,
    name: str = "features_wf",
    **inputs: Any,
) -> Workflow:
    """Score features, and correct for having tried all their pipelines.

    Inputs, to connect or to give here: ``features``, the names of their ``pipeline`` and ``scan``,
    and the other arguments of ``multiverse_test``. Outputs: ``table``, ``test`` and ``ttests``.
    ``join`` names the nodes upstream whose iterables the features are gathered over.
    """
    fields = (*_FEATURES, *SETTINGS, "weights", "correction")
    workflow, inputnode = Stage(name=name), ports("inputnode", *fields)
    for key, value in inputs.items():
        if key not in fields:
            raise InputError(f"init_features_wf has no input '{key}'. {suggest(key, fields)}")
        setattr(inputnode.inputs, key, value)
    if "correction" in inputs:
        check_correction(inputs["correction"])
    last = label = Node(LabelFeatures(), name="label", mem_gb=mem_gb)
    for source in [join] if isinstance(join, str) else join:
        gather = joining(source, "pieces", f"join_{source}")
        workflow.connect(last, "pieces", gather, "pieces")
        last = gather
    batch = Node(BatchFeatures(), name="batch")
    evaluate = MapNode(Evaluate(), iterfield=["batch"], name="evaluate", mem_gb=mem_gb)
    test, table = Node(PermutationMax(), name="permutation_max"), Node(TabulateTest(), name="table")
    ttests = Node(TabulateTTests(), name="ttests", mem_gb=mem_gb)
    outputnode = ports("outputnode", "table", "test", "ttests")
    workflow.connect([
        (inputnode, label, [(port, port) for port in _FEATURES]),
        (inputnode, batch, [(port, port) for port in SETTINGS]),
        (inputnode, table, [("weights", "weights")]),
        (inputnode, test, [("correction", "correction")]),
        (last, batch, [("pieces", "pieces")]),
        (batch, evaluate, [("batches", "batch")]),
        (batch, test, [("pipelines", "pipelines")]),
        (evaluate, test, [("scores", "scores")]),
        (evaluate, table, [("scores", "scores")]),
        (test, table, [("test", "test")]),
        (batch, ttests, [("batches", "batches")]),
        (ttests, outputnode, [("ttests", "ttests")]),
        (test, outputnode, [("test", "test")]),
        (table, outputnode, [("table", "table")]),
    ])  # fmt: skip
    return configured(workflow)

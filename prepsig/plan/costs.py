"""Rough CPU time and disk of the work still to do.

The rates are those of docs/benchmarks.md and docs/models.md, split into a fixed and a growing
part by runs of small data. A size is in millions of values: voxels × volumes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log, prod

from prepsig.bids.pet import PetImage
from prepsig.bold.relabelling import draw
from prepsig.plan.design import MANY_FEATURES, is_paired
from prepsig.plan.memory import standard_voxels
from prepsig.plan.types import (
    BoldParticipant,
    Cohort,
    Participant,
    PetParticipant,
    ScanParticipant,
    UnlabeledParticipant,
)
from prepsig.study.choices import Choice
from prepsig.study.evaluation import get_score_type
from prepsig.study.pipelines import Pipeline, anatomy_needed
from prepsig.study.spaces import space_of

START_S = 3.5
_NODE_S, _NODE_MB = 0.025, 0.1
_REGIONS = 34
# Of a step on one variant of a scan: seconds, and seconds a size; then megabytes likewise.
_PET = {
    "prepare": (0, 0.0145, 0, 2.6),
    "motion": (1.15, 0.017, 0, 2.6),
    "coregistration": (0.23, 0.0017, 0, 0),
    "delineation": (0.2, 0, 4, 0.035),
    "pvc": (0.028, 0.00056, 0.15, 0),
    "tacs": (0.007, 0, 0, 0),
    "kinetic": (0.003, 0, 0.02, 0),
}
_BOLD = {
    "prepare": (0.02, 0.024, 0, 4),
    "slice_timing": (0, 0.0094, 0, 4),
    "motion": (0.16, 0.02, 0, 0),
    "space": (0.01, 0.02, 0, 4),
    "confounds": (0.02, 0.01, 0, 0),
}
_PER_SCAN = ("preprocessed", "slice_timing", "motion", "space", "coregistration")
# Microseconds a fit, at 60 × 34 and at 200 × 20,000.
_FITS = {
    "lda": (4.4, 82),
    "svm": (10, 250),
    "logistic": (33, 290),
    "naive_bayes": (2.1, 2900),
    "glm": (0.7, 440),
    "feat": (0.7, 440),
    "cva": (0.6, 110),
    "ridge": (3.1, 69),
    "ttest": (3.4, 2000),
    "mahalanobis": (20, 400),
}
_OTHER_FIT = (2300, 390_000)


@dataclass
class Cost:
    """``seconds`` of CPU time are by the name of the nodes that take them."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    megabytes: float = 0

    @property
    def total_seconds(self) -> float:
        return START_S + sum(self.seconds.values())

    def add(self, stage: str, seconds: float, megabytes: float = 0, nodes: int = 0) -> None:
        self.seconds[stage] += seconds + nodes * _NODE_S
        self.megabytes += megabytes + nodes * _NODE_MB

    def add_rated(self, stage: str, rates: Sequence[float], sizes: Sequence[float]) -> None:
        count, size = len(sizes), sum(sizes)
        self.add(stage, rates[0] * count + rates[1] * size, rates[2] * count + rates[3] * size)


def _fit_seconds(model: Choice, values: int = 0) -> float:
    small, large = _OTHER_FIT if model.code else _FITS.get(model.declaration.name, _FITS["lda"])
    return _interpolate_seconds(small, large, values) * len(model.alternatives)


def _interpolate_seconds(small: float, large: float, values: int) -> float:
    """Between the two measured numbers of samples × features, as a power of that number."""
    share = log(max(values / (60 * 34), 1)) / log(200 * 20_000 / (60 * 34))
    return 1e-6 * small * float(large / small) ** share


def _variants(pipelines: Sequence[Pipeline], step: str) -> list[Pipeline]:
    """One for each result of the step, as pipelines share all that they do alike up to there."""
    end = 1 + list(pipelines[0].labels).index(step)
    return list({pipeline.slugs[:end]: pipeline for pipeline in pipelines}.values())


def _pet(cost: Cost, own: PetParticipant, pipelines: Sequence[Pipeline]) -> None:
    shapes = [scan.shape if isinstance(scan, PetImage) else (0,) for scan in own.scans]
    sizes = [prod(shape) / 1e6 for shape in shapes]
    if any(sizes):
        cost.add_rated("prepare", _PET["prepare"], sizes)
    for step in _PET.keys() & pipelines[0].labels:
        working = [p for p in _variants(pipelines, step) if step != "motion" or p[step].identity]
        cost.add_rated(step, _PET[step], sizes * len(working))
    for pipeline in _variants(pipelines, "kinetic"):
        if dict(pipeline["kinetic"].extras)["voxels"]:
            slow = any(map(pipeline["kinetic"].is_built_in, ("srtm", "srtm2")))
            cost.add_rated("kinetic", (0.2, 0.2 if slow else 0.03, 0.5, 0.1), sizes)


def _bold(
    cost: Cost,
    own: BoldParticipant | ScanParticipant | UnlabeledParticipant,
    pipelines: Sequence[Pipeline],
) -> None:
    def voxels(pipeline: Pipeline) -> int:
        return standard_voxels(space_of(pipeline)) or prod(own.scans[0].shape[:3])

    def sizes(pipeline: Pipeline) -> list[float]:
        return [voxels(pipeline) * run.shape[3] / 1e6 for run in own.scans]

    raw = [prod(run.shape) / 1e6 for run in own.scans]
    cost.add_rated("prepare", _BOLD["prepare"], raw)
    for step in {"slice_timing", "motion"} & pipelines[0].labels.keys():
        working = {pipeline[step].key for pipeline in pipelines if pipeline[step].identity}
        cost.add_rated(step, _BOLD[step], raw * len(working))
    for pipeline in _variants(pipelines, space_of(pipelines[0]).step):
        moved = (pipeline.get(step) for step in ("space", "motion"))
        if standard_voxels(space_of(pipeline)) or any(c and c.identity for c in moved):
            cost.add_rated("space", _BOLD["space"], sizes(pipeline))
    for pipeline in {
        (p.slugs[: list(p.labels).index("smoothing")], p["confounds"].key): p
        for p in pipelines
        if "confounds" in p.labels and p["confounds"].identity
    }.values():
        cost.add_rated("confounds", _BOLD["confounds"], sizes(pipeline))
    if own.t1w:
        cost.add("align", len(raw) if own.runs_apart else 1, nodes=1)
    if isinstance(own, UnlabeledParticipant):
        return
    for pipeline in _variants(pipelines, "smoothing"):
        cost.add("evaluate", 0.012 * sum(sizes(pipeline)), nodes=1)
    fits = 0
    if isinstance(own, BoldParticipant):
        drawn = draw(own.segments, own.draw)
        fits = len(drawn.labels[0]) * len(drawn.halves)
    for pipeline in pipelines:
        grid = 0 if own.regions else voxels(pipeline)
        each = 1.5e-5 + 2.3e-9 * grid + 2 * _fit_seconds(pipeline.model)
        cost.add("evaluate", 0.00055 * sum(sizes(pipeline)) + fits * each, 1e-6 * grid)


def _participant(cost: Cost, own: Participant, pipelines: Sequence[Pipeline]) -> None:
    if need := anatomy_needed(pipelines):
        cost.add("head", 2.8, 25, nodes=1)
    if need == "warp":
        cost.add("warp", 3.5, 45, nodes=1)
    if isinstance(own, PetParticipant):
        _pet(cost, own, pipelines)
    else:
        _bold(cost, own, pipelines)
    for step, _ in {(c.step, c.key) for pipeline in pipelines for c in pipeline.steps}:
        cost.add(step, 0, nodes=len(own.scans) if step in _PER_SCAN else 1)
    cost.add("store", 0.0006 * len(pipelines), nodes=1)


def _group(cost: Cost, cohort: Cohort, features: int) -> None:
    study, evaluation = cohort.study, cohort.study.evaluation
    cost.add("report", 1.4 + 0.005 * len(cohort.pipelines), 1, nodes=3)
    cost.add("report", 0, 15e-6 * len(cohort.pipelines) * study.inference.permutations)
    if study.of_series:
        return
    folds = 2 * evaluation.splits
    if evaluation.scheme == "cv":
        folds = evaluation.folds * evaluation.repeats
    # Paired labels keep every training fold balanced, which saves a term.
    labellings = (study.inference.permutations + 1) / (4 if is_paired(cohort.samples) else 1)
    for model, count in Counter(pipeline.model for pipeline in cohort.pipelines).items():
        fits = labellings * (1 if get_score_type(model, "") else folds)
        cost.add("evaluate", count * fits * _fit_seconds(model, len(cohort.samples) * features))
    if evaluation.features != "voxel" and study.inference.score != "t":
        small, large = _FITS["ttest"]
        seconds = _interpolate_seconds(small, large, len(cohort.samples) * features)
        cost.add("report", len({p.slugs for p in cohort.pipelines}) * labellings * seconds)


def cost_of(
    jobs: Sequence[tuple[Participant, Sequence[Pipeline]]],
    cohort: Cohort | None,
    participants: Sequence[Participant] = (),
) -> Cost:
    """Of each participant's pipelines, and then of the group level if there is a ``cohort``."""
    cost = Cost()
    for participant, pipelines in jobs:
        for view in participant.views:
            if own := [p for p in pipelines if view.source in ("", p.steps[0].key)]:
                _participant(cost, view, own)
    if cohort:
        named = [len(p.feature_names) for p in participants[:1] if isinstance(p, ScanParticipant)]
        voxels = cohort.study.evaluation.features == "voxel"
        _group(cost, cohort, MANY_FEATURES if voxels else max(named, default=_REGIONS))
    return cost

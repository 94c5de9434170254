"""Null studies of simulated time series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.neighbors import KNeighborsClassifier

from calibration.measurements import ALPHA, Row, has_rejection
from calibration.scan_rows import CORRECTIONS
from calibration.series_analysis import (
    STEP_VARIANTS,
    Analysis,
    ParticipantScores,
    build_matrices,
    score_participants,
)
from calibration.series_data import VOXEL_COUNT, Participant, add_artifacts, simulate_runs
from calibration.series_designs import DESIGNS
from prepsig.models.cva import cva
from prepsig.models.estimator import Estimator
from prepsig.models.feat import feat
from prepsig.models.glm import glm
from prepsig.models.lda import lda
from prepsig.models.logistic import logistic
from prepsig.models.naive_bayes import naive_bayes
from prepsig.models.svm import svm
from prepsig.stats.group import get_default_level
from prepsig.stats.inference import compute_permutation_test

BEST_CVA = tuple(partial(cva, components=count) for count in (2, 5, 10))
MODELS = {
    "glm, cva": ((glm,), BEST_CVA[:1], BEST_CVA[-1:]),
    "glm, feat, best cva": ((glm,), (feat,), BEST_CVA),
    "glm, best cva": ((glm,), BEST_CVA),
    "best cva": (BEST_CVA,),
    "glm": ((glm,),),
    "lda, svm": ((lda,), (svm,)),
    "four classifiers": ((lda,), (svm,), (logistic,), (naive_bayes,)),
    "nearest neighbors": ((partial(Estimator(KNeighborsClassifier(), None, 0)),),),
}


@dataclass(frozen=True)
class Simulation:
    """A study of ``participant_count`` participants under one of ``DESIGNS``."""

    design: str
    drift: str
    participant_count: int = 1
    voxel_count: int = VOXEL_COUNT
    has_artifacts: bool = False

    def simulate_participants(self, seed: int, effects: Any = 0.0) -> list[Participant]:
        """The noise depends on ``seed`` only. ``effects`` is one value, or one a participant."""
        design, participants = DESIGNS[self.design], []
        rng = np.random.default_rng([seed, 1])
        for effect in np.broadcast_to(effects, self.participant_count):
            timings = design.draw_runs(rng, np.random.default_rng([seed, 2]))
            runs = simulate_runs(rng, timings, self.drift, effect, self.voxel_count)
            participant = Participant(timings, runs)
            if self.has_artifacts:
                participant = add_artifacts(rng, participant, design.classes)
            participants.append(participant)
        return participants


def find_rejections(
    scores: Sequence[ParticipantScores],
    analysis: Analysis,
    seed: int,
    null_count: int | None = None,
) -> dict[str, Any]:
    """Return the rejections among the first ``null_count`` pipelines, or all, by each measure.

    A correction other than the default, and each pipeline alone, have one rejection a score.
    """
    # The population level only raises p-values, so the other measures use the sample level.
    matrices = build_matrices(scores, analysis, seed, "sample")
    weights = 0.5 ** np.random.default_rng(seed).permutation(len(scores[0].metrics))
    tests = {name: compute_permutation_test(m, weights=weights) for name, m in matrices.items()}
    outcomes = {}
    for name, matrix in build_matrices(scores, analysis, seed).items():
        p_corrected = compute_permutation_test(matrix).p_corrected
        outcomes[f"p_corrected, {name}"] = has_rejection(p_corrected[:null_count])
    if get_default_level(len(scores)) == "population":
        for name, test in tests.items():
            outcomes[f"sample level, {name}"] = has_rejection(test.p_corrected[:null_count])
    for column in (*CORRECTIONS[1:], "p_weighted"):
        outcomes[column] = [has_rejection(getattr(t, column)[:null_count]) for t in tests.values()]
    alone = [test.p_uncorrected[:null_count] <= ALPHA for test in tests.values()]
    outcomes["p_uncorrected of one pipeline"] = np.concatenate(alone)
    outcomes["fraction n/a"] = tests["accuracy"].suspect.mean()
    if null_count:
        outcomes["power"] = has_rejection(tests["accuracy"].p_corrected[null_count:])
    return outcomes


def run_null_study(
    simulation: Simulation, analysis: Analysis, is_partial: bool, rng: Generator, index: int
) -> dict[str, Any]:
    """With artifacts, successive studies take successive pairs of ``STEP_VARIANTS``.

    In a partial null, a further variant reads the same noise with a strong response.
    """
    seed = int(rng.integers(2**31))
    if simulation.has_artifacts:
        analysis = replace(analysis, variants=STEP_VARIANTS[index % 3 :: 3])
    scores = score_participants(simulation.simulate_participants(seed), analysis, seed)
    if not is_partial:
        return find_rejections(scores, analysis, seed)
    responders = simulation.simulate_participants(seed, 3.0)
    further = score_participants(
        responders, replace(analysis, variants=analysis.variants[-1:]), seed
    )
    joined = [
        ParticipantScores(
            a.family, np.vstack([a.metrics, b.metrics]), np.hstack([a.drift, b.drift])
        )
        for a, b in zip(scores, further, strict=True)
    ]
    return find_rejections(joined, analysis, seed, len(scores[0].metrics))


def _make_row(
    family: str,
    design: str,
    drift: str,
    participant_count: int = 1,
    models: str = "glm, cva",
    study_count: int = 100,
    has_artifacts: bool = False,
    is_partial: bool = False,
    **options: int,
) -> Row:
    voxel_count = VOXEL_COUNT if has_artifacts else 40
    simulation = Simulation(design, drift, participant_count, voxel_count, has_artifacts)
    options = {"voxels_per_feature": 5 if has_artifacts else 1} | options
    analysis = Analysis(MODELS[models], classes=DESIGNS[design].classes, **options)
    parts = [design, f"{drift} drift", models, "cv" if analysis.folds else "npairs"]
    if participant_count > 1:
        parts.append(f"{participant_count} participants")
    if is_partial:
        parts.append("partial null")
    run_study = partial(run_null_study, simulation, analysis, is_partial)
    return Row(family, "; ".join(parts), study_count, run_study)


def _list_block_rows() -> list[Row]:
    make_row = partial(_make_row, "fMRI block designs")
    designs = [
        "alternating, long blocks",
        "counterbalanced",
        "jittered, one run short",
        "single run",
        "random orders",
        "one random order",
        "one order, jittered rests",
        "order AABB",
        "order AABBBBBBAA",
        "order AAAAABBBBB",
        "8 runs of two blocks",
    ]
    drifts = ("run", "recurring")
    return [
        *(make_row("alternating", drift, study_count=200) for drift in drifts),
        *(make_row(design, drift) for design in designs for drift in drifts),
        make_row("single run", "quadratic"),
        make_row("order AABBBBBBAA", "quadratic"),
        *(make_row(name, "run and recurring") for name in DESIGNS if name.startswith("12 runs")),
    ]


def _list_group_rows() -> list[Row]:
    make_row = partial(_make_row, "fMRI groups", models="glm, best cva", permutations=99)
    return [
        make_row("alternating", "run", 4, models="glm, cva", study_count=200),
        make_row("alternating", "run", 6),
        make_row("alternating", "recurring", 10),
        make_row("counterbalanced", "recurring", 6),
        make_row("jittered, one run short", "recurring", 6),
        make_row("single run", "quadratic", 6),
        make_row("one random order", "recurring", 6),
        make_row("one order, jittered rests", "recurring", 6),
        make_row("order AAAAABBBBB", "recurring", 6, models="glm"),
    ]


def _list_step_rows() -> list[Row]:
    options = {"has_artifacts": True, "models": "glm, feat, best cva", "permutations": 99}
    make_row = partial(_make_row, "fMRI steps and trials", **options)
    trial_designs = [name for name in DESIGNS if name.startswith("trials") and "4 runs" not in name]
    return [
        make_row("alternating", "run", voxels_per_feature=1),
        make_row("counterbalanced", "recurring"),
        make_row("jittered, one run short", "run"),
        make_row("single run", "quadratic"),
        make_row("order AABB", "run"),
        make_row("random orders", "run", is_partial=True),
        *(make_row(design, "run") for design in trial_designs),
        make_row("trials, in fours", "recurring"),
        make_row("three classes, cyclic", "run", models="best cva"),
        make_row("four classes, random orders", "run", models="best cva"),
        make_row("counterbalanced", "recurring", 6, models="glm, best cva"),
        make_row("trials, alternating", "run", 4, models="glm"),
        make_row("trials, one list with misses", "recurring", 4, models="glm"),
        make_row("three classes, cyclic", "recurring", 3, models="best cva"),
    ]


def _list_cross_validation_rows() -> list[Row]:
    options = {"has_artifacts": True, "models": "glm, best cva", "folds": 5, "permutations": 99}
    make_row = partial(_make_row, "fMRI cross-validation and classifiers", **options)
    make_classifier_row = partial(make_row, models="four classifiers", voxels_per_feature=10)
    return [
        make_row("alternating", "run", models="glm, feat, best cva"),
        make_row("4 runs, alternating", "run"),
        make_row("4 runs, order AABB", "recurring"),
        make_row("4 runs, two with one class", "run"),
        make_row("4 runs, three classes", "run", models="best cva"),
        make_row("8 runs, random orders", "recurring"),
        make_row("8 runs, one order", "recurring"),
        make_row("single run", "quadratic"),
        make_row("trials, 4 runs", "run", is_partial=True),
        make_row("4 runs, counterbalanced", "recurring", 4, models="glm"),
        make_row("trials, one list with misses", "recurring", 4, models="glm"),
        make_row("order AABB", "recurring", models="nearest neighbors", permutations=19),
        make_classifier_row("jittered, one run short", "run"),
        make_classifier_row("single run", "quadratic"),
        make_classifier_row("trials, 4 runs", "run"),
        make_classifier_row("counterbalanced", "recurring", 3),
        make_classifier_row("alternating", "run", folds=0),
        make_classifier_row("trials, in fours", "recurring", folds=0),
        make_classifier_row("three classes, cyclic", "run", models="lda, svm", folds=0),
    ]


def list_rows() -> list[Row]:
    return [
        *_list_block_rows(),
        *_list_group_rows(),
        *_list_step_rows(),
        *_list_cross_validation_rows(),
    ]

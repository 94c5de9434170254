"""The cohort's stored scores, joined across participants. Only ``sub-*/`` is read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.bold.drift import confounded
from prepsig.plan.reach import compute_smallest_p, draw_group_signs, tied_in_all
from prepsig.plan.types import Cohort
from prepsig.results.manifest import load_results
from prepsig.results.spill import spilling
from prepsig.stats.group import build_group_matrix, group_mean, group_picks
from prepsig.stats.inference import ScoreMatrix
from prepsig.stats.npairs import METRICS


@dataclass(frozen=True)
class Scores:
    """``matrix`` is the group's score matrix.

    ``metrics`` has participants × pipelines for each metric of the scheme, with the true labels.
    ``p_corrected`` is that shape too, from each one's own relabellings; NaN without a valid test.
    ``apart`` is participants × pipelines × that of ``Scored``.
    """

    matrix: ScoreMatrix
    smallest_p: float
    families: list[str]
    metrics: dict[str, Floats]
    p_corrected: Floats
    own_smallest_p: Floats
    own_confounded: Bools
    apart: Floats

    @property
    def confounded(self) -> Bools:
        """The pipelines that could succeed on drift."""
        return ~self.matrix.is_valid


def load_scores(cohort: Cohort, output_dir: Path, scratch: Path) -> Scores:
    """One participant's relabellings are in memory at a time. The rest wait in ``scratch``."""
    assert cohort.study.design is not None
    inference, classes = cohort.study.inference, len(cohort.study.design.names)
    assert inference.score is not None
    truth, families, ties, apart, own_p, own_confounded = [], [], [], [], [], []
    with spilling(scratch) as tested, spilling(scratch) as drift:
        for label, key in cohort.keys.items():
            stored = load_results(output_dir, label, key, cohort.pipelines)
            metrics = np.array([result.arrays["metrics"] for result in stored])
            tested.append(metrics[:, METRICS.index(inference.score)].T.copy())
            drift.append(own := np.stack([result.arrays["drift"] for result in stored], axis=1))
            own_confounded.append(confounded(own))
            truth.append(metrics[..., 0].copy())
            apart.append(np.array([result.arrays["apart"] for result in stored]))
            families.append(stored[0].about["family"])
            ties.append(np.isin(np.arange(metrics.shape[-1]), stored[0].about["like_truth"]))
        picks = group_picks(families, list(map(len, ties)), inference.permutations, inference.seed)
        drifting, signs = confounded(group_mean(drift, picks)), draw_group_signs(cohort)
        matrix = build_group_matrix(tested, picks, drifting, inference.score, classes, signs)
        for values, is_confounded in zip(tested, own_confounded, strict=True):
            rows = np.arange(len(values))[:, None]
            single = build_group_matrix(
                [values], rows, is_confounded | drifting, inference.score, classes
            )
            own_p.append(single.compute_corrected_p(inference.correction))
    measured = METRICS[:2] if cohort.study.evaluation.scheme == "cv" else METRICS
    return Scores(
        matrix,
        compute_smallest_p(cohort, tied_in_all(ties, picks)),
        families,
        {name: np.array([own[:, METRICS.index(name)] for own in truth]) for name in measured},
        np.array(own_p),
        np.array([own.mean() for own in ties]),
        np.array(own_confounded),
        np.array(apart),
    )

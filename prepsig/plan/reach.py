"""The smallest p that a plan can give, from the very relabellings that its run will draw."""

from collections.abc import Sequence

import numpy as np

from prepsig.arrays import Bools, Floats, Ints
from prepsig.bold.relabelling import draw
from prepsig.plan.evaluation import scan_design
from prepsig.plan.types import BoldParticipant, Cohort, Participant
from prepsig.stats.group import group_picks
from prepsig.stats.inference import correct_smallest_p
from prepsig.stats.permutations import like_truth
from prepsig.stats.population import draw_sign_flips
from prepsig.study.evaluation import get_score_type
from prepsig.study.pipelines import choices_of


def tied_in_all(ties: Sequence[Bools], picks: Ints) -> Bools:
    """The group's permutations in which every participant's labelling is like the truth."""
    return np.asarray(np.all([own[pick] for own, pick in zip(ties, picks.T, strict=True)], axis=0))


def draw_group_signs(cohort: Cohort) -> Floats | None:
    """Return the sign flips of participants, which a cluster shares; None if the test has none."""
    if not cohort.is_population_level:
        return None
    inference = cohort.study.inference
    return draw_sign_flips(cohort.unit_count, inference.permutations, inference.seed)[
        :, cohort.unit_codes
    ]


def compute_smallest_p(cohort: Cohort, ties: Bools) -> float:
    """Compute the p-value of a perfect score from ``group_ties``, after correction."""
    signs = draw_group_signs(cohort)
    p = max(float(ties.mean()), 0 if signs is None else 1 / len(signs))
    score_types = (get_score_type(model, "") for model in choices_of(cohort.pipelines, "model"))
    return correct_smallest_p(p, cohort.study.inference.correction, score_types)


def group_ties(cohort: Cohort, participants: Sequence[Participant] = ()) -> Bools:
    """Which labellings must score as the truth, the first, does. Their share is the smallest p."""
    study, inference = cohort.study, cohort.study.inference
    if not study.of_series:
        return like_truth(scan_design(study, cohort.samples, inference.permutations).labellings)
    draws = [draw(p.segments, p.draw) for p in participants if isinstance(p, BoldParticipant)]
    families, ties = [own.family for own in draws], [own.like_truth for own in draws]
    picks = group_picks(families, list(map(len, ties)), inference.permutations, inference.seed)
    return tied_in_all(ties, picks)

"""From participants' own relabellings to permutations of the whole group."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from prepsig.arrays import Bools, Floats, Ints
from prepsig.stats.inference import ScoreMatrix
from prepsig.stats.permutations import combine
from prepsig.stats.population import compute_sign_flip_matrix
from prepsig.stats.scores import DIRECTION, chance

Level: TypeAlias = Literal["population", "sample"]
MIN_POPULATION_SIZE = 6
DRIFT_REASON = "its filter leaves in a drift that the order of blocks nearly follows"


def get_default_level(participant_count: int) -> Level:
    return "population" if participant_count >= MIN_POPULATION_SIZE else "sample"


def group_picks(families: Sequence[str], sizes: Sequence[int], wanted: int, seed: int) -> Ints:
    """(1 + Z) × participants: the number of the labelling that each takes, the truth first.

    Participants of one family always take the same number.
    """
    _, first, member = np.unique(families, return_index=True, return_inverse=True)
    return combine([sizes[i] for i in first], wanted, seed)[:, member]


def group_mean(values: Sequence[Floats], picks: Ints) -> Floats:
    """(1 + Z) × …: the mean over participants, whose ``values`` are labellings × …."""
    total = np.zeros((len(picks), *values[0].shape[1:]))
    for own, pick in zip(values, picks.T, strict=True):
        total += own[pick]
    return total / len(values)


def score_matrix(values: Floats, score: str, classes: int = 2) -> Floats:
    """From a time series' labellings × pipelines of one score, the matrix that is tested.

    A drift can make halves predict each other worse than chance under nearly every relabelling:
    in counterbalanced runs, or when it is curved and the halves are of one run. A truth at chance
    would then stand out. So a pipeline's null that averages below chance is lifted to it.
    """
    matrix = DIRECTION[score] * values
    matrix[1:] += np.maximum(DIRECTION[score] * chance(score, classes) - matrix[1:].mean(axis=0), 0)
    return matrix


def build_group_matrix(
    values: Sequence[Floats],
    picks: Ints,
    is_confounded: Bools,
    score: str,
    class_count: int = 2,
    signs: Floats | None = None,
) -> ScoreMatrix:
    """Build the matrix that is tested for a group of time series.

    Parameters
    ----------
    values : sequence of ndarray of shape (n_labellings, n_pipelines)
        Each participant's ``score``, the observed labels first.
    picks : ndarray of shape (1 + n_permutations, n_participants)
        From ``group_picks``.
    is_confounded : ndarray of shape (n_pipelines,)
        The pipelines that could succeed on drift alone, and so have no valid test.
    score : str
    class_count : int
    signs : ndarray of shape (1 + n_sign_flips, n_participants), optional
        From ``draw_sign_flips``, for a test at the population level.
    """
    secondary = None
    if signs is not None:
        matrices = (score_matrix(participant, score, class_count) for participant in values)
        effects = np.array([matrix[0] - matrix[1:].mean(axis=0) for matrix in matrices])
        secondary = compute_sign_flip_matrix(effects, signs)
    scores = score_matrix(group_mean(values, picks), score, class_count)
    return ScoreMatrix(scores, np.where(is_confounded, DRIFT_REASON, ""), secondary, score)

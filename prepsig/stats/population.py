"""Inference from participants' effects to the population that they were sampled from."""

import numpy as np
from scipy.special import betaincinv

from prepsig.arrays import Floats
from prepsig.stats.corrections import ALPHA, TIE
from prepsig.stats.permutations import combine

WINSORIZING_QUANTILE = 0.75


def draw_sign_flips(participant_count: int, flip_count: int, seed: int) -> Floats:
    """Return distinct rows of ±1 for each participant, all +1 first; all rows if they are fewer."""
    return 1.0 - 2 * combine([2] * participant_count, flip_count, seed)


def compute_sign_flip_matrix(effects: Floats, signs: Floats) -> Floats:
    """Compute each pipeline's standardized sum of effects under each row of ``signs``.

    Effects are winsorized in size, so that a few strong responders count no more than the next.
    That is blind to their signs, which keeps the test exact.

    Parameters
    ----------
    effects : ndarray of shape (n_participants, n_pipelines)
        Each participant's score minus its expectation under the null.
    signs : ndarray of shape (1 + n_sign_flips, n_participants)
    """
    effects = np.where(np.abs(effects) > TIE, effects, 0)
    limits = np.quantile(np.abs(effects), WINSORIZING_QUANTILE, axis=0, method="lower")
    effects = np.clip(effects, -limits, limits)
    norms = np.linalg.norm(effects, axis=0)
    return np.asarray(signs @ effects / np.where(norms > 0, norms, np.inf))


def compute_prevalence_bound(significant_count: int, tested_count: int) -> float:
    """Compute the 95% lower bound on the fraction of the population that has an effect.

    ``significant_count`` of ``tested_count`` participants were significant at ``ALPHA``.
    """
    if not significant_count:
        return 0.0
    rate = betaincinv(significant_count, tested_count - significant_count + 1, ALPHA)
    return max(0.0, float(rate - ALPHA) / (1 - ALPHA))

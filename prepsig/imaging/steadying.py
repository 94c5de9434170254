"""Taking the jitter of estimation out of a sequence of poses, and leaving its jumps."""

import numpy as np

from prepsig.arrays import Floats
from prepsig.imaging.motions import amounts_of, moved_by

_ROUNDS = 30
_SMALLEST_MM2 = 1e-6


def steadied(poses: Floats, errors_mm2: Floats, motions: Floats) -> Floats:
    """The posterior mean of (n, 4, 4) ``poses`` with (n, motions) variances, for a random walk.

    Each step of the walk has a variance of its own, found by expectation-maximisation (Tipping
    2001). So a step that the errors can explain shrinks away, and a larger one stays as it is.
    """
    measured = np.array([amounts_of(pose, motions) for pose in poses])
    precisions = np.eye(len(poses)) / (errors_mm2.T[:, None] + _SMALLEST_MM2)
    differences = np.diff(np.eye(len(poses)), axis=0)
    variances = np.mean((differences @ measured) ** 2, axis=1)
    for _ in range(_ROUNDS):
        prior = differences.T / (variances + _SMALLEST_MM2) @ differences
        covariances = np.linalg.inv(precisions + prior)
        mean = np.einsum("kij,jk->ik", covariances @ precisions, measured)
        doubt = np.diag(differences @ covariances.mean(axis=0) @ differences.T)
        variances = np.mean((differences @ mean) ** 2, axis=1) + doubt
    return np.array([moved_by(amounts, motions) for amounts in mean])

"""The rigid transform that maximises a score of the values that a volume has at given points."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize

from prepsig.arrays import Floats
from prepsig.imaging.motions import generators, moved_by
from prepsig.imaging.pyramid import Blurred

# From the values at n points and the trust in each, to a score and its n derivatives by the values.
Score: TypeAlias = Callable[[Floats, Floats], tuple[float, Floats]]

_MAX_STEPS = 40


def ascend(
    score: Score, volume: Blurred, points: Floats, start: Floats, tolerance_mm: float
) -> Floats:
    """Climb from ``start``, which takes ``points`` (4, n) to the world of ``volume``, by L-BFGS.

    The trust stays that of the start, so that nothing is gained by pushing points off the grid.
    """
    trust = volume.sample(start, points)[1]
    motions = generators(np.eye(3), points[:, :: 1 + points.shape[1] // 500])
    path = [np.full(6, np.inf), np.zeros(6)]

    def descent(amounts: Floats) -> tuple[float, Floats]:
        move = moved_by(amounts, motions)
        values, gradient = volume.linearised(start @ move, points)
        height, slopes = score(values, trust)
        by_entry = (gradient * slopes) @ points.T
        # The derivative of Cayley's transform M by the amount of G is (I + M) G (I + M) / 4.
        changes = start @ (np.eye(4) + move) @ motions @ (np.eye(4) + move) / 4
        return -height, -(changes[:, :3] * by_entry).sum(axis=(1, 2))

    def stop_if_still(amounts: Floats) -> None:
        path.append(amounts.copy())
        if np.linalg.norm(path[-1] - path[-3]) < tolerance_mm:
            raise StopIteration

    options = {"maxiter": _MAX_STEPS, "maxls": 6, "ftol": 0, "gtol": 0}
    found = minimize(
        descent, path[-1], jac=True, method="L-BFGS-B", callback=stop_if_still, options=options
    )
    return start @ moved_by(found.x, motions)


class Objective:
    """A ``score`` of ``volume`` as a function of the pose that maps ``points`` (4, n) into it."""

    def __init__(self, score: Score, volume: Blurred, points: Floats) -> None:
        self.score, self.volume, self.points = score, volume, points

    def evaluate(self, pose: Floats) -> float:
        return self.score(*self.volume.sample(pose, self.points))[0]

    def maximize(self, start: Floats, tolerance_mm: float) -> Floats:
        return ascend(self.score, self.volume, self.points, start, tolerance_mm)

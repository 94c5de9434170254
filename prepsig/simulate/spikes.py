"""Volumes spoilt by a jerk of the head, which also costs bands of slices some of their signal."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Floats
from prepsig.simulate.motion import PER_MM

JERK_MM, LOSS = (1.0, 2.0), (0.15, 0.4)
# How many bands there are, the share of the slices in each, and where in the stack they lie.
BANDS, BAND_WIDTH, BAND_PLACES = 2, 0.08, (0.2, 0.8)


@dataclass(frozen=True, eq=False)
class Spikes:
    """``jerks`` add to the motion (volumes × 6); ``loss`` is of signal (volumes × slices, 0–1)."""

    jerks: Floats
    loss: Floats

    @classmethod
    def draw(cls, rng: np.random.Generator, volumes: int, slices: int, share: float) -> "Spikes":
        """One is drawn for every volume, so that later draws do not depend on ``share``."""
        jerks = rng.normal(size=(volumes, 6))
        jerks *= rng.uniform(*JERK_MM, (volumes, 1)) / np.linalg.norm(jerks, axis=1, keepdims=True)
        width = max(1, round(BAND_WIDTH * slices))
        first = np.rint(rng.uniform(*BAND_PLACES, (volumes, BANDS, 1)) * (slices - width))
        banded = (first <= np.arange(slices)) & (np.arange(slices) < first + width)
        loss = np.max(banded * rng.uniform(*LOSS, (volumes, BANDS, 1)), axis=1)
        # The first volume is spared, since it defines rest.
        hit = np.r_[False, rng.permutation(volumes - 1) < np.ceil(round(share * volumes, 6))]
        return cls(hit[:, None] * jerks * PER_MM, hit[:, None] * loss)

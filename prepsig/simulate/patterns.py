"""Where a BOLD phantom's time courses act: a weight for each voxel of the EPI, at rest."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Floats
from prepsig.simulate.design import EVENT_TYPES
from prepsig.simulate.epi import Epi
from prepsig.simulate.waves import draw_waves, waves_on
from prepsig.simulate.zones import CODES, COMMON, CSF, FIRST_PART, GREY, NETWORKS, WHITE

FLUCTUATIONS = 3
# The mean weight of physiology in CSF, white and grey matter, and the share by which it varies.
PHYSIOLOGY = (1.0, 0.25), (0.8, 0.25), (0.35, 0.8)


@dataclass(frozen=True, eq=False)
class Patterns:
    """``active`` is the planted region, and ``trials`` holds what each trial type drives."""

    brain: np.ndarray
    active: Floats
    trials: dict[str, Floats]
    networks: list[Floats]
    physiology: Floats

    @classmethod
    def draw(cls, rng: np.random.Generator, epi: Epi, types: tuple[str, ...]) -> "Patterns":
        tissues = [epi.share(codes) for codes in (CODES == CSF, CODES == WHITE, CODES >= GREY)]
        brain = np.sum(tissues, axis=0) >= 0.5

        def scaled(shares: Floats) -> Floats:
            """The strongest voxel is 1, so that an effect keeps its size on any grid."""
            shares = shares * brain
            return shares / max(shares.sum(axis=0).max(), 1e-6)

        def region(codes: np.ndarray) -> Floats:
            return scaled(epi.share(codes)[None])[0]

        if types == EVENT_TYPES:
            active, common = region(CODES >= FIRST_PART), region(CODES == COMMON)
            driven = np.array([common, common + active])
        else:
            parts = FIRST_PART + np.arange(len(types))
            driven = scaled(np.array([epi.share(part == CODES) for part in parts]))
            active = driven.sum(axis=0)
        trials = dict(zip(types, driven, strict=True))
        networks = [region(codes) for codes in NETWORKS]
        return cls(brain, active, trials, networks, _draw_physiology(rng, epi, tissues))


def _draw_physiology(rng: np.random.Generator, epi: Epi, tissues: list[Floats]) -> Floats:
    """Independent fluctuations of unit variance, so weighted, add to about that in CSF."""
    weights = np.zeros((FLUCTUATIONS, *epi.grid.shape), np.float32)
    for share, (mean, variation) in zip(tissues, PHYSIOLOGY, strict=True):
        waves = waves_on(epi.grid, draw_waves(rng, FLUCTUATIONS, (60, 150)))
        weights += share * mean * (1 + variation * waves)
    return weights / FLUCTUATIONS**0.5

"""A tracer like [11C]DASB: one tissue compartment in each region, fed by one plasma curve."""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from prepsig.arrays import Floats
from prepsig.simulate.regions import REGIONS

FRAME_DURATION_S = np.repeat([10, 20, 30, 60, 120, 300, 600], [6, 3, 6, 5, 5, 8, 3])
FRAME_START_S = np.cumsum(FRAME_DURATION_S) - FRAME_DURATION_S
DECAY_PER_S = np.log(2) / 1221.8
# One over the share of the carbon-11 that is left, averaged over each frame.
DECAY_FACTOR = np.exp(DECAY_PER_S * FRAME_START_S) / exprel(-DECAY_PER_S * FRAME_DURATION_S)

# Plasma is a sum of exponentials that starts at 0 when the tracer arrives.
DOSE_MBQ, ARRIVAL_S = 600.0, 5.0
PLASMA_BQ_PER_ML = np.array([-65300, 60000, 4000, 1300])
PLASMA_PER_MIN = np.array([4, 1.5, 0.1, 0.012])
REFERENCE_K1, REFERENCE_K2_PER_MIN = 0.55, 0.06


@dataclass(frozen=True, eq=False)
class Kinetics:
    """``r1`` and ``bp_nd`` have a value for each of REGIONS; the rates are the reference's."""

    r1: Floats
    bp_nd: Floats
    reference_k1: float
    reference_k2: float

    @classmethod
    def of_participant(cls, rng: np.random.Generator) -> "Kinetics":
        r1, bp_nd = np.array([(region.r1, region.bp_nd) for region in REGIONS]).T
        population = cls(r1, bp_nd, REFERENCE_K1, REFERENCE_K2_PER_MIN)
        return population._varied(rng, overall=0.1, regional=0.06)

    def of_scan(self, rng: np.random.Generator, occupancy_percent: float) -> "Kinetics":
        day = self._varied(rng, overall=0.04, regional=0.02)
        bp_nd = day.bp_nd * (1 - occupancy_percent / 100)
        return Kinetics(day.r1, bp_nd, day.reference_k1, day.reference_k2)

    @property
    def k2(self) -> Floats:
        """Per minute. All regions have the reference's K1/k2, as reference models assume."""
        return self.r1 * self.reference_k2

    def curves(self, dose_mbq: float) -> Floats:
        """The mean in Bq/mL over each frame (frames × regions), corrected for decay.

        dC/dt = K1 Cp − k C, with k = k2 / (1 + BP), turns each term exp(−λt) of the plasma into
        K1 (exp(−λt) − exp(−kt)) / (k − λ).
        """
        k = (self.k2 / (1 + self.bp_nd))[:, None]
        terms = (_frame_means(PLASMA_PER_MIN[None]) - _frame_means(k)) / (k - PLASMA_PER_MIN)
        k1 = self.r1 * self.reference_k1
        return dose_mbq / DOSE_MBQ * k1 * np.sum(PLASMA_BQ_PER_ML * terms, axis=-1)

    def _varied(self, rng: np.random.Generator, *, overall: float, regional: float) -> "Kinetics":
        """Scaled by log-normal factors with these standard deviations."""
        binding, k1, k2 = rng.lognormal(0, overall, 3)
        bp_nd = self.bp_nd * binding * rng.lognormal(0, regional, len(REGIONS))
        # Delivery is relative to the reference, so regions without binding keep theirs.
        r1 = self.r1 * rng.lognormal(0, regional / 2, len(REGIONS)) ** (self.bp_nd > 0)
        return Kinetics(r1, bp_nd, self.reference_k1 * k1, self.reference_k2 * k2)


def _frame_means(rates_per_min: Floats) -> Floats:
    """The mean over each frame of exp(−rate × time since arrival), with frames on a new axis."""
    start, end = (
        np.maximum(seconds - ARRIVAL_S, 0)[:, None, None] / 60
        for seconds in (FRAME_START_S, FRAME_START_S + FRAME_DURATION_S)
    )
    area = np.exp(-rates_per_min * start) * (end - start) * exprel(-rates_per_min * (end - start))
    return area / (FRAME_DURATION_S[:, None, None] / 60)

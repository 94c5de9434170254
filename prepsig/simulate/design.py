"""A BOLD run's trials, and the response to them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc

from prepsig.arrays import Floats

BLOCK_S = 16.0
EVENT_TYPES, EVENT_S, INTERVALS_S = ("a", "b"), 1.0, (4.0, 10.0)
# No trial starts later than this before the run's end, so that its response is seen to peak.
LAST_EVENT_S = 6.0
SHORTEST_EVENT_RUN_S = 2 * INTERVALS_S[1] + LAST_EVENT_S


@dataclass(frozen=True, eq=False)
class Trials:
    """``unit`` is the height of the response that counts as 1."""

    onsets_s: Floats
    duration_s: float
    types: np.ndarray
    unit: float

    @classmethod
    def blocks(
        cls, rng: np.random.Generator, run_s: float, block_s: float, types: tuple[str, ...]
    ) -> "Trials":
        """Rest and task in turn. The response to a long block settles at 1."""
        onsets_s = block_s * (1 + 2 * np.arange(block_count(run_s, block_s)))
        rounds = [rng.permutation(types) for _ in range(0, len(onsets_s), len(types))]
        return cls(onsets_s, block_s, np.concatenate(rounds)[: len(onsets_s)], 1)

    @classmethod
    def events(cls, rng: np.random.Generator, run_s: float) -> "Trials":
        """As many of each type, to within one. The response to a lone trial peaks at 1."""
        onsets_s = np.cumsum(rng.uniform(*INTERVALS_S, int(run_s / INTERVALS_S[0])).round(2))
        onsets_s = onsets_s[onsets_s <= run_s - LAST_EVENT_S]
        types = rng.permutation(np.resize(rng.permutation(EVENT_TYPES), len(onsets_s)))
        peak = _response(np.arange(0, 10, 0.01), EVENT_S).max()
        return cls(onsets_s, EVENT_S, types, float(peak))

    def response(self, trial_type: str, seconds: Floats) -> Floats:
        total = np.zeros_like(seconds)
        for onset_s in self.onsets_s[self.types == trial_type]:
            total += _response(seconds - onset_s, self.duration_s)
        return total / self.unit

    def table(self) -> dict[str, list[float] | list[str]]:
        return {
            "onset": self.onsets_s.tolist(),
            "duration": [self.duration_s] * len(self.types),
            "trial_type": self.types.tolist(),
        }


def usual_block_s(volumes: int, tr: float, conditions: int) -> float:
    """In whole volumes. Short runs get shorter blocks, to hold four, and two of each condition."""
    return tr * max(1, min(round(BLOCK_S / tr), volumes // max(8, 4 * conditions)))


def block_count(run_s: float, block_s: float) -> int:
    """Rounding must not cost a block that ends with the run."""
    return int(run_s / (2 * block_s) + 1e-9)


def _response(seconds: Floats, duration_s: float) -> Floats:
    """A trial that starts at 0, convolved with a double-gamma HRF whose area is 1."""
    since = np.maximum([seconds, seconds - duration_s], 0)
    start, end = (6 * gammainc(6, since) - gammainc(16, since)) / 5
    return start - end

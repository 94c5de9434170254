"""What a whole run yields: a contrast's percent signal change, or the connectivity of regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from prepsig.arrays import Floats
from prepsig.bold.blocks import PEAK_S, Segment
from prepsig.bold.events import BASELINE, PAUSE_S, Event, Timing
from prepsig.bold.filters import Filter
from prepsig.bold.samples import responses
from prepsig.errors import InputError

_MOST_NOISE = 20
"""Times the standard error that unfiltered, unrelated regressors would give."""
_DARKEST = 0.1
"""Of the brain's median. A percentage of less would swamp a region's mean."""
_HIGHEST_R = 1 - 1e-7


@dataclass(frozen=True)
class Contrast:
    """The mean response to the trial types ``first``, less that to the ``second``."""

    first: tuple[str, ...]
    second: tuple[str, ...]

    def weight(self, name: str) -> float:
        return (name in self.first) / len(self.first) - (name in self.second) / len(self.second)

    def lacking(self, timing: Timing) -> list[str]:
        """The trial types of which the run shows no response."""
        length = timing.volumes * timing.tr
        last = length - timing.tr - PEAK_S
        shown = {e.trial_type for e in _modelled(timing.events) if e.end >= 0 and e.onset <= last}
        if _idle_s(_modelled(timing.events), length) >= PAUSE_S:
            shown.add(BASELINE)
        return [name for name in (*self.first, *self.second) if name not in shown]

    def estimator(self, events: Sequence[Event], segment: Segment, filtered: Filter) -> Floats:
        """The weights of the unfiltered volumes that give the least-squares estimate."""
        events = _modelled(events)
        types = sorted({event.trial_type for event in events})
        regressors = np.column_stack(
            [responses([e for e in events if e.trial_type == t], segment).sum(1) for t in types]
        )
        wanted, passed = np.array([*map(self.weight, types)]), filtered.matrix[filtered.kept]
        design = np.column_stack([passed @ regressors, np.ones(len(passed))])
        weights = wanted @ np.linalg.pinv(design, 1e-9)[:-1] @ passed
        compared = wanted != 0
        least = (
            np.sum(wanted[compared] ** 2 / regressors[:, compared].var(axis=0)) / segment.volumes
        )
        unbiased = np.allclose(weights @ regressors, wanted, rtol=0, atol=1e-4)
        if not unbiased or weights @ weights > _MOST_NOISE**2 * least:
            raise InputError(
                "the contrast cannot be estimated: its trial types coincide with others, or the "
                "filter, confounds or censoring remove their response."
            )
        return np.asarray(weights)


def _modelled(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if event.trial_type != BASELINE]


def _idle_s(events: Sequence[Event], length: float) -> float:
    idle = clock = 0.0
    for event in [*sorted(events), Event(length, length, "")]:
        idle += max(min(event.onset, length) - clock, 0)
        clock = max(clock, event.end)
    return idle


def percent_change(values: Floats, weights: Floats, filtered: Filter) -> Floats:
    """Of each column's mean over the volumes kept; NaN where that is next to nothing."""
    rows = np.array([weights, filtered.kept / filtered.kept.sum()], values.dtype)
    effect, level = rows @ values
    typical = np.median(level)
    if not typical > np.median(np.abs(values[filtered.kept.argmax()] - level)):
        raise InputError("percent signal change needs intensities whose mean was not removed.")
    return np.asarray(100 * effect / np.where(level > _DARKEST * typical, level, np.nan))


def edge_names(regions: Sequence[str]) -> list[str]:
    return [f"{a}~{b}" for a, b in combinations(regions, 2)]


def connectivity(series: Floats, filtered: Filter) -> Floats:
    """Fisher's z for each pair of columns, in the order of ``edge_names``."""
    passed = filtered.matrix[filtered.kept] @ series
    with np.errstate(invalid="ignore", divide="ignore"):
        r = np.asarray(np.corrcoef(passed.T))[np.triu_indices(series.shape[1], 1)]
    return np.asarray(np.arctanh(r.clip(-_HIGHEST_R, _HIGHEST_R)))

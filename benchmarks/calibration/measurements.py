"""Rows of the calibration, their measurements, and the limits that these must meet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from numpy.random import Generator
from scipy.stats import binom, binomtest

from prepsig.arrays import Floats

ALPHA = 0.05
TAIL_PROBABILITY = 0.001
"""The probability that a true error rate of ``ALPHA`` exceeds its limit."""
MAX_POWER_LOSS = 0.05
POOLED = "all rows pooled"
ESTIMATES = ("power", "fraction n/a", "error without correction")
"""Outcomes of an error row that are reported and have no limit."""

Outcomes: TypeAlias = Mapping[str, Floats]
"""For each measure, one value or one vector of values a study."""


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One line of the results. ``kind`` is "error", "power", "population" or "estimate"."""

    family: str = ""
    row: str = ""
    measure: str
    kind: str
    study_count: int
    value: float
    minimum: float | None = None
    maximum: float | None = None
    baseline: float | None = None
    note: str = ""
    cpu_seconds: float = 0.0
    source_hash: str = ""

    @property
    def passed(self) -> bool:
        """False also for a ``value`` of NaN."""
        minimum = -np.inf if self.minimum is None else self.minimum
        maximum = np.inf if self.maximum is None else self.maximum
        return bool(minimum - 1e-9 <= self.value <= maximum + 1e-9)

    def compute_interval(self) -> tuple[float, float]:
        """Return the 95% Wilson interval of a rate."""
        test = binomtest(round(self.value * self.study_count), self.study_count)
        return tuple(test.proportion_ci(method="wilson"))


def compute_error_limit(study_count: int, tail_probability: float = TAIL_PROBABILITY) -> float:
    """Return the rate that a true rate of ``ALPHA`` exceeds with at most ``tail_probability``."""
    return float(binom.ppf(1 - tail_probability, study_count, ALPHA) / study_count)


def has_rejection(p_values: Any) -> bool:
    """Return whether any p-value is at most ``ALPHA``. NaN (n/a) is no rejection."""
    return bool((np.asarray(p_values, float) <= ALPHA).any())


def summarize_errors(
    outcomes: Outcomes, tail_probability: float = TAIL_PROBABILITY
) -> list[Measurement]:
    """Return each measure's rate. Of J pipelines' rates it is the largest, at a J-th the tail."""
    measurements = []
    for measure, values in outcomes.items():
        rates, is_error = values.mean(axis=0), not measure.endswith(ESTIMATES)
        limit = compute_error_limit(len(values), tail_probability / rates.size)
        measurements.append(
            Measurement(
                measure=measure,
                kind="error" if is_error else "estimate",
                study_count=len(values),
                value=float(rates.max()),
                maximum=limit if is_error else None,
                note=f"largest of {rates.size} rates" if rates.ndim else "",
            )
        )
    return measurements


def summarize_power(
    outcomes: Outcomes, doubled: Sequence[str] = (), exemptions: Mapping[str, str] | None = None
) -> list[Measurement]:
    """Compare pairs of (baseline, current) rejections.

    A measure in ``doubled`` needs twice the baseline's power, which counts as at least ``ALPHA``.
    One in ``exemptions`` has a reason in place of a target. Others may lose ``MAX_POWER_LOSS``.
    """
    measurements = []
    for measure, values in outcomes.items():
        baseline, power = map(float, values.mean(axis=0))
        minimum = 2 * max(baseline, ALPHA) if measure in doubled else baseline - MAX_POWER_LOSS
        exemption = (exemptions or {}).get(measure, "")
        measurements.append(
            Measurement(
                measure=measure,
                kind="power",
                study_count=len(values),
                value=power,
                minimum=None if exemption else max(minimum, 0),
                baseline=baseline,
                note=exemption or ("must double" if measure in doubled else ""),
            )
        )
    return measurements


@dataclass(frozen=True)
class Row:
    """A design. ``run_study(rng, index)`` returns one study's outcome for each measure.

    A row that ``is_exhaustive`` enumerates its designs, so ``--scale`` cannot add studies.
    """

    family: str
    name: str
    study_count: int
    run_study: Callable[[Generator, int], Mapping[str, Any]]
    summarize: Callable[[Outcomes], list[Measurement]] = summarize_errors
    is_exhaustive: bool = False

    @property
    def title(self) -> str:
        return f"{self.family}: {self.name}"

    def scale_study_count(self, scale: float) -> "Row":
        scale = min(scale, 1) if self.is_exhaustive else scale
        return replace(self, study_count=max(round(scale * self.study_count), 2))

    def run_studies(self, indices: Iterable[int]) -> list[Mapping[str, Any]]:
        """Seeds depend on the title and the index only, so rows are independent."""
        key = crc32(self.title.encode())
        return [self.run_study(np.random.default_rng([key, index]), index) for index in indices]

    def measure_studies(self, studies: Sequence[Mapping[str, Any]]) -> list[Measurement]:
        outcomes = {name: np.array([each[name] for each in studies], float) for name in studies[0]}
        return [replace(m, family=self.family, row=self.name) for m in self.summarize(outcomes)]


def pool_errors(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Pool each measure over a family's rows. That detects a small excess in all of them."""
    groups = defaultdict(list)
    for each in measurements:
        if each.kind == "error" and not each.note:
            groups[each.family, each.measure].append(each)
    pooled = []
    for group in groups.values():
        count = sum(each.study_count for each in group)
        rejection_count = sum(round(each.value * each.study_count) for each in group)
        pooled.append(
            replace(
                group[0],
                row=POOLED,
                study_count=count,
                value=rejection_count / count,
                maximum=compute_error_limit(count),
                cpu_seconds=0.0,
                source_hash=" ".join(sorted({each.source_hash for each in group})),
            )
        )
    return pooled

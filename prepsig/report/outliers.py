"""The numbers of quality control, and which participants they flag."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

FEWEST = 5
"""Participants who make a cohort to compare with."""
ROBUST_Z = 3.5
_MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Measure:
    """``worse`` is 1 if high is bad, −1 if low is, and 0 if both are.

    The cohort's SD counts as ``least_sd`` at least, so that a uniform one flags no trifle.
    """

    name: str
    unit: str
    digits: int
    worse: int
    least_sd: float
    limit: float | None = None

    def harm(self, difference: float) -> float:
        return self.worse * difference or abs(difference)

    def text(self, value: float) -> str:
        return f"{value:.{self.digits}f}{self.unit}"


MEASURES = {
    "mean_fd": Measure("mean displacement", " mm", 2, 1, 0.04, 0.5),
    "max_fd": Measure("largest displacement", " mm", 1, 1, 0.5, 5),
    "pet_fd": Measure("largest displacement", " mm", 1, 1, 1, 10),
    "tsnr": Measure("temporal SNR", "", 0, -1, 4, 15),
    "mask_ml": Measure("mask volume", " mL", 0, 0, 100),
    "agreement": Measure("match to T1w", "", 2, -1, 0.025, 0.4),
    "template": Measure("match to template", "", 2, -1, 0.015, 0.75),
    "brain_ml": Measure("brain volume", " mL", 0, 0, 100),
    "lesion_ml": Measure("lesion volume", " mL", 0, 1, 5, 5),
    "asymmetry": Measure("left-right asymmetry", "%", 0, 1, 3, 15),
    "cerebellum_ml": Measure("cerebellar volume", " mL", 0, 0, 12),
    "cerebellum_omitted": Measure("cerebellum outside mask", "%", 0, 1, 2.5, 10),
    "bias_gain": Measure("bias gain", "", 1, 1, 0.2, 2.5),
    "unmeasured": Measure("unmeasured target volume", "%", 0, 1, 3, 5),
    "unmeasured_reference": Measure("unmeasured reference volume", "%", 0, 1, 5, 20),
    "misfit": Measure("fit residual", "%", 1, 1, 1, 20),
    "faults": Measure("failed fits", "%", 1, 1, 1, 25),
}


@dataclass(frozen=True)
class Judged:
    """``excess`` is over 1 if there is a ``reason`` for a flag."""

    excess: float
    reason: str


def judge(measure: Measure, values: Mapping[str, float]) -> dict[str, Judged]:
    """Each participant's value, against the measure's limit and the cohort's median."""
    median = float(np.median(every := np.array(list(values.values()))))
    sd = max(_MAD_TO_SD * float(np.median(np.abs(every - median))), measure.least_sd)
    judged = {}
    for name, value in values.items():
        z = (value - median) / sd * (len(values) >= FEWEST)
        found = {f"the median is {measure.text(median)}": measure.harm(z) / ROBUST_Z}
        if measure.limit:
            ratio = (max(value, 1e-9) / measure.limit) ** measure.worse
            found[f"the limit is {measure.text(measure.limit)}"] = ratio
        against = " and ".join(text for text, excess in found.items() if excess > 1)
        reason = against and f"{measure.name} {measure.text(value)}, where {against}"
        judged[name] = Judged(max(found.values()), reason)
    return judged

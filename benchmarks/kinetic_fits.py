"""How often each kinetic option fails on real TACs, and its bias on exact ones.

    python benchmarks/kinetic_fits.py BIDS_DIR [BIDS_DIR ...]

Each dataset needs regional TACs with FreeSurfer's names under ``derivatives/``.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.integrate import odeint

from prepsig.pet.curves import Curves, RegionTable
from prepsig.pet.frames import Frames
from prepsig.plan.kinetic_model import KineticModel
from prepsig.plan.planner import make_plan
from prepsig.study.choosing import choose
from prepsig.study.extras import MapParameters
from prepsig.study.pipelines import choices_of
from prepsig.study.schema import packaged
from prepsig.study.steps import KINETIC

OPTIONS = [*packaged("default-pet")["steps"]["kinetic"], "logan", "srtm2", "mrtm2", "srtm", "mrtm"]
CHOICES = choose(KINETIC, OPTIONS, MapParameters)
TRUE_BP, TRUE_K2_PRIME = np.array([0.3, 1.0, 2.0]), 0.06


def measure_failure_rates(bids_directory: Path) -> dict[str, list[float]]:
    """Return, for each set of TACs, each option's percentage of failed cortical fits.

    Scans are fitted to their own ends, as a dataset may hold several studies.
    """
    plan = make_plan(bids_directory, group=False)
    rates = {}
    for tacs in choices_of(plan.cohort.pipelines, "tacs"):
        failed = [[] for _ in CHOICES]
        for participant in plan.participants:
            for scan in participant.scans:
                curves = RegionTable(*tacs.function(scan)).select(**dict(participant.patterns))
                for statuses, choice in zip(failed, CHOICES, strict=True):
                    model = KineticModel.create(choice, None, curves.frames)
                    statuses.extend(model.fit(curves).status > 0)
        rates[f"{bids_directory.name} {tacs.label}"] = [100 * np.mean(each) for each in failed]
    return rates


def measure_biases() -> list[str]:
    """Return each option's percent error of BP on noiseless one-tissue TACs of 90 minutes."""
    durations = np.repeat([30, 60, 120, 300], [6, 3, 2, 16])
    frames = Frames(np.cumsum(durations) - durations, durations)
    efflux = TRUE_K2_PRIME / (1 + np.r_[0, TRUE_BP])

    def compute_slope(tissue: np.ndarray, t: float) -> np.ndarray:
        return 100 * t * np.exp(-t) + 8 * (np.exp(-0.02 * t) - np.exp(-t)) - efflux * tissue

    reference, *tacs = odeint(compute_slope, np.zeros(4), np.r_[0, frames.mid / 60])[1:].T
    curves = Curves(frames, ("a", "b", "c"), np.array(tacs), reference, tacs[-1])
    biases = []
    for choice in CHOICES:
        result = KineticModel.create(choice, None, frames).fit(curves)
        bp = result["suvr"] - 1 if "suvr" in result else result["bp_nd"]
        biases.append(", ".join(f"{round(error):+d}" for error in 100 * (bp / TRUE_BP - 1)))
    return biases


if __name__ == "__main__":
    columns = {}
    for argument in sys.argv[1:]:
        rates = measure_failure_rates(Path(argument))
        columns |= {name: [f"{rate:.1f}" for rate in each] for name, each in rates.items()}
    columns["Error of BP = 0.3, 1, 2 (%)"] = measure_biases()
    print(f"| Option | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for choice, *cells in zip(CHOICES, *columns.values(), strict=True):
        print(f"| `{choice.label}` | {' | '.join(cells)} |")

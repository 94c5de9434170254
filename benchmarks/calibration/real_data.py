"""Loaders of the real datasets. Each reads its files once a process."""

import csv
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np

from prepsig.arrays import Floats, Ints
from prepsig.pet.curves import RegionTable
from prepsig.plan.kinetic_model import KineticModel
from prepsig.plan.planner import make_plan
from prepsig.study.choosing import choose
from prepsig.study.extras import MapParameters
from prepsig.study.pipelines import choices_of
from prepsig.study.schema import packaged
from prepsig.study.steps import KINETIC


@cache
def load_haxby(directory: Path) -> tuple[list[Floats], Floats]:
    """Return each run's volumes × brain voxels, and the block onsets in seconds, runs × 8."""
    mask = nib.load(next(directory.glob("derivatives/**/*_mask.nii.gz"))).get_fdata() > 0
    runs = [
        nib.load(p).get_fdata()[mask].T for p in sorted(directory.glob("sub-*/func/*_bold.nii*"))
    ]
    event_paths = sorted(directory.glob("sub-*/func/*_events.tsv"))
    return runs, np.array([np.loadtxt(path, skiprows=1, usecols=0) for path in event_paths])


@cache
def fit_kinetic_multiverse(directory: Path) -> tuple[Floats, Ints]:
    """Return pipelines × scans × regions, NaN where a fit fails, and each scan's participant.

    The pipelines are each set of TACs under the default kinetic options, and under ``mrtm2`` and
    ``srtm2`` with an estimated k2′, which often fail.
    """
    options = [*packaged("default-pet")["steps"]["kinetic"], "mrtm2", "srtm2"]
    choices, plan = choose(KINETIC, options, MapParameters), make_plan(directory, group=False)
    scans = [(i, p, scan) for i, p in enumerate(plan.participants) for scan in p.scans]
    features = []
    for tacs in choices_of(plan.cohort.pipelines, "tacs"):
        curves = [RegionTable(*tacs.function(s)).select(**dict(p.patterns)) for _, p, s in scans]
        for choice in choices:
            results = [KineticModel.create(choice, None, c.frames).fit(c) for c in curves]
            features.append([result[result.outcome_name] for result in results])
    return np.array(features), np.array([index for index, _, _ in scans])


@cache
def load_resting_state(directory: Path) -> tuple[list[Floats], Floats]:
    """Return each child's volumes × AAL regions, and each child's age."""
    series, ages = [], []
    for path in sorted(directory.glob("**/sub-*/timeseries_aal.csv")):
        series.append(np.loadtxt(path, delimiter=",").T)
        with path.with_name("phenotypic.csv").open(encoding="utf-8") as file:
            ages.append(float(next(csv.DictReader(file))["Age"]))
    if not series:
        raise FileNotFoundError(f"{directory} contains no sub-*/timeseries_aal.csv.")
    return series, np.array(ages)

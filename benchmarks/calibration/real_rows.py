"""Real nulls: real recordings under invented designs and random labels."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from calibration.measurements import Row
from calibration.real_data import fit_kinetic_multiverse, load_haxby, load_resting_state
from calibration.scan_data import Study
from calibration.scan_rows import CORRECTIONS, MIXED_MODELS, REGIONAL, make_null_row
from calibration.series_analysis import Analysis, score_participants
from calibration.series_data import Participant, make_block_timing
from calibration.series_designs import shuffle_order
from calibration.series_rows import find_rejections
from prepsig.arrays import Floats
from prepsig.bold.events import Event, Timing

SCAN_FAMILY, SERIES_FAMILY = "Real data, random labels", "Real data, invented designs"
REPETITION_TIME = 2.5
"""Of both the Haxby and the resting-state data."""
HAXBY_BLOCK_S = 22.5
POSITION_SPLITS = [(0, *positions) for positions in combinations(range(1, 8), 3)]
"""The 35 ways to divide a run's 8 block positions into two classes of 4."""

make_scan_row = partial(
    make_null_row, SCAN_FAMILY, model=MIXED_MODELS, measures=(*CORRECTIONS, REGIONAL)
)


def _find_series_rejections(
    rng: Generator, participants: Sequence[Participant], **options: int
) -> dict[str, Any]:
    seed, analysis = int(rng.integers(2**31)), Analysis(**options)
    return find_rejections(score_participants(participants, analysis, seed), analysis, seed)


def run_haxby_study(directory: Path, design: str, rng: Generator, index: int) -> dict[str, Any]:
    """Relabel the real blocks, and read 60 random voxels. Label C is in neither class."""
    runs, onsets = load_haxby(directory)
    run_indices = np.sort(rng.choice(len(runs), 4, replace=False))
    if design == "block positions":
        order = ["A" if position in POSITION_SPLITS[index] else "B" for position in range(8)]
        run_indices, orders = range(len(runs)), [order] * len(runs)
    elif design == "two blocks a run":
        first, second = np.sort(rng.choice(8, 2, replace=False))
        run_indices, orders = range(len(runs)), np.full((len(runs), 8), "C")
        orders[:, [first, second]] = [rng.permutation(["A", "B"]) for _ in runs]
    elif design == "one random order":
        orders = [shuffle_order(rng, "AB" * 4)] * len(run_indices)
    else:
        orders = [shuffle_order(rng, "AB" * 4) for _ in run_indices]
    timings, voxels = [], rng.choice(runs[0].shape[1], 60, replace=False)
    for run_index, order in zip(run_indices, orders, strict=True):
        blocks = zip(onsets[run_index], order, strict=True)
        events = tuple(Event(onset, onset + HAXBY_BLOCK_S, label) for onset, label in blocks)
        timings.append(Timing(len(runs[run_index]), REPETITION_TIME, events))
    participant = Participant(timings, [runs[run_index][:, voxels] for run_index in run_indices])
    return _find_series_rejections(rng, [participant], splits=2)


def list_haxby_rows(directory: Path) -> list[Row]:
    def make_row(design: str, study_count: int = 100, is_exhaustive: bool = False) -> Row:
        run_study = partial(run_haxby_study, directory, design)
        name = f"Haxby, {design}"
        return Row(SERIES_FAMILY, name, study_count, run_study, is_exhaustive=is_exhaustive)

    return [
        make_row("block positions", len(POSITION_SPLITS), is_exhaustive=True),
        *map(make_row, ("two blocks a run", "one random order", "random orders")),
    ]


def draw_pet_study(directory: Path, is_paired: bool, rng: Generator) -> Study:
    """Draw 2 pipelines, and labels within each pair or between the participants' first scans."""
    features, groups = fit_kinetic_multiverse(directory)
    features, count = features[rng.choice(len(features), 2, replace=False)], groups.max() + 1
    if is_paired:
        y = rng.permuted(np.tile([0, 1], (count, 1)), axis=1).ravel()
        return {"features": features, "y": y, "groups": groups}
    return {"features": features[:, ::2], "y": rng.permutation(count) % 2, "groups": groups[::2]}


def list_pet_rows(directory: Path) -> list[Row]:
    return [
        make_scan_row(f"ds004869, {name}", partial(draw_pet_study, directory, name == "paired"))
        for name in ("paired", "between")
    ]


def _compute_connectivity(series: Floats, regions: Sequence[int]) -> list[Floats]:
    """Return Fisher's z of each pair of ``regions``, without and with global signal regression."""
    centered = series - series.mean(axis=0)
    signal, values = centered.mean(axis=1), centered[:, regions]
    residuals = values - np.outer(signal, signal @ values / (signal @ signal))
    pairs = np.triu_indices(len(regions), 1)
    return [np.arctanh(np.corrcoef(each.T)[pairs]) for each in (values, residuals)]


def draw_connectivity_study(directory: Path, depends_on_age: bool, rng: Generator) -> Study:
    """Draw 40 children, 10 regions, and labels whose probability may depend on age."""
    series, ages = load_resting_state(directory)
    children, regions = (
        rng.choice(len(series), 40, replace=False),
        rng.choice(90, 10, replace=False),
    )
    features = np.stack([_compute_connectivity(series[c], regions) for c in children], axis=1)
    study = {"features": features, "y": rng.permutation(40) % 2, "groups": np.arange(40)}
    if depends_on_age:
        age = ages[children]
        y = rng.random(40) < expit(1.5 * (age - age.mean()) / age.std())
        study |= {"y": y, "covariates": {"age": age}}
    return study


def run_rest_study(
    directory: Path, is_alternating: bool, size: int, rng: Generator, index: int
) -> dict[str, Any]:
    """Impose one design, with blocks of 10 to 25 s, on 58 regions of ``size`` children's runs."""
    series, _ = load_resting_state(directory)
    block_s = rng.uniform(10, 25)
    order = "AB" * int(150 / block_s)
    order = order if is_alternating else shuffle_order(rng, order)
    events = make_block_timing(order, block_s=block_s, delay_s=rng.uniform(0, 5)).events
    children = rng.choice(len(series), size, replace=False) if size > 1 else [index % len(series)]
    participants = [
        Participant(
            [Timing(len(series[c]), REPETITION_TIME, events)], [series[c][:, index % 2 :: 2]]
        )
        for c in children
    ]
    return _find_series_rejections(rng, participants)


def list_rest_rows(directory: Path) -> list[Row]:
    designs = {
        "alternating blocks": (True, 1, 200),
        "one random order": (False, 1, 200),
        "alternating blocks, 8 participants": (True, 8, 100),
    }
    connectivity = partial(draw_connectivity_study, directory)
    return [
        make_scan_row("resting state, connectivity", partial(connectivity, False)),
        make_scan_row(
            "resting state, connectivity, age as a covariate", partial(connectivity, True)
        ),
        *(
            Row(
                SERIES_FAMILY,
                f"resting state, {name}",
                count,
                partial(run_rest_study, directory, is_alternating, size),
            )
            for name, (is_alternating, size, count) in designs.items()
        ),
    ]

"""Simulated BOLD time series. The simulation shares no code with the test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.signal import lfilter
from scipy.special import gammainc
from scipy.stats import gamma

from prepsig.arrays import Floats
from prepsig.bold.events import Event, Timing

VOXEL_COUNT = 150


@dataclass(frozen=True)
class Participant:
    """For each run, its timing, its volumes × voxels and, optionally, its motion confounds."""

    timings: Sequence[Timing]
    runs: Sequence[Floats]
    motion_tables: Sequence[dict[str, Floats]] = ()


def make_block_timing(
    order: Sequence[str],
    *,
    tr: float = 2.0,
    block_s: float = 20.0,
    rest_s: ArrayLike = 0.0,
    delay_s: float = 0.0,
) -> Timing:
    """Return a run of blocks in ``order``, such as "ABAB"."""
    onsets = delay_s + np.r_[0, np.cumsum(np.ones(len(order)) * block_s + rest_s)[:-1]]
    events = tuple(Event(float(t), t + block_s, c) for t, c in zip(onsets, order, strict=True))
    return Timing(int((onsets[-1] + block_s + 8) / tr), tr, events)


def make_trial_timing(order: Sequence[str], intervals_s: ArrayLike, *, tr: float = 2.0) -> Timing:
    """Return a run of 1 s events in ``order``, whose onsets are ``intervals_s`` apart."""
    onsets = np.cumsum(np.ones(len(order)) * intervals_s)
    events = tuple(Event(float(t), t + 1, c) for t, c in zip(onsets, order, strict=True))
    return Timing(int((onsets[-1] + 16) / tr), tr, events)


def _simulate_ar1(rng: Generator, volume_count: int, column_count: int, rho: float) -> Floats:
    noise = rng.standard_normal((volume_count + 40, column_count))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[40:]


def _compute_response(timing: Timing) -> Floats:
    """Convolve the events of class B with a gamma HRF. A trial has 5 times the amplitude."""
    seconds, response = np.arange(timing.volumes) * timing.tr, np.zeros(timing.volumes)
    for onset, end, trial_type in timing.events:
        if trial_type == "B":
            rise, fall = (gammainc(6, np.maximum(seconds - edge, 0)) for edge in (onset, end))
            response += (rise - fall) * (5 if end - onset <= 1 else 1)
    return response


def simulate_runs(
    rng: Generator,
    timings: Sequence[Timing],
    drift: str,
    effect: float = 0.0,
    voxel_count: int = VOXEL_COUNT,
) -> list[Floats]:
    """Return volumes × voxels for each run: AR(1) noise, networks, drift and a response to B.

    ``drift`` is "none"; "run", a linear trend and random walks with new spatial patterns in each
    run; "recurring", linear, quadratic and exponential trends whose patterns are the same in all
    runs; "quadratic", that trend alone; or "run and recurring". ``effect`` is the RMS response,
    in noise SDs, of the first fifth of the voxels.
    """
    networks = rng.standard_normal((5, voxel_count)) * 0.35
    patterns = rng.standard_normal((3, voxel_count))
    activation = rng.standard_normal(voxel_count) * (np.arange(voxel_count) < voxel_count // 5)
    runs = []
    for timing in timings:
        count, time = timing.volumes, np.linspace(-1, 1, timing.volumes)
        values = _simulate_ar1(rng, count, voxel_count, 0.3 ** (timing.tr / 2))
        values += _simulate_ar1(rng, count, 5, 0.8 ** (timing.tr / 2)) @ networks
        if "recurring" in drift:
            values += np.column_stack([1.5 * time, time**2, np.exp(-4 * (time + 1))]) @ patterns
        if "quadratic" in drift:
            values += np.outer(1.5 * time**2, patterns[0])
        if "run" in drift:
            walks = rng.standard_normal((count, 2)).cumsum(axis=0) * 1.5 / np.sqrt(count)
            values += np.column_stack([1.5 * time, walks]) @ rng.standard_normal((3, voxel_count))
        runs.append(values + effect * np.outer(_compute_response(timing), activation))
    return runs


def add_artifacts(rng: Generator, participant: Participant, classes: Sequence[str]) -> Participant:
    """Add a baseline, a varying gain, motion, spikes, and responses that all ``classes`` share.

    Events outside ``classes`` evoke a response, and all trials evoke one that habituates.
    """
    runs, motion_tables = [], []
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    for timing, run in zip(participant.timings, participant.runs, strict=True):
        steps = 0.03 * rng.standard_t(3, (timing.volumes, 6))
        pose, displacement = steps.cumsum(axis=0), np.abs(steps).sum(axis=1)
        values = run + pose @ rng.normal(size=(6, run.shape[1]))
        values += 3 * (displacement > 0.5)[:, None] * rng.normal(size=values.shape)
        seconds = np.arange(timing.volumes) * timing.tr
        responses = 5 * gamma.pdf(seconds[:, None] - [event.onset for event in timing.events], 6)
        for index, event in enumerate(timing.events):
            if event.trial_type not in classes:
                values[:, :30] += responses[:, [index]]
            if event.end - event.onset < 2 and "baseline" not in classes:
                values[:, 30:60] += responses[:, [index]] * (1 + 3 * np.exp(-index / 2))
        runs.append((values + 100) * rng.normal(1, 0.003, (timing.volumes, 1)))
        motion_table = dict(zip(names, pose.T, strict=True))
        motion_tables.append(motion_table | {"framewise_displacement": displacement})
    return Participant(participant.timings, runs, motion_tables)

"""Block and event-related designs. Each draws the runs of every participant of a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator

from calibration.series_data import make_block_timing, make_trial_timing
from prepsig.bold.events import Timing

_BLOCK_PAIR_TIMING = {"tr": 2.5, "rest_s": 15.0, "delay_s": 10.0}


@dataclass(frozen=True)
class Design:
    """``draw_runs(rng, study_rng)`` returns one participant's runs.

    ``study_rng`` has the same state for every participant of a study.
    """

    draw_runs: Callable[[Generator, Generator], Sequence[Timing]]
    classes: Sequence[str] = "AB"


def shuffle_order(rng: Generator, order: str = "AAAAABBBBB") -> str:
    return "".join(rng.permutation(list(order)))


def _make_fixed_design(*orders: str, classes: str = "AB", **timing: float) -> Design:
    return Design(lambda *_: [make_block_timing(order, **timing) for order in orders], classes)


def _make_random_design(*orders: str, classes: str = "AB", **timing: float) -> Design:
    return Design(
        lambda rng, _: [make_block_timing(shuffle_order(rng, o), **timing) for o in orders], classes
    )


def _make_trial_design(
    min_s: float, max_s: float, order: str, run_count: int = 2, classes: Sequence[str] = "AB"
) -> Design:
    def draw_run(rng: Generator) -> Timing:
        return make_trial_timing(shuffle_order(rng, order), rng.uniform(min_s, max_s, len(order)))

    return Design(lambda rng, _: [draw_run(rng) for _ in range(run_count)], classes)


def _draw_jittered_runs(rng: Generator, study_rng: Generator) -> list[Timing]:
    return [
        make_block_timing("ABABABABAB", delay_s=rng.uniform(0, 4)),
        make_block_timing("ABABABABA", delay_s=rng.uniform(6, 10)),
    ]


def _draw_jittered_rests(rng: Generator, study_rng: Generator) -> list[Timing]:
    order = shuffle_order(study_rng, "AAABBBB")
    return [make_block_timing(order, block_s=12, rest_s=rng.uniform(8, 28, 7)) for _ in range(3)]


def _draw_two_block_runs(rng: Generator, study_rng: Generator) -> list[Timing]:
    return [
        make_block_timing(shuffle_order(rng, "AB"), rest_s=rest_s, delay_s=delay_s, tr=2.5)
        for delay_s in (10.0, 35.0)
        for rest_s in (10.0, 35.0, 60.0, 85.0)
    ]


def _draw_missed_trials(rng: Generator, study_rng: Generator) -> list[Timing]:
    """Each run misses 5% of one list of trials that all participants share."""
    order, intervals_s = shuffle_order(study_rng, "AB" * 15), study_rng.uniform(4, 10, 30)
    orders = [["miss" if rng.random() < 0.05 else trial for trial in order] for _ in range(2)]
    return [make_trial_timing(run_order, intervals_s) for run_order in orders]


def _draw_reaction_times(rng: Generator, study_rng: Generator) -> list[Timing]:
    """The durations differ by class, and the responses do not."""
    runs = []
    for timing in DESIGNS["trials, jittered"].draw_runs(rng, study_rng):
        durations = rng.normal([0.6 + 0.3 * (e.trial_type == "B") for e in timing.events], 0.1)
        pairs = zip(timing.events, durations.clip(max=0.99), strict=True)
        runs.append(replace(timing, events=tuple(e._replace(end=e.onset + s) for e, s in pairs)))
    return runs


DESIGNS = {
    "alternating": _make_fixed_design(*["AB" * 5] * 2),
    "alternating, long blocks": _make_fixed_design(*["ABABABABABA"] * 2, tr=4, block_s=44),
    "counterbalanced": _make_fixed_design("AB" * 5, "BA" * 5),
    "jittered, one run short": Design(_draw_jittered_runs),
    "single run": _make_fixed_design("AB" * 10, tr=2.5),
    "random orders": _make_random_design(*["AB" * 5] * 2),
    "one random order": Design(lambda _, rng: [make_block_timing(shuffle_order(rng))] * 2),
    "one order, jittered rests": Design(_draw_jittered_rests),
    "order AABB": _make_fixed_design(*["AABB" * 3] * 2, block_s=16),
    "order AABBBBBBAA": _make_fixed_design(*["AABBBBBBAA"] * 2),
    "order AAAAABBBBB": _make_fixed_design(*["AAAAABBBBB"] * 2),
    "8 runs of two blocks": Design(_draw_two_block_runs),
    "12 runs of two blocks, random": _make_random_design(*["AB"] * 12, **_BLOCK_PAIR_TIMING),
    "12 runs of two blocks, counterbalanced": _make_fixed_design(
        *["AB", "BA"] * 6, **_BLOCK_PAIR_TIMING
    ),
    "12 runs of two blocks, AB then BA": _make_fixed_design(
        *["AB"] * 6, *["BA"] * 6, **_BLOCK_PAIR_TIMING
    ),
    "three classes, cyclic": _make_fixed_design(*["ABC" * 4] * 2, classes="ABC"),
    "four classes, random orders": _make_random_design(*["ABCD" * 3] * 2, classes="ABCD"),
    "4 runs, alternating": _make_fixed_design(*["AB" * 5] * 4, block_s=16),
    "4 runs, counterbalanced": _make_fixed_design(*["AB" * 5, "BA" * 5] * 2, block_s=16),
    "4 runs, order AABB": _make_fixed_design(*["AABB" * 3] * 4, block_s=16),
    "4 runs, two with one class": _make_random_design(
        "AB" * 6, "AB" * 6, "AAA", "BBB", block_s=14, rest_s=6
    ),
    "4 runs, three classes": _make_random_design(*["ABC" * 3] * 4, classes="ABC", block_s=16),
    "8 runs, random orders": _make_random_design(*["AABB"] * 8, block_s=16),
    "8 runs, one order": Design(
        lambda _, rng: [make_block_timing(shuffle_order(rng), block_s=12)] * 8
    ),
    "trials, jittered": _make_trial_design(4, 10, "AB" * 15),
    "trials, rapid, with a third type": _make_trial_design(2, 5, "ABC" * 20),
    "trials, alternating": Design(lambda *_: [make_trial_timing("AB" * 20, 6.0)] * 2),
    "trials, in fours": Design(lambda *_: [make_trial_timing("AAAABBBB" * 4, 8.0)] * 2),
    "trials, one list with misses": Design(_draw_missed_trials),
    "trials, reaction times as durations": Design(_draw_reaction_times),
    "trials, single run": _make_trial_design(4, 10, "AB" * 30, 1),
    "trials against baseline": _make_trial_design(8, 20, "B" * 16, classes=["baseline", "B"]),
    "trials, 4 runs": _make_trial_design(4, 10, "AB" * 10, 4),
}

"""Power beside the baseline commit, and the population test with few responders.

The effect sizes give the baseline commit a power of 0.1 to 0.9, except in the fMRI group with
recurring drift, where it has none.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.random import Generator

from calibration.baseline import call_baseline
from calibration.measurements import (
    Measurement,
    Outcomes,
    Row,
    has_rejection,
    summarize_errors,
    summarize_power,
)
from calibration.scan_data import (
    Study,
    add_effect,
    add_failed_fits,
    simulate_between,
    simulate_confound,
    simulate_crossover,
    simulate_within,
)
from calibration.scan_rows import Simulator, draw_test_arguments
from calibration.series_analysis import Analysis, build_matrices, score_participants
from calibration.series_data import Participant
from calibration.series_rows import Simulation
from prepsig import multiverse_test
from prepsig.stats.inference import ScoreMatrix, compute_permutation_test
from prepsig.stats.npairs import METRICS

FAMILY = "Power"
SHAPE = {"pipeline_count": 6, "feature_count": 20}
PROPOSED_MODELS = "lda + mahalanobis"
MAX_POPULATION_RATE = 0.2


def run_scan_study(
    directory: Path, simulate: Simulator, models: str, repeat_count: int, rng: Generator, index: int
) -> dict[str, tuple[bool, bool]]:
    """Compare ``models``, and the first of them alone, with the baseline's test of the first."""
    study = draw_test_arguments(rng, simulate(rng), repeat_count) | {"permutations": 199}
    first, *others = models.split(" + ")
    baseline = call_baseline(directory, "run_scan_test", model=first, **study)
    result = multiverse_test(**study, model=[first, *others] if others else first)
    outcomes = {models: (baseline, has_rejection(result.p_corrected))}
    if others:
        columns = result.matrix.is_primary
        matrix = ScoreMatrix(result.matrix.scores[:, columns], result.suspect_reasons[columns])
        outcomes[first] = baseline, has_rejection(compute_permutation_test(matrix).p_corrected)
    return outcomes


def _find_rejections_by_level(participants: Sequence[Participant], seed: int) -> dict[Any, bool]:
    scores = score_participants(participants, Analysis(), seed)
    return {
        (name, level): has_rejection(compute_permutation_test(matrix).p_corrected)
        for level in (("population", "sample") if len(participants) > 1 else ("sample",))
        for name, matrix in build_matrices(scores, Analysis(), seed, level).items()
    }


def run_series_study(
    directory: Path, simulation: Simulation, effect: float, rng: Generator, index: int
) -> dict[str, tuple[bool, bool]]:
    seed = int(rng.integers(2**31))
    participants = simulation.simulate_participants(seed, effect)
    baseline = call_baseline(
        directory,
        "run_series_test",
        participants=[(each.timings, each.runs) for each in participants],
        permutations=Analysis.permutations,
        seed=seed,
    )
    return {
        f"{name}, {level} level" if len(participants) > 1 else name: (baseline[name], rejection)
        for (name, level), rejection in _find_rejections_by_level(participants, seed).items()
    }


def run_two_responder_study(effect: float, rng: Generator, index: int) -> dict[str, bool]:
    seed, simulation = int(rng.integers(2**31)), Simulation("alternating", "run", 10, 60)
    participants = simulation.simulate_participants(seed, [effect] * 2 + [0] * 8)
    return {
        f"{name}, population level" if level == "population" else f"{name}, sample power": rejection
        for (name, level), rejection in _find_rejections_by_level(participants, seed).items()
    }


def summarize_population(outcomes: Outcomes) -> list[Measurement]:
    """The rate at the population level must be strictly below ``MAX_POPULATION_RATE``."""
    return [
        replace(each, kind="population", maximum=MAX_POPULATION_RATE - 1e-6)
        if each.kind == "error"
        else each
        for each in summarize_errors(outcomes)
    ]


def _list_scan_rows(directory: Path) -> list[Row]:
    def make_row(
        name: str,
        simulate: Simulator,
        effect: float,
        feature_count: int | None,
        models: str = PROPOSED_MODELS,
        doubled: Sequence[str] = (),
        missing_rate: float = 0,
    ) -> Row:
        def simulate_effect(rng: Generator) -> Study:
            study = add_effect(simulate(rng), effect, feature_count)
            return add_failed_fits(rng, study, missing_rate) if missing_rate else study

        repeat_count = 10 if doubled else 2  # 10 is the default, and too slow for every row
        run_study = partial(run_scan_study, directory, simulate_effect, models, repeat_count)
        study_count = 400 if models == "ttest" else 100 if doubled else 200
        return Row(FAMILY, name, study_count, run_study, partial(summarize_power, doubled=doubled))

    paired, between = partial(simulate_within, **SHAPE), partial(simulate_between, **SHAPE)
    crossover = partial(simulate_crossover, drug_second_count=8, **SHAPE)
    return [
        make_row("paired, global effect", paired, 0.6, None, doubled=[PROPOSED_MODELS]),
        make_row("paired, regional effect", paired, 0.5, 4),
        make_row("between, global effect", between, 1.1, None),
        make_row("between, regional effect", between, 0.6, 4),
        make_row("26 against 10", partial(between, sizes=(26, 10)), 1.2, 4, "ttest"),
        make_row("paired", paired, 0.5, 4, "ttest"),
        make_row("age as a covariate", partial(simulate_confound, **SHAPE), 0.9, 4, "lda"),
        make_row("balanced crossover", crossover, 0.6, 4, "lda"),
        make_row("3% missing at random", between, 0.9, 4, "lda", missing_rate=0.03),
        make_row("15% missing at random", between, 0.9, 4, "lda", missing_rate=0.15),
    ]


def _list_series_rows(directory: Path) -> list[Row]:
    def make_row(name: str, drift: str, size: int, effect: float, **targets: Any) -> Row:
        simulation = Simulation("alternating", drift, size)
        run_study = partial(run_series_study, directory, simulation, effect)
        summarize = partial(summarize_power, **targets)
        return Row(FAMILY, name, 100 if size > 1 else 200, run_study, summarize)

    scores = ["accuracy", "reproducibility"]
    at_levels = [f"{name}, {level} level" for name in scores for level in ("population", "sample")]
    reason = "the baseline tests the sample, not the population"
    exemptions = {f"{name}, population level": reason for name in METRICS}
    return [
        make_row("one participant, recurring drift", "recurring", 1, 0.9, doubled=scores),
        make_row("one participant, no recurring drift", "run", 1, 0.7),
        make_row("group, recurring drift", "recurring", 10, 0.45, doubled=at_levels),
        make_row("group, no recurring drift", "run", 10, 0.38, exemptions=exemptions),
    ]


def list_rows(baseline_directory: Path) -> list[Row]:
    return _list_scan_rows(baseline_directory) + _list_series_rows(baseline_directory)


def list_population_rows() -> list[Row]:
    return [
        Row(
            "Population level",
            f"2 of 10 respond, {name}",
            study_count,
            partial(run_two_responder_study, effect),
            summarize_population,
        )
        for name, effect, study_count in (("weakly", 1.2, 100), ("strongly", 5.0, 200))
    ]

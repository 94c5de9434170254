"""The bias of the honest score, and the coverage of the variance shares' intervals."""

from functools import partial

import numpy as np
from numpy.random import Generator

from calibration.measurements import Measurement, Outcomes, Row
from calibration.scan_data import simulate_features
from calibration.scan_rows import FIXED_LDA, run_scan_test
from prepsig import multiverse_test
from prepsig.arrays import Floats

FAMILY = "Selection and variance"


def _simulate_graded_effects(rng: Generator, effects: Floats, scan_count: int) -> Floats:
    scans = np.arange(scan_count)
    pattern = np.outer(scans % 2, np.arange(8) < 4)
    return simulate_features(rng, scans, len(effects)) + effects[:, None, None] * pattern


def run_selection_study(effect: float, rng: Generator, index: int) -> dict[str, float]:
    """Select among 24 pipelines on 40 scans, and score the selected one on 400 new scans."""
    features = _simulate_graded_effects(rng, effect * np.linspace(0.5, 1, 24), 440)
    scans = np.arange(440)
    y, train, test = scans % 2, scans[:40], scans[40:]
    study = {"features": features[:, train], "y": y[train], "groups": train}
    result = run_scan_test(rng, study, permutations=1)
    selected = features[[result.scores.argmax()]]
    held_out = multiverse_test(selected, y, model=FIXED_LDA, cv=[(train, test)], permutations=1)
    return {
        "best_score": result.best_score,
        "honest_score": result.honest_score,
        "accuracy on new scans": held_out.scores[0],
    }


def summarize_means(outcomes: Outcomes) -> list[Measurement]:
    return [
        Measurement(
            measure=measure,
            kind="estimate",
            study_count=len(values),
            value=float(values.mean()),
            note=f"standard error {values.std(ddof=1) / len(values) ** 0.5:.3f}",
        )
        for measure, values in outcomes.items()
    ]


def run_variance_study(effect: float, rng: Generator, index: int) -> dict[str, Floats]:
    """Return the scores of a 3 × 4 grid of pipelines, and its three terms' intervals."""
    steps = {"first": np.arange(12) // 4, "second": np.arange(12) % 4}
    effects = 0.3 + effect * (0.5 * steps["first"] + 0.2 * steps["second"])
    features, y = _simulate_graded_effects(rng, effects, 40), np.arange(40) % 2
    result = multiverse_test(features, y, model=FIXED_LDA, permutations=1, random_state=index)
    intervals = [(term.low, term.high) for term in result.variance(steps)]
    return {"scores": result.scores, "intervals": np.array(intervals)}


def summarize_coverage(outcomes: Outcomes) -> list[Measurement]:
    """The true shares are those of the mean scores over all studies."""
    expected = outcomes["scores"].mean(axis=0).reshape(3, 4)
    shares = [expected.mean(axis=axis).var() / expected.var() for axis in (1, 0)]
    shares.append(1 - sum(shares))
    low, high = np.moveaxis(outcomes["intervals"], 2, 0)
    is_covered = (low <= shares) & (shares <= high)
    names = [f"coverage, {term}" for term in ("first step", "second step", "interaction")]
    return summarize_means(dict(zip(names, is_covered.T, strict=True)))


def list_rows() -> list[Row]:
    selection = [
        Row(FAMILY, f"honest score, {name}", 100, partial(run_selection_study, d), summarize_means)
        for name, d in (("no effect", 0), ("effect", 1))
    ]
    variance = [
        Row(FAMILY, f"variance, {name}", 100, partial(run_variance_study, d), summarize_coverage)
        for name, d in (("strong effects", 1), ("weak effects", 0.3))
    ]
    return selection + variance

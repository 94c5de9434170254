"""The one way from scans' features to scores: cross-validation, NPAIRS, t-tests or a distance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from prepsig.arrays import Floats
from prepsig.models.ttest import ttest
from prepsig.stats.crossval import Evaluation, Fitting, cross_validate, in_groups
from prepsig.stats.design import ScanDesign
from prepsig.stats.failures import MissingnessTest
from prepsig.stats.feature_tests import FeatureTests, correct_feature_tests
from prepsig.stats.halves import across_participants
from prepsig.stats.inference import DISTANCE_SCORE, ScoreMatrix
from prepsig.stats.npairs import METRICS
from prepsig.stats.protocol import Model
from prepsig.stats.splits import Fold


@dataclass(frozen=True)
class Evaluated:
    """With NPAIRS, pipelines × its ``metrics``. With t-tests, ``t`` is ``TTests.statistics``."""

    evaluation: Evaluation
    metrics: Floats
    t: list[Floats]


@dataclass(frozen=True)
class Evaluator:
    design: ScanDesign
    folds: Sequence[Fold]
    fitting: Fitting
    npairs: bool

    def __call__(self, features: Iterable[Floats], thorough: bool = False) -> Evaluated:
        """Pipelines are read a few at a time, so they need not fit in memory together."""
        parts, missingness = [], MissingnessTest(self.design, self.fitting.seed)
        for group in in_groups(features):
            screenings = [missingness.screen_features(values) for values in group]
            parts.append(self._scored([s.values for s in screenings], thorough))
            evaluation = parts[-1].evaluation
            evaluation.imputed[:] = [s.missing_fraction for s in screenings]
            evaluation.omitted_fraction[:] = [s.omitted.mean() for s in screenings]
            for index, screening in enumerate(screenings):
                if screening.suspect_reason:
                    evaluation.suspect_reasons[index] = screening.suspect_reason
        return Evaluated(
            Evaluation.joined(own.evaluation for own in parts),
            np.concatenate([own.metrics for own in parts]),
            [t for own in parts for t in own.t],
        )

    def _scored(self, group: Sequence[Floats], thorough: bool = False) -> Evaluated:
        given = group, self.design, self.folds, self.fitting, thorough
        metrics: Floats = np.empty((0, len(METRICS)))
        t = []
        if self.fitting.score == "t":
            tests = ttest(group, self.design, self.fitting.seed)
            evaluation = replace(
                Evaluation.blank(group, self.design, len(self.folds)),
                scores=tests.permutation_maxima,
                secondary=tests.bootstrap_maxima,
            )
            t = tests.statistics
            is_untested = [np.isnan(statistics).all() for statistics in t]
            evaluation.suspect_reasons[is_untested] = "too few participants have any one feature"
        elif self.fitting.score == DISTANCE_SCORE:
            distance: Any = self.fitting.model
            evaluation = Evaluation.blank(group, self.design, len(self.folds))
            statistics = distance(group, self.design, self.fitting.seed)
            evaluation.scores[:], evaluation.secondary[:] = statistics
        elif self.npairs:
            evaluation, metrics = across_participants(*given)
        else:
            evaluation = cross_validate(*given)
        return Evaluated(evaluation, metrics, t)


def run_feature_tests(features: Iterable[Floats], design: ScanDesign, seed: int) -> FeatureTests:
    """Run the t-tests of every feature as a family of their own, as a study of ``ttest`` does.

    Parameters
    ----------
    features : iterable of ndarray of shape (n_scans, n_features)
        One array for each distinct preprocessing.
    design : ScanDesign
        With the study's permutations.
    seed : int
    """
    result = Evaluator(design, [], Fitting(cast(Model, ttest), False, "t", seed), False)(features)
    evaluation = result.evaluation
    matrix = ScoreMatrix(evaluation.scores.T, evaluation.suspect_reasons, evaluation.secondary.T)
    return correct_feature_tests(result.t, matrix)


def evaluate_models(
    evaluators: Sequence[Evaluator], features: Iterable[Floats], thorough: bool = False
) -> Evaluated:
    """Score each pipeline of ``features`` with each evaluator. The evaluator varies fastest."""
    if len(evaluators) == 1:
        return evaluators[0](features, thorough)
    results = [evaluator(features, thorough) for evaluator in evaluators]

    def interleave(arrays: Iterable[Any]) -> Any:
        stacked = np.stack(list(arrays), axis=1)
        return stacked.reshape(len(stacked) * len(results), *stacked.shape[2:])

    arrays = zip(*(vars(result.evaluation).values() for result in results), strict=True)
    metrics = interleave(result.metrics for result in results)
    return replace(results[0], evaluation=Evaluation(*map(interleave, arrays)), metrics=metrics)

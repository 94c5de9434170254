"""The permutation test on features that are already in memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from prepsig import arguments, model_list
from prepsig.arrays import Floats, Strings
from prepsig.errors import InputError
from prepsig.evaluator import Evaluator, evaluate_models, run_feature_tests
from prepsig.stats.crossval import Evaluation
from prepsig.stats.design import ScanDesign
from prepsig.stats.feature_tests import FeatureTests, correct_feature_tests
from prepsig.stats.inference import (
    DISTANCE_SCORE,
    Correction,
    PermutationTest,
    ScoreMatrix,
    check_correction,
    compute_permutation_test,
    correct_smallest_p,
)
from prepsig.stats.limits import check_scores
from prepsig.stats.npairs import METRICS
from prepsig.stats.permutations import like_truth
from prepsig.stats.robustness import Overall, compute_overall, honest_score
from prepsig.stats.variance import Share, variance_shares
from prepsig.study.evaluation import UNFOLDED_SCORES, check_models, checked_score

_CHANGED_FEATURES = "the features have changed since the test. Run it again."


@dataclass(frozen=True)
class MultiverseResult(PermutationTest):
    """The test, and for each of the J pipelines what went into it.

    ``t``, ``p_features``, ``honest_score`` and ``variance`` read the features again when they are
    first asked for.
    """

    pipelines: list[Hashable]
    """The keys of ``features``, or 0 to J − 1. With several models, tuples that end in one."""
    score: str
    """The name of the score. A distance beside other models has its own: see ``score_types``."""
    smallest_p: float
    """The p-value of a perfect score, under these permutations."""
    votes: Floats
    """J × scans: the share of its test folds in which a scan went to the second class.

    With more classes, to each along a last axis. For a continuous target, its mean prediction.
    """
    imputed: Floats
    """The fraction of values that are not finite. Predictive models get random draws for them."""
    omitted_fraction: Floats
    """The fraction of features not tested, as their missingness is associated with the target."""
    metrics: dict[str, Floats]
    """With NPAIRS, its four metrics."""
    _t_statistics: list[Floats] = field(repr=False)
    _design: ScanDesign = field(repr=False)
    _features: arguments.Pipelines = field(repr=False)
    _evaluators: list[Evaluator] = field(repr=False)

    @property
    def score_types(self) -> Strings:
        """The name of each pipeline's score."""
        return self.matrix.score_types

    @cached_property
    def overall(self) -> Overall:
        return compute_overall(self)

    @property
    def t(self) -> list[Floats]:
        """Each pipeline's t by feature, whatever the model."""
        return self._repeat_per_model(self._feature_tests.t)

    @property
    def p_features(self) -> list[Floats]:
        """Their p-values, corrected over features and preprocessing pipelines together."""
        return self._repeat_per_model(self._feature_tests.p_corrected)

    def _repeat_per_model(self, arrays: list[Floats]) -> list[Floats]:
        return [array for array in arrays for _ in self._evaluators]

    @cached_property
    def _feature_tests(self) -> FeatureTests:
        if self._t_statistics:
            return correct_feature_tests(self._t_statistics, self.matrix)
        with threadpool_limits(1):
            seed = self._evaluators[0].fitting.seed
            tests = run_feature_tests(self._features, self._design, seed)
        if self._features.has_changed:
            raise InputError(_CHANGED_FEATURES)
        return tests

    @cached_property
    def _thorough(self) -> Evaluation:
        with threadpool_limits(1):
            evaluation = evaluate_models(self._evaluators, self._features, thorough=True).evaluation
        is_same = np.isclose(evaluation.scores[:, 0], self.scores, rtol=1e-6, atol=1e-6)
        # A distance may depend on the caller's permutations, and nothing of it is used here.
        if not is_same[self.score_types != DISTANCE_SCORE].all():
            raise InputError(_CHANGED_FEATURES)
        return evaluation

    @property
    def honest_score(self) -> float | None:
        """Of picking the best pipeline within each fold's training scans."""
        is_excluded = self.suspect | ~self.matrix.is_primary
        return honest_score(self._thorough.parts, self._thorough.inner, is_excluded)

    def variance(self, steps: Sequence[str] | Mapping[str, Sequence[Any]]) -> list[Share]:
        """The share of the scores' variance that is due to each step, and to each pair.

        ``steps`` maps each to its option in every pipeline. If the pipelines' names are tuples of
        options, the steps' names will do.
        """
        options = arguments.options(steps, self.pipelines)
        return variance_shares(
            options, self.scores, self._thorough.resampled, self.matrix.is_primary & ~self.suspect
        )


def multiverse_test(
    features: ArrayLike | Mapping[Any, ArrayLike],
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    model: Any = "lda",
    cv: Any = None,
    permutations: int | ArrayLike = 1000,
    random_state: int = 0,
    score: str | None = None,
    scheme: str = "cv",
    covariates: Any = None,
    covariate_types: Mapping[Any, str] | None = None,
    blocks: ArrayLike | None = None,
    sessions: ArrayLike | None = None,
    session_order: bool = True,
    unit: ArrayLike | None = None,
    weights: ArrayLike | Mapping[Any, float] | None = None,
    correction: Correction = "stepdown",
) -> MultiverseResult:
    """Score every pipeline, and correct their p-values for having tried them all.

    Parameters
    ----------
    features
        Pipelines × scans × features, or a mapping of name to scans × features. Pipelines are read
        a few at a time, so a memory map or a mapping that loads on demand need not fit in memory.
    y
        Each scan's class. It is a continuous target for a regression model, or if its numbers
        have fractions or more than 20 values.
    groups
        Each scan's participant. Without it, every scan is taken to be a different person, named
        by its place. The names seed the folds.
    model
        As in a study file (``"lda"``, ``{"method": "lda", "shrinkage": 0}``), or a scikit-learn
        estimator, which is refitted for every fold and permutation. A list of models runs each on
        every pipeline, under one set of permutations and one correction.
    cv
        By default 10 × 5 folds by participant. Or a number of folds, a scikit-learn splitter, or
        a list of (train, test) indices. The same folds serve every permutation. With NPAIRS, the
        number of splits, by default 10.
    permutations
        How many to draw, or an array, permutations × scans, of indices into ``y``.
    random_state
        Seeds the folds and the permutations.
    score, scheme
        As in a study file. By default, the accuracy or R² of cross-validation.
    covariates
        Scans × covariates, or a mapping or data frame of them. Text names the levels of a factor.
    covariate_types
        ``"factor"`` or ``"continuous"``, by a covariate's name or column index. Whole numbers that
        may be codes, such as sites 1 to 5, are refused without it.
    blocks
        Each scan's block, such as its site. Labels are permuted only within blocks.
    sessions
        Each scan's session. A participant's scans of one session and class share noise, and are
        permuted as one unit. By default, all of a participant's scans of one class are. Numbers,
        dates or labels such as "pre" and "post" also give the order of the sessions.
    session_order
        Whether that order is a covariate, if ``y`` varies within participants in several orders.
    unit
        Each scan's cluster of participants, such as a family, which shares folds and permutations.
        A participant with None or NaN is a cluster of one.
    weights
        Each pipeline's plausibility, for ``p_weighted``. One that a mapping leaves out has 1.
    correction
        The method of ``p_corrected``: ``"stepdown"`` on studentized scores, ``"max"`` for the
        single-step maximum of the raw scores, or ``"minp"``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> y, participants = np.tile([0, 1], 20), np.repeat(np.arange(20), 2)
    >>> features = rng.normal(size=(8, 40, 5)) + 2 * y[:, None]
    >>> float(multiverse_test(features, y, participants, permutations=999).p_corrected.max())
    0.001
    """
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise InputError(f"random_state should be an integer from 0 up, not {random_state!r}.")
    if scheme not in ("cv", "npairs"):
        raise InputError(f"scheme should be 'cv' or 'npairs', not {scheme!r}.")
    check_correction(correction)
    seed, models = int(random_state), model_list.list_models(model)
    regression = score == "r2" or any(map(model_list.is_regressor, models.values()))
    if not isinstance(session_order, bool | np.bool_):
        raise InputError(f"session_order is {session_order!r}; expected True or False.")
    ordered_sessions = sessions if session_order else None
    classes, design = arguments.design(
        y, groups, covariates, blocks, regression, covariate_types, unit, ordered_sessions
    )
    pipelines = arguments.Pipelines(features, design.members)
    names = model_list.name_pipelines(pipelines.names, models)
    plausibility = arguments.weights(
        model_list.repeat_weights(weights, pipelines.names, models), names
    )
    design = arguments.with_permutations(design, permutations, seed, sessions)
    check_scores(len(names), len(design.labellings) - 1)
    check_models(models.values(), design.classes)
    score = checked_score(score, scheme, design.classes, models.values())
    fittings = [model_list.make_fitting(entry, classes, score, seed) for entry in models.values()]
    npairs = scheme == "npairs"
    folds = (
        [] if score in UNFOLDED_SCORES else arguments.folds(cv, npairs, pipelines, y, design, seed)
    )
    evaluators = [Evaluator(design, folds, fitting, npairs) for fitting in fittings]
    # Threads slow these small matrices down, and would make rounding depend on the machine.
    with threadpool_limits(1):
        evaluated = evaluate_models(evaluators, pipelines)
    evaluation = evaluated.evaluation
    score_types = [fitting.score for fitting in fittings] * len(pipelines.names)
    matrix = ScoreMatrix(
        evaluation.scores.T, evaluation.suspect_reasons, evaluation.secondary.T, score_types
    )
    test = compute_permutation_test(matrix, correction, plausibility)
    tied_fraction = float(like_truth(design.labellings).mean())
    return MultiverseResult(
        **vars(test),
        pipelines=names,
        score=score,
        smallest_p=correct_smallest_p(tied_fraction, correction, matrix.valid_types),
        votes=evaluation.votes,
        omitted_fraction=evaluation.omitted_fraction,
        imputed=evaluation.imputed,
        metrics=dict(zip(METRICS, evaluated.metrics.T, strict=True)) if npairs else {},
        _t_statistics=evaluated.t,
        _design=design,
        _features=pipelines,
        _evaluators=[replace(evaluator, design=design.truth()) for evaluator in evaluators],
    )

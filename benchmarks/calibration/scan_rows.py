"""Null studies whose samples are scans, tested by ``multiverse_test``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from calibration.measurements import ALPHA, Row, has_rejection, summarize_errors
from calibration.scan_data import (
    Study,
    add_effect,
    simulate_between,
    simulate_confound,
    simulate_continuous,
    simulate_crossover,
    simulate_missing_values,
    simulate_noisy_group,
    simulate_noisy_voxels,
    simulate_repeated_runs,
    simulate_sites,
    simulate_twins,
    simulate_within,
)
from prepsig import multiverse_test
from prepsig.multiverse import MultiverseResult
from prepsig.stats.inference import compute_permutation_test
from prepsig.stats.splits import repeated_folds

Simulator: TypeAlias = Callable[[Generator], Study]

FIXED_LDA = {"method": "lda", "shrinkage": 0.5}
MIXED_MODELS = [FIXED_LDA, "mahalanobis"]
CORRECTIONS = ("p_corrected", "p_max", "p_minp")
REGIONAL = "regional t-tests"
NPAIRS = {"scheme": "npairs", "score": "distance", "cv": 2}


def draw_test_arguments(rng: Generator, study: Study, repeat_count: int = 1) -> Study:
    """Add a seed, 99 permutations and ``repeat_count`` × 5 folds, unless ``study`` has its own."""
    seed = int(rng.integers(2**31))
    folds = repeated_folds(study["groups"], 5, repeat_count, seed)
    cv = [(fold.train, fold.test) for fold in folds]
    return {"cv": cv, "permutations": 99, "random_state": seed} | study


def run_scan_test(rng: Generator, study: Study, **options: Any) -> MultiverseResult:
    return multiverse_test(**draw_test_arguments(rng, {"model": FIXED_LDA} | study | options))


def run_null_study(
    simulate: Simulator,
    rng: Generator,
    index: int,
    measures: Sequence[str] = CORRECTIONS,
    **options: Any,
) -> dict[str, float]:
    """Return whether each of ``measures`` rejects for any pipeline."""
    result = run_scan_test(rng, simulate(rng), **options)
    outcomes = {
        name: has_rejection(result.p_features if name == REGIONAL else getattr(result, name))
        for name in measures
    }
    return outcomes | {
        "error without correction": has_rejection(result.p_uncorrected),
        "fraction n/a": result.suspect.mean(),
    }


def run_procedure_study(effect_count: int, rng: Generator, index: int) -> dict[str, float]:
    """Test 8 pipelines whose nulls differ in width. The first ``effect_count`` have an effect."""
    study = simulate_between(rng, (16, 16), pipeline_count=8)
    features = add_effect(study, 1.2, 2, effect_count)["features"]
    study["features"] = [values[:, : (8, 4)[j % 2]] for j, values in enumerate(features)]
    has_effect = np.arange(8) < effect_count
    weights = np.where(np.arange(8) < max(effect_count, 2), 20.0, 1.0)
    result = run_scan_test(rng, study, score="brier", permutations=199, weights=weights)
    inverted = compute_permutation_test(result.matrix, weights=1 / weights)
    p_values = {name: getattr(result, name) for name in (*CORRECTIONS, "p_weighted")}
    p_values["p_weighted, inverted weights"] = inverted.p_weighted
    outcomes = {name: has_rejection(p[~has_effect]) for name, p in p_values.items()}
    max_null_counts = {"p_any": 0, "p_median": 0, "p_most": 4, "p_all": 7}
    for name, max_null_count in max_null_counts.items():
        if effect_count <= max_null_count:
            outcomes[name] = has_rejection(getattr(result.overall, name))
    outcomes["share_low above the true share"] = result.overall.share_low > has_effect.mean()
    if effect_count:
        outcomes["power"] = (result.p_corrected[has_effect] <= ALPHA).mean()
    return outcomes


def run_partial_null_study(
    simulate: Simulator, rng: Generator, index: int, **options: Any
) -> dict[str, float]:
    """Only the first 4 features of the first pipeline have an effect."""
    study = add_effect(simulate(rng), 1.5, 4, 1)
    result = run_scan_test(rng, study, **options)
    model_count = len(result.scores) // len(study["features"])
    outcomes = {name: has_rejection(getattr(result, name)[model_count:]) for name in CORRECTIONS}
    p_features = np.array(result.p_features)
    p_features[: len(p_features) // len(study["features"]), :4] = np.nan
    power = has_rejection(result.p_corrected[:model_count])
    return outcomes | {REGIONAL: has_rejection(p_features), "power": power}


def make_null_row(
    family: str, name: str, simulate: Simulator, study_count: int = 400, **options: Any
) -> Row:
    return Row(family, name, study_count, partial(run_null_study, simulate, **options))


def _bind(simulate: Callable[..., Study], *arguments: Any, **keywords: Any) -> Simulator:
    """Like ``partial``, but leaves the first parameter free for the generator."""
    return lambda rng: simulate(rng, *arguments, **keywords)


def _list_basic_rows() -> list[Row]:
    designs = {
        "paired, 16 participants": simulate_within,
        "between, 15 against 15": _bind(simulate_between, (15, 15)),
        "between, 8 against 24": _bind(simulate_between, (8, 24)),
        "between, 10 against 10 with two scans each": _bind(simulate_between, (10, 10), 2),
    }
    summarize = partial(summarize_errors, tail_probability=0.01 / len(designs))
    return [
        Row("Default model", name, 1000, partial(run_null_study, simulate, model="lda"), summarize)
        for name, simulate in designs.items()
    ]


def _list_partial_null_rows() -> list[Row]:
    family = "Corrections and partial nulls"
    rows = [
        Row(
            family,
            f"{count} of 8 pipelines have an effect",
            400,
            partial(run_procedure_study, count),
        )
        for count in (0, 2, 4, 7)
    ]
    designs = {
        "lda + mahalanobis, paired": (simulate_within, MIXED_MODELS),
        "lda + mahalanobis, between": (simulate_between, MIXED_MODELS),
        "ttest, 26 against 10": (_bind(simulate_between, (26, 10)), "ttest"),
        "ridge": (simulate_continuous, "ridge"),
    }
    return rows + [
        Row(family, name, 400, partial(run_partial_null_study, simulate, model=model))
        for name, (simulate, model) in designs.items()
    ]


def _list_model_rows() -> list[Row]:
    make_row = partial(make_null_row, "Models and scores")
    unbalanced = _bind(simulate_between, (26, 10), pipeline_count=2)
    paired = _bind(simulate_within, pipeline_count=2)
    three_classes = _bind(simulate_between, (12, 12, 12), pipeline_count=2)
    estimator = {"model": "sklearn.linear_model:RidgeClassifier", "permutations": 19}
    halves = {"cv": [(np.arange(0, 36, 2), np.arange(1, 36, 2))]}
    return [
        make_row("AUC, 26 against 10", unbalanced, score="auc"),
        make_row("Brier score, paired", paired, score="brier"),
        make_row("lda, three classes", three_classes, model="lda"),
        make_row(
            "lda, three classes within participants", _bind(simulate_within, 12, 3), score="auc"
        ),
        make_row("ridge", simulate_continuous, model="ridge"),
        make_row("ridge, age at two visits", _bind(simulate_continuous, 2), model="ridge"),
        make_row("svm, 26 against 10", unbalanced, model="svm"),
        make_row("logistic, paired", paired, model="logistic", score="brier"),
        make_row("naive_bayes, three classes", three_classes, model="naive_bayes"),
        make_row("NPAIRS distance, paired", paired, **NPAIRS),
        make_row(
            "NPAIRS reproducibility",
            unbalanced,
            model="glm",
            **NPAIRS | {"score": "reproducibility"},
        ),
        make_row("scikit-learn estimator", unbalanced, 100, **estimator, **halves),
    ]


def _list_ttest_rows() -> list[Row]:
    make_row = partial(make_null_row, "t-tests", model="ttest", measures=(REGIONAL, *CORRECTIONS))
    noisy = _bind(simulate_noisy_group, (26, 10))
    beside_lda = {"model": FIXED_LDA, "measures": (REGIONAL,)}
    return [
        make_row("26 against 10", _bind(simulate_between, (26, 10))),
        make_row("26 against 10 with twice the SD", noisy, 1000),
        make_row("26 against 10, skewed", _bind(simulate_noisy_group, (26, 10), 1, True)),
        make_row("paired", simulate_within),
        make_row("three runs a session", simulate_repeated_runs),
        make_row("continuous target", simulate_continuous),
        make_row("age as a covariate", simulate_confound),
        make_row("beside lda, paired", simulate_within, **beside_lda),
        make_row("beside lda, 26 against 10 with twice the SD", noisy, **beside_lda),
    ]


def _list_distance_rows() -> list[Row]:
    make_row = partial(make_null_row, "Mahalanobis distance", model="mahalanobis")
    make_mixed_row = partial(make_row, model=MIXED_MODELS, measures=(*CORRECTIONS, REGIONAL))
    return [
        make_row("paired", simulate_within),
        make_row("between", simulate_between),
        make_row("30 against 10 with twice the SD", _bind(simulate_noisy_group, (30, 10)), 1000),
        make_row("30 against 10 with twice the SD, 1,000 features", simulate_noisy_voxels),
        make_mixed_row("with lda, paired", simulate_within),
        make_mixed_row("with lda, between", simulate_between),
        make_mixed_row(
            "with lda and a covariate, paired", _bind(simulate_confound, "paired"), 1000
        ),
        make_mixed_row("with lda and a covariate, between", simulate_confound),
    ]


def _list_covariate_rows() -> list[Row]:
    def make_row(name: str, relation: str, scan_count: int = 40, **options: Any) -> Row:
        simulate = _bind(simulate_confound, relation, scan_count, pipeline_count=2)
        return make_null_row("Covariates", name, simulate, **options)

    return [
        make_row("age, strong", "strong"),
        make_row("age, 20 scans", "linear", 20),
        make_row("age, Brier score", "linear", score="brier"),
        make_row("age, NPAIRS", "linear", **NPAIRS),
        make_null_row(
            "Covariates", "age, 200 features", _bind(simulate_confound, feature_count=200)
        ),
        make_row("age, quadratic, 120 scans", "quadratic", 120),
        make_row("age, threshold, 120 scans", "threshold", 120),
        make_row("age, three classes", "three classes"),
        make_row("age, continuous target", "continuous", model="ridge"),
        make_row("age by sex, continuous target", "interaction", model="ridge"),
        make_row("skewed dose, continuous target", "skewed", model="ridge"),
        make_row("dose, paired", "paired"),
    ]


def _list_design_rows() -> list[Row]:
    make_row = partial(make_null_row, "Sessions, families and sites")
    mixed = {"model": MIXED_MODELS, "measures": (*CORRECTIONS, REGIONAL)}
    crossover = _bind(simulate_crossover, 13)
    # With a number of folds, multiverse_test assigns the families to folds itself.
    return [
        make_row("drug second in 13 of 16", crossover),
        make_row("drug second in 13 of 16, lda + mahalanobis", crossover, **mixed),
        make_row("concordant twins", simulate_twins, cv=2, **mixed),
        make_row("concordant and discordant twins", _bind(simulate_twins, False), cv=2, **mixed),
        make_row("5 sites of 12 as a factor", _bind(simulate_sites, 5, 12), **mixed),
        make_row("15 sites of 6 as a factor", _bind(simulate_sites, 15, 6), **mixed),
        make_row("5 sites of 12 as blocks", _bind(simulate_sites, 5, 12, "blocks")),
    ]


def _list_missing_value_rows() -> list[Row]:
    def make_row(
        design: str, rates: tuple[float, ...], count: int, model: str, study_count: int = 400
    ) -> Row:
        percentages = "/".join(f"{rate:.0%}" for rate in rates)
        return make_null_row(
            "Missing values",
            f"{design}; {percentages} in {count} of 12 features; {model}",
            _bind(simulate_missing_values, design, rates, count),
            study_count,
            model={"lda": FIXED_LDA, "lda + mahalanobis": MIXED_MODELS}.get(model, model),
            measures=(*CORRECTIONS, REGIONAL) if "+" in model else CORRECTIONS,
        )

    return [
        make_row("independent features", (0, 0.7), 12, "lda"),
        make_row("between", (0, 0.7), 12, "lda + mahalanobis", study_count=200),
        make_row("between", (0, 0.03), 12, "lda"),
        make_row("between", (0.05, 0.12), 12, "naive_bayes"),
        make_row("between", (0.3, 0.3), 12, "lda"),
        make_row("between", (0, 0.25), 1, "naive_bayes"),
        make_row("between", (0, 0.8), 1, "naive_bayes"),
        make_row("between", (0, 0.8), 1, "ttest"),
        make_row("45 against 15", (0, 0.05), 12, "lda + mahalanobis"),
        make_row("whole scans", (0, 0.15), 12, "lda"),
        make_row("paired", (0, 0.3), 3, "logistic"),
        make_row("three classes", (0, 0, 0.08), 12, "lda"),
        make_row("continuous target", (0, 0.15), 12, "ridge"),
        make_row("by covariate", (0, 0.3), 12, "lda", study_count=100),
    ]


def list_rows() -> list[Row]:
    return [
        *_list_basic_rows(),
        *_list_partial_null_rows(),
        *_list_model_rows(),
        *_list_distance_rows(),
        *_list_ttest_rows(),
        *_list_covariate_rows(),
        *_list_design_rows(),
        *_list_missing_value_rows(),
    ]

"""From samples of scans to their permutations, folds and evaluator."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from prepsig.errors import InputError, Problems, prefixed
from prepsig.evaluator import Evaluator
from prepsig.plan.order import get_order_status
from prepsig.plan.types import Sample, encode_people, encode_sample_units
from prepsig.stats.crossval import Fitting
from prepsig.stats.design import ScanDesign, design_of, permuted
from prepsig.stats.limits import check_labels
from prepsig.stats.splits import repeated_folds
from prepsig.study.choices import Choice
from prepsig.study.evaluation import UNFOLDED_SCORES, get_score_type
from prepsig.study.schema import Study

_FOLDS_TRIED = 100


def scan_design(study: Study, samples: Sequence[Sample], permutations: int) -> ScanDesign:
    """The one draw of permutations, which serves every pipeline."""
    assert study.design is not None
    positions = None
    if get_order_status(samples) in ("adjusted", "declared"):
        positions = np.array([sample.order.position for sample in samples if sample.order])
    with prefixed("[design]"):
        design = design_of(
            [sample.target for sample in samples],
            len(study.design.names),
            encode_people(samples),
            zip(*(sample.covariates for sample in samples), strict=True),
            [sample.block for sample in samples],
            encode_sample_units(samples),
            positions,
        )
        return permuted(design, permutations, study.inference.seed)


def evaluator_for(study: Study, design: ScanDesign, model: Choice) -> Evaluator:
    evaluation, score, seed = study.evaluation, study.inference.score, study.inference.seed
    assert score is not None
    npairs = evaluation.scheme == "npairs"
    counts = (2, evaluation.splits) if npairs else (evaluation.folds, evaluation.repeats)
    folds = (
        []
        if score in UNFOLDED_SCORES
        else repeated_folds(design.participants, *counts, seed, design.unit_noun)
    )
    fitting = Fitting(
        model.function, model.declaration.standardised, get_score_type(model, score), seed
    )
    return Evaluator(design, folds, fitting, npairs)


def try_models(
    study: Study, samples: Sequence[Sample], models: Iterable[tuple[Choice, int]]
) -> None:
    """Run every model on that many features of noise, so that it refuses the design now."""
    assert study.design is not None
    with prefixed("[design]"):
        units, targets = encode_sample_units(samples), np.array([s.target for s in samples])
    noun = (
        f"unit(s) of '{study.design.cluster_column}'"
        if study.design.cluster_column
        else "participant(s)"
    )
    for number, name in enumerate(study.design.names):
        if (count := len(set(units[targets == number]))) < 2:
            raise InputError(f"{count} {noun} have class '{name}'; at least 2 must.")
    check_labels(study.inference.permutations, len(samples))
    design, problems = scan_design(study, samples, 1).truth(), Problems()
    for model, count in dict.fromkeys(models):
        noise = np.random.default_rng(0).standard_normal(
            (len(samples), min(count, 2 * len(samples)))
        )
        with (
            prefixed(f"[design] unit = '{study.design.unit}'")
            if study.design.cluster_column
            else nullcontext()
        ):
            evaluator = evaluator_for(study, design, model)
        with problems.collect(f"model {model.label}"):
            replace(evaluator, folds=evaluator.folds[:_FOLDS_TRIED])([noise])
    problems.raise_any()

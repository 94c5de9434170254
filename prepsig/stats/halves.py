"""NPAIRS across participants: each half of them predicts the other, and their maps are compared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.stats.crossval import Evaluation, Fitting, chunks, cross_validate
from prepsig.stats.design import ScanDesign
from prepsig.stats.imputation import impute_fold
from prepsig.stats.preparation import prepare
from prepsig.stats.protocol import labellings_of
from prepsig.stats.scores import DIRECTION, correlation, distance
from prepsig.stats.splits import Fold


def _reproducibility(
    values: Floats, design: ScanDesign, folds: Sequence[Fold], fitting: Fitting
) -> Floats:
    """For each labelling, the mean over the splits."""
    total = np.zeros(len(design.labellings))
    for pair in zip(folds[::2], folds[1::2], strict=True):
        # Only the maps are wanted, so one test scan will do.
        halves = [replace(fold, test=fold.test[:1]) for fold in pair]
        splits = [
            prepare(impute_fold(values[None], half, design, fitting.seed), half, design.covariates)
            for half in halves
        ]
        for rows in chunks(len(total), values.shape[1] * (design.classes - 1)):
            maps = []
            for split, half in zip(splits, halves, strict=True):
                labels = labellings_of(design.labellings[rows, half.train], design.classes)
                if (found := fitting.model(split, labels, True).maps) is None:
                    raise InputError('it has no maps to compare. Use scheme = "cv".')
                maps.append(found[0])
            total[rows] += correlation(*maps)
    return total / (len(folds) // 2)


def across_participants(
    features: Sequence[Floats],
    design: ScanDesign,
    folds: Sequence[Fold],
    fitting: Fitting,
    thorough: bool = False,
) -> tuple[Evaluation, Floats]:
    """The tested score, and pipelines × ``METRICS`` with the true labels.

    ``folds`` come in pairs, the two directions of a split. A metric is worked out under the
    permutations only if the tested score needs it.
    """
    score = fitting.score

    def needed(metric: str) -> ScanDesign:
        tested = score == metric or (score == "distance" and metric != "accuracy")
        return design if tested else design.truth()

    predicted = {
        name: cross_validate(
            features, needed(name), folds, replace(fitting, score=name), thorough and name == score
        )
        for name in ("accuracy", "prediction")
    }
    metrics = {name: own.scores for name, own in predicted.items()}
    metrics["reproducibility"] = np.array(
        [_reproducibility(own, needed("reproducibility"), folds, fitting) for own in features]
    )
    metrics["distance"] = distance(metrics["prediction"], metrics["reproducibility"])
    result = predicted.get(score, predicted["accuracy"])
    truth = np.column_stack([own[:, 0] for own in metrics.values()])
    return replace(result, scores=DIRECTION[score] * metrics[score]), truth

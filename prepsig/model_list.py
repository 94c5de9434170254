"""The ``model`` of ``multiverse_test``: one model or a list, as in a study file or estimators."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from prepsig.stats.crossval import Fitting
from prepsig.study.choices import Choice
from prepsig.study.choosing import choose
from prepsig.study.evaluation import get_score_type
from prepsig.study.steps import MODELS


def list_models(model: Any) -> dict[str, Any]:
    """Return each model by its label, in order: a ``Choice``, or a scikit-learn estimator."""
    entries = list(model) if isinstance(model, list | tuple) else [model]
    if not any(hasattr(entry, "fit") for entry in entries):
        return {choice.label: choice for choice in choose(MODELS["scans"], entries)}
    labeled: list[tuple[str, Any]] = []
    for entry in entries:
        is_estimator = hasattr(entry, "fit")
        labeled += [(type(entry).__name__, entry)] if is_estimator else list_models(entry).items()
    labels = [label for label, _ in labeled]
    return {
        f"{label} {index + 1}" if labels.count(label) > 1 else label: entry
        for index, (label, entry) in enumerate(labeled)
    }


def is_regressor(model: Any) -> bool:
    """Return whether a value of ``list_models`` takes only a continuous target."""
    if isinstance(model, Choice):
        return model.declaration.continuous and not model.declaration.many_classes
    from sklearn import base  # the caller has imported it

    return bool(base.is_regressor(model))


def make_fitting(model: Any, classes: Any, score: str, seed: int) -> Fitting:
    """Bind a value of ``list_models`` to the study's score. ``classes`` are the values of ``y``."""
    if isinstance(model, Choice):
        function, standardised = model.seeded(seed).function, model.declaration.standardised
        return Fitting(function, standardised, get_score_type(model, score), seed)
    from prepsig.models.estimator import Estimator  # scikit-learn takes a second to import

    return Fitting(Estimator(model, classes, seed), False, score, seed)


def name_pipelines(names: Sequence[Hashable], labels: Collection[str]) -> list[Hashable]:
    """Name each combination of features and model. A single model adds nothing to the names."""
    if len(labels) == 1:
        return list(names)
    parts = (name if isinstance(name, tuple) else (name,) for name in names)
    return [(*part, label) for part in parts for label in labels]


def repeat_weights(weights: Any, names: Sequence[Hashable], labels: Collection[str]) -> Any:
    """Give every model the weight of its features, unless ``weights`` are of the combinations."""
    if isinstance(weights, Mapping):
        repeated = {
            combination: weights[name]
            for name in names
            if name in weights
            for combination in name_pipelines([name], labels)
        }
        return repeated | {name: weights[name] for name in weights.keys() - set(names)}
    return np.repeat(weights, len(labels)) if np.shape(weights) == (len(names),) else weights

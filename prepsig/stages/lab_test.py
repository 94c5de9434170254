"""The test of a lab's own features: batches that run ``multiverse_test``, and their table."""

import hashlib
import inspect
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from prepsig import arguments, fingerprint, model_list
from prepsig.errors import InputError
from prepsig.fingerprint import Shared
from prepsig.multiverse import multiverse_test
from prepsig.plan.group_memory import BATCH_SIZE, SLOW_BATCH_SIZE
from prepsig.results.outcome import get_test_columns
from prepsig.results.tsv import write_table
from prepsig.stages.files import fetch, joined, store
from prepsig.stages.lab_features import Assembled, Piece, assemble, name_of
from prepsig.stages.score_files import load_test, serialize_matrix
from prepsig.stats.inference import DISTANCE_SCORE
from prepsig.study.choices import Choice
from prepsig.study.sources import sources_of


@dataclass(frozen=True)
class LabBatch(Shared):
    """``given`` holds the features and the other arguments, and ``key`` stands for its content.

    ``draw`` is the same for batches whose rows of scores are of the same labellings and folds.
    """

    key: str
    draw: str
    given: Path

    def evaluate(self, path: Path) -> None:
        features, settings = fetch(self.given)
        result = multiverse_test(features, **settings)
        metrics: dict[str, Any] = {f"metric-{name}": own for name, own in result.metrics.items()}
        # A distance may join the classifiers that another evaluator scored.
        score = "accuracy" if result.score == DISTANCE_SCORE else result.score
        np.savez(
            path,
            pipelines=list(map(name_of, result.pipelines)),
            imputed=result.imputed,
            omitted_fraction=result.omitted_fraction,
            draw=f"{score} {self.draw}",
            **serialize_matrix(result.matrix),
            **metrics,
        )


def _by_name(values: Any) -> dict[str, Any]:
    return {name_of(name): value for name, value in values.items()}


def _by_scan(argument: str, values: Any, scans: Sequence[str]) -> list[Any]:
    if not hasattr(values, "items"):
        raise InputError(f"{argument} should be a mapping by scan, as y is.")
    known = _by_name(values)
    if absent := [scan for scan in scans if scan not in known]:
        raise InputError(f"{argument} has no value for scan {absent[0]}.")
    return [known[scan] for scan in scans]


def _positional(settings: Mapping[str, Any], scans: Sequence[str]) -> dict[str, Any]:
    """With what is given by scan as lists, in this order."""
    found = dict(settings)
    for name in {"y", "groups", "blocks", "sessions", "unit"} & found.keys():
        found[name] = _by_scan(name, found[name], scans)
    if "covariates" in found:
        if not hasattr(found["covariates"], "items"):
            raise InputError("covariates should map each one's name to a mapping by scan.")
        found["covariates"] = {
            name: _by_scan(f"the covariate {name!r}", own, scans)
            for name, own in found["covariates"].items()
        }
    return found


def _drawn_folds(settings: Mapping[str, Any], features: Mapping[str, Assembled]) -> Any:
    """``cv``, with a splitter run once: it may split otherwise each time that it is asked."""
    cv, y = settings.get("cv"), settings["y"]
    if cv is None or isinstance(cv, int | np.integer) or settings.get("scheme") == "npairs":
        return cv
    design = arguments.design(
        y, settings.get("groups"), None, None, False, unit=settings.get("unit")
    )[1]
    pipelines = arguments.Pipelines(features, design.members)
    return [(f.train, f.test) for f in arguments.folds(cv, False, pipelines, y, design, 0)]


def _plain(value: Any) -> Any:
    """With lists in place of arrays and tables, whose ``repr`` leaves values out."""
    if hasattr(value, "tolist"):
        return _plain(value.tolist()) if getattr(value, "dtype", None) == "O" else value.tolist()
    if hasattr(value, "items"):
        return [(name, _plain(own)) for name, own in value.items()]
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _estimator_key(model: Any) -> str:
    """Of its state, and of the code that its class and those among its parameters rest on."""
    parts = [model, *getattr(model, "get_params", dict)().values()]
    definitions = [part if inspect.isfunction(part) else type(part) for part in parts]
    imported = sources_of(*sorted({own.__module__ for own in definitions}), whole_package=False)
    sources = {imported.key(), *imported.versions}
    for own in definitions:
        with suppress(TypeError, OSError):  # a built-in value, or a class typed at a prompt
            sources.add(inspect.getsource(own))
    return fingerprint.of_values(hashlib.sha256(pickle.dumps(model)).hexdigest(), sorted(sources))


def lab_batches(
    pieces: Sequence[Piece], settings: Mapping[str, Any], folder: Path
) -> tuple[list[str], list[LabBatch]]:
    """The pipelines' names, and batches of them. ``settings`` are for ``multiverse_test``."""
    named = isinstance(settings["y"], Mapping) or (
        hasattr(settings["y"], "items") and any(piece.scans for piece in pieces)
    )
    scans = list(_by_name(settings["y"])) if named else None
    features = assemble(pieces, scans)
    given = _positional(settings, scans) if scans else dict(settings)
    given["cv"] = _drawn_folds(given, features)
    models = model_list.list_models(given.get("model", "lda"))
    draw = fingerprint.of_values([(n, _plain(given[n])) for n in sorted(given.keys() - {"model"})])
    model_keys = [
        (label, model.key if isinstance(model, Choice) else _estimator_key(model))
        for label, model in models.items()
    ]
    is_built_in = all(isinstance(model, Choice) and not model.code for model in models.values())
    size = BATCH_SIZE if is_built_in else SLOW_BATCH_SIZE
    names, batches = list(features), []
    for start in range(0, len(names), size):
        part = {name: features[name] for name in names[start : start + size]}
        path = store((part, given), folder / f"batch{start // size}.pickle")
        batches.append(LabBatch(fingerprint.of_values(part, model_keys), draw, path))
    return list(map(name_of, model_list.name_pipelines(names, models))), batches


def tabulate(files: Sequence[Path], test_file: Path, weights: Any, path: Path) -> None:
    """A row for each pipeline, with the columns that it would have in ``pipelines.tsv``."""
    names, test = load_test(test_file)
    with np.load(files[0]) as first:
        metrics = [name for name in first if name.startswith("metric-")]
    about = {name: joined(files, name, names) for name in ("imputed", "omitted_fraction", *metrics)}
    by_name = _by_name(weights) if isinstance(weights, Mapping) else weights
    test = replace(test, weights=arguments.weights(by_name, [*names]))
    measures = {name.removeprefix("metric-"): column for name, column in about.items()}
    write_table(path, {"pipeline": names, **get_test_columns(test, measures)})

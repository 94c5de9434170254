"""The files that carry score matrices from the evaluators to the test, and the test onwards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.stages.files import joined
from prepsig.stats.inference import (
    Correction,
    PermutationTest,
    ScoreMatrix,
    compute_permutation_test,
)


def serialize_matrix(matrix: ScoreMatrix) -> dict[str, Any]:
    """Return the arrays of a score file. They have the pipelines last, and need no pickling."""
    return {
        "scores": matrix.scores,
        "suspect_reasons": matrix.suspect_reasons.astype(str),
        "secondary": matrix.secondary,
        "score_types": matrix.score_types.astype(str),
    }


def _check_pipeline_names(files: Sequence[Path], requested: Sequence[str] | None) -> list[str]:
    """The pipelines of these files. A maximum is valid only over all of them, under one draw."""
    names, draws = [], set()
    for path in files:
        with np.load(path) as stored:
            names += stored["pipelines"].tolist()
            draws.add(str(stored.get("draw")))
    if len(draws) > 1:
        raise InputError(
            "the scores are of different designs, folds, permutations or kinds of score. Give "
            "every evaluator the same arguments, but for the features and the model."
        )
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"several pipelines are named {duplicates[0]}. Give each its own name.")
    if requested is not None and sorted(requested) != sorted(names):
        raise InputError(f"pipelines should name each of the {len(names)} that were scored, once.")
    return list(requested or names)


def _load_matrix(files: Sequence[Path], names: Sequence[str]) -> ScoreMatrix:
    secondary: dict[str, Floats] = {}
    for path in files:
        with np.load(path) as stored:
            secondary |= dict(zip(stored["pipelines"], stored["secondary"].T, strict=True))
    return ScoreMatrix(
        joined(files, "scores", names, axis=1),
        joined(files, "suspect_reasons", names),
        # A file without a secondary test has a single row of NaN.
        np.column_stack(np.broadcast_arrays(*(secondary[name] for name in names))),
        joined(files, "score_types", names),
    )


def write_test(
    score_files: Sequence[Path], pipelines: Sequence[str] | None, correction: Correction, path: Path
) -> None:
    """Test the ``pipelines`` of all ``score_files`` together, and write the result to ``path``."""
    names = _check_pipeline_names(score_files, pipelines)
    test = compute_permutation_test(_load_matrix(score_files, names), correction)
    fields = ("scores", "null", "p_uncorrected", "p_corrected", "correction", "critical_score")
    arrays = {name: value for name in fields if (value := getattr(test, name)) is not None}
    np.savez(path, pipelines=names, **serialize_matrix(test.matrix) | arrays)


def load_test(path: Path) -> tuple[list[str], PermutationTest]:
    """Return the pipelines' names and the test that ``write_test`` wrote, without weights."""
    with np.load(path) as stored:
        matrix = ScoreMatrix(
            np.vstack([stored["scores"], stored["null"]]),
            stored["suspect_reasons"],
            stored["secondary"],
            stored["score_types"],
        )
        test = compute_permutation_test(matrix, stored["correction"].item())
        return stored["pipelines"].tolist(), test

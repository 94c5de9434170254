"""The figures of a result, whether it is an output folder or came from ``multiverse_test``."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from prepsig import arguments
from prepsig.multiverse import MultiverseResult
from prepsig.report import charts, choices
from prepsig.report.brain import brain_maps
from prepsig.report.choices import Scored
from prepsig.report.listings import find_primary
from prepsig.report.verdict import SCORE_NAMES, get_correction, score_name
from prepsig.results.load import GroupResult, load_group
from prepsig.stats.corrections import studentize
from prepsig.stats.inference import DISTANCE_SCORE
from prepsig.stats.npairs import METRICS


def _of_folder(result: GroupResult) -> Scored:
    table, summary = result.pipelines, result.summary
    metrics = [name for name in METRICS if name in {*table.columns} - {*summary["options"]}]
    if "correction" in summary:
        critical_scores = table.numbers("critical_score")
    else:  # a stored result with one threshold for all pipelines
        critical_scores = np.full(result.null.shape[1], summary["critical_score"], float)
    return Scored(
        score_name(summary),
        table.numbers("score"),
        table.numbers("p_uncorrected"),
        table.numbers("p_corrected"),
        result.null,
        critical_scores,
        get_correction(summary),
        table.numbers("suspect") > 0,
        {step: table.columns[step] for step in summary["options"]},
        {name: table.numbers(name) for name in metrics},
        len(summary["classes"]),
    )


def _of_test(result: MultiverseResult, steps: Any) -> Scored:
    options = arguments.options(steps, result.pipelines) if steps is not None else {}
    return Scored(
        SCORE_NAMES.get(result.score, result.score),
        result.scores,
        result.p_uncorrected,
        result.p_corrected,
        result.null,
        result.critical_scores,
        result.correction,
        result.suspect,
        {step: list(map(str, own)) for step, own in options.items()},
        result.metrics,
        result.votes.shape[2] if result.votes.ndim == 3 else 2,
    )


def _draw_null(scored: Scored) -> Figure:
    matrix = np.vstack([scored.scores, scored.null])[:, np.isfinite(scored.p_corrected)]
    if scored.correction == "max":
        return charts.null_distributions(matrix, scored.name)
    return charts.null_distributions(studentize(matrix), "studentized score")


def _draw_scores(scored: Scored) -> dict[str, Figure]:
    """The figures that have raw scores on an axis, for pipelines of one score type."""
    drawn = {}
    # A stored result may have p-values for its suspect pipelines, and counted them in the maximum.
    if (is_tested := np.isfinite(scored.p_corrected)).any():
        p = scored.p_uncorrected[is_tested], scored.p_corrected[is_tested]
        drawn["p_values"] = charts.score_against_p(scored.scores[is_tested], *p, scored.name)
        if scored.correction == "max":
            drawn["null"] = _draw_null(scored)
    if len(scored.scores) > 1:
        drawn["specification"] = choices.specification_curve(scored)
    if (valid := scored.select(~scored.suspect, scored.name)).varied:
        drawn["impact"] = choices.scores_by_option(valid)
    return drawn


def figures(
    result: MultiverseResult | GroupResult | str | PathLike[str],
    steps: Sequence[str] | Mapping[str, Sequence[Any]] | None = None,
) -> dict[str, Figure]:
    """The report's figures by name, as far as the result has their data.

    ``result`` is that of ``multiverse_test``, with ``steps`` as for its ``variance``; or an output
    folder, by its path or loaded.
    """
    if isinstance(result, str | PathLike):
        result = load_group(result)
    scored = _of_folder(result) if isinstance(result, GroupResult) else _of_test(result, steps)
    is_primary = (
        find_primary(result) if isinstance(result, GroupResult) else result.matrix.is_primary
    )
    drawn = _draw_scores(scored.select(is_primary, scored.name))
    distances = _draw_scores(scored.select(~is_primary, SCORE_NAMES[DISTANCE_SCORE]))
    drawn |= {f"{name}_{DISTANCE_SCORE}": figure for name, figure in distances.items()}
    if scored.correction != "max" and np.isfinite(scored.p_corrected).any():
        drawn["null"] = _draw_null(scored)
    models = scored.options.get("model", ["Pipeline"] * len(scored.scores))
    for metric in ("prediction", "accuracy") if "reproducibility" in scored.metrics else ():
        drawn[metric] = charts.prediction_against_reproducibility(
            scored.metrics[metric],
            scored.metrics["reproducibility"],
            models,
            metric.capitalize(),
            1 / scored.classes,
        )
    if isinstance(result, GroupResult):
        if (table := result.table("similarity")) is not None:
            ids = table.columns["pipeline"]
            rows = [result.pipelines.columns["pipeline"].index(own) for own in ids]
            r = np.array([table.numbers(own) for own in ids])
            drawn["similarity"] = choices.similarity(scored, rows, r)
        if (maps := brain_maps(result)) is not None:
            drawn["maps"] = maps
    return drawn

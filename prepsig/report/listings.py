"""The tables of the page, as text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools
from prepsig.results.load import GroupResult
from prepsig.stats.inference import DISTANCE_SCORE
from prepsig.tables import MISSING, Table

MOST_ROWS = 300
_COUNTS = {"n", "pairs", "pipelines"}
_WORDS = {"pipeline", "step", "option", "against", "measure", "scope", "participant_id"}


@dataclass(frozen=True)
class Listing:
    """``rows`` are the first of ``total``. Each column is ``numeric`` or not."""

    names: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    total: int


def _shown(name: str, value: float) -> str:
    if np.isnan(value):
        return MISSING
    if name in _COUNTS:
        return f"{value:.0f}"
    return f"{value:.2g}" if name.startswith("p") and 0 < value < 0.00095 else f"{value:.3f}"


def _listing(
    table: Table, names: Sequence[str], words: Collection[str], rows: Sequence[int], total: int
) -> Listing:
    columns = [
        table.columns[name] if name in words else [_shown(name, v) for v in table.numbers(name)]
        for name in names
    ]
    cells = [[column[row] for column in columns] for row in rows]
    return Listing(list(names), [name not in words for name in names], cells, total)


def find_primary(result: GroupResult) -> Bools:
    """Mark the pipelines that have the study's score: all but the distances beside other models."""
    if "significant_distance" not in result.summary:
        return np.ones(len(result.pipelines.lines), bool)
    return np.asarray(np.array(result.pipelines.columns["score_type"]) != DISTANCE_SCORE)


def pipelines(result: GroupResult) -> tuple[Listing, list[str]]:
    """All of them, the best first; and the class of each row."""
    table, options = result.pipelines, result.summary["options"]
    hidden = {"pipeline", "suspect", "score_type", *options}
    if "correction" in result.summary:
        hidden |= {"suspect_reason", f"p_{result.summary['correction']}"}
    hidden |= {
        n
        for n in {"imputed", "omitted_fraction", "implausible"} & {*table.columns} - hidden
        if not table.numbers(n).any()
    }
    if result.summary["study"]["inference"]["score"] in {*table.columns} - hidden:
        hidden.add("score")
    numbers = [name for name in table.columns if name not in hidden]
    numbers.sort(key=lambda name: not name.startswith(("score", "p_")))
    varied = [step for step, own in options.items() if len(own) > 1]
    is_primary = find_primary(result)
    order = np.lexsort((-table.numbers("score"), ~is_primary))
    survives = np.where(table.numbers("p_corrected") <= result.summary["alpha"], "survives", "")
    kinds = np.where(table.numbers("suspect") > 0, "suspect", survives)[order].tolist()
    tested = result.summary["study"]["inference"]["score"]
    first = [tested if "score" in hidden else "score", "p_corrected"]
    if not is_primary.all():
        first.insert(1, "score_type")
    names = [*first, *varied, *(name for name in numbers if name not in first), "pipeline"]
    return _listing(
        table, names, {"pipeline", "score_type", *options}, order.tolist(), len(order)
    ), kinds


def other(result: GroupResult, name: str) -> Listing | None:
    """Without the columns that say nothing."""
    if (table := result.table(name)) is None or not table.lines:
        return None
    options = result.summary["options"]
    steps = [own for own in options if own in table.columns]
    if name == "impact_levels":
        # The paper's Table 2 has the rows that fix one other step. The file has the rest.
        varied = [own for own in steps if len(options[own]) > 1]
        fixed = np.sum([np.array(table.columns[own]) != "any" for own in varied], axis=0)
        if "significant_distance" in result.summary:
            # A measure that has one model cannot fix it.
            fixed -= (np.array(table.columns["model"]) == DISTANCE_SCORE) | (
                len(options["model"]) == 2
            )
        table = table.where(fixed == 2)
    names = [
        own
        for own, cells in table.columns.items()
        if {*cells} - {MISSING} and (own not in steps or own == "model" or len(options[own]) > 1)
    ]
    # Stored results of version 0.2 have these tests, which reject on noise.
    names = [own for own in names if own not in ("paper_p_t", "paper_p_wilcoxon")]
    total, words = len(table.lines), {*_WORDS, *steps, "fixed_pipeline"}
    return _listing(table, names, words, range(min(total, MOST_ROWS)), total) if total else None

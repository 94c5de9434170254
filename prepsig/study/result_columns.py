"""The columns that the group's tables have beside those named after steps or features.

The writers take their headers from here, and the planner the names that no step may have.
"""

from collections.abc import Collection, Sequence

from prepsig.stats.effects import EFFECTS, IMPACT
from prepsig.stats.npairs import METRICS

STEPS = "<steps>"
"""Stands for the column of each step."""
SAMPLE_COLUMNS = ("participant_id", "session")
TARGET_COLUMNS = ("class", "target")
"""Of a target with classes, and of a continuous one."""
HEADERS = {
    "pipelines": (
        *("pipeline", STEPS, "score", "p_uncorrected", "p_corrected", "imputed", *METRICS),
        *("implausible", "suspect", "p_stepdown", "p_minp", "p_weighted", "weight"),
        *("p_max", "critical_score", "suspect_reason", "score_type", "omitted_fraction"),
    ),
    "features": (STEPS, *SAMPLE_COLUMNS, *TARGET_COLUMNS),
    "effects": ("pipeline", STEPS, "region", *EFFECTS),
    "ttests": ("pipeline", STEPS, "region", "t", "z", "p_corrected", "suspect"),
    "impact": ("step", "option", "against", "measure", "pairs", *IMPACT),
    "impact_levels": ("step", "against", STEPS, "measure", "pairs", *IMPACT),
    "best": (
        *("scope", "participant_id", "pipeline", STEPS),
        *("distance", "half_chosen", "half_held_out"),
    ),
}
"""By table. ``pipelines`` and ``features`` have only those of their columns that apply."""
UNEXPLAINED_TERM = "rest"
"""The term of ``variance.tsv`` that is no step."""


def get_header(table: str, steps: Collection[str]) -> list[str]:
    """Return the header of a table in ``HEADERS``, with a column for each step."""
    return [name for column in HEADERS[table] for name in (steps if column == STEPS else [column])]


def is_reserved(name: str) -> bool:
    """Return whether a step of this name would collide with a column of the results."""
    is_column = any(name in header for header in HEADERS.values() if STEPS in header)
    return is_column or name in ("model", UNEXPLAINED_TERM) or name.startswith("p_")


def rename_features(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """Return the features' column names, with ``_feature`` appended to one that is ``taken``."""
    occupied, columns = {*names, *taken}, []
    for name in names:
        column = name
        while name in taken and column in occupied:
            column += "_feature"
        occupied.add(column)
        columns.append(column)
    return columns

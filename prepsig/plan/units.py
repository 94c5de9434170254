"""``[design] unit``: the column of families that a study has not named, and the notes on it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from prepsig.bids.dataset import Dataset
from prepsig.bids.names import Name
from prepsig.errors import prefixed
from prepsig.plan.selection import require_values
from prepsig.stats.clusters import collect_units
from prepsig.study.schema import Design, Study
from prepsig.tables import is_missing

FAMILY_COLUMN = re.compile(
    r"(rel[ _.-]?)?(family|fam|twins?([ _.-]?(pair|set))?|pair|sibship|household|pedigree|litter)"
    r"([ _.-]?(id|no|nr|num|number|code))?|fid",
    re.IGNORECASE,
)
_MIN_FAMILY_COUNT = 4
"""Fewer values are categories, such as MZ, DZ and sibling, or yes and no."""
_MAX_CONFLICT_FRACTION = 0.2


def find_family_column(columns: Mapping[str, Iterable[tuple[str, str]]]) -> str | None:
    """Return the column that joins most participants into families, if one evidently does.

    ``columns`` has pairs of participant and cell, for each name that ``FAMILY_COLUMN`` matches.
    """
    relative_counts = {}
    for name, pairs in sorted(columns.items()):
        known = {(person, cell.casefold()) for person, cell in pairs if not is_missing(cell)}
        sizes = Counter(cell for _, cell in known)
        value_counts = Counter(person for person, _ in known)
        # A few participants with two values are typing errors, which encode_units then reports.
        conflict_count = sum(count > 1 for count in value_counts.values())
        is_constant = conflict_count <= _MAX_CONFLICT_FRACTION * len(value_counts)
        # A few pairs among participants without a value are families too.
        is_identifier = len(sizes) >= _MIN_FAMILY_COUNT or set(sizes.values()) == {2}
        if is_constant and is_identifier and len(sizes) < len(known):
            relative_counts[name] = len(known) - len(sizes)
    return max(relative_counts, key=relative_counts.__getitem__, default=None)


def resolve_unit(
    design: Design, columns: Mapping[str, Iterable[tuple[str, str]]]
) -> tuple[Design, list[str]]:
    """Make an evident column of families the unit, unless the design names a unit or uses it.

    Returns the design, and a note if its unit was detected. ``columns`` is as for
    ``find_family_column``.
    """
    name = None if design.unit else find_family_column(columns)
    if name is None or name in (design.target, design.blocks, *design.covariates):
        return design, []
    note = (
        f"Participants share values of '{name}', so it is the independent unit. "
        "If they are unrelated, set the unit to 'participant'."
    )
    return design.model_copy(update={"unit": name}), [note]


def resolve_bids_unit(
    dataset: Dataset, study: Study, scans: Sequence[Name]
) -> tuple[Study, list[str]]:
    """As ``resolve_unit``, for participants.tsv."""
    if study.design is None:
        return study, []
    columns: dict[str, list[tuple[str, str]]] = {}
    for scan in scans:
        for name, cell in dataset.read_optional_columns(scan).items():
            if FAMILY_COLUMN.fullmatch(name):
                columns.setdefault(name, []).append((scan.entities["sub"], cell))
    design, notes = resolve_unit(study.design, columns)
    return study.model_copy(update={"design": design}), notes


def read_series_units(dataset: Dataset, study: Study, scans: Sequence[Name]) -> dict[str, str]:
    """Return the cluster of each participant label that has one, for a design of time series."""
    if not (study.of_series and study.design and (column := study.design.cluster_column)):
        return {}
    with prefixed("[design]"):
        require_values(dataset, scans, column, ())
        cells = [(scan.entities["sub"], dataset.value(scan, column)) for scan in scans]
        return collect_units((label, cell) for label, cell in cells if not is_missing(cell))

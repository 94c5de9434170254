"""The tables of a design whose samples are scans."""

from collections.abc import Iterator
from itertools import chain, compress, repeat
from pathlib import Path

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.plan.types import Cohort
from prepsig.results.features import Regional
from prepsig.results.long_tables import cells, numbers, write_lines
from prepsig.stats.adjusted_effects import compute_effects
from prepsig.stats.design import ScanDesign
from prepsig.study.result_columns import SAMPLE_COLUMNS, TARGET_COLUMNS, get_header, rename_features

_VALUES_AT_ONCE = 100_000


def _names(cohort: Cohort) -> list[str]:
    assert cohort.study.design is not None
    return cohort.study.design.names


def _about(cohort: Cohort) -> tuple[list[str], list[str]]:
    """The columns that describe a sample, and each one's cells."""
    names = _names(cohort)
    about = [
        cells([s.participant, s.session, names[int(s.target)] if names else s.target])
        for s in cohort.samples
    ]
    return [*SAMPLE_COLUMNS, TARGET_COLUMNS[0 if names else 1]], about


def _regions(features: Regional) -> dict[str, str]:
    """The cell of each, by name and in order."""
    return {name: cells([name]) for name in sorted(set().union(*features.regions))}


def write_features(folder: Path, cohort: Cohort, features: Regional) -> None:
    regions = list(_regions(features))
    (columns, about), each = _about(cohort), zip(features.regions, features.values, strict=True)
    # Pipelines that differ only in their model have the same features.
    distinct = {p.slugs: (p, *own) for p, own in zip(cohort.pipelines, each, strict=True)}

    def lines() -> Iterator[tuple[str, ...]]:
        for pipeline, own, values in distinct.values():
            table = np.full((len(values), len(regions)), np.nan)
            table[:, np.searchsorted(regions, own)] = values
            options = cells(choice.label for choice in pipeline.steps)
            yield from zip(repeat(options), about, numbers(table))

    steps = [choice.step for choice in cohort.pipelines[0].steps]
    header = [*steps, *columns]
    write_lines(folder / "features.tsv", [*header, *rename_features(regions, header)], lines())


def write_effects(folder: Path, cohort: Cohort, features: Regional, design: ScanDesign) -> None:
    """Each class against the first, or the slope of a continuous target."""
    names, regions = _names(cohort), _regions(features)
    compared = names[1:] or [""]

    def blocks() -> Iterator[Iterator[tuple[str, ...]]]:
        for group in _side_by_side(features):
            values = np.hstack([features.values[j] for j in group])
            ends = np.cumsum([len(features.regions[j]) for j in group])[:-1]
            effects = [np.split(table.T, ends) for table in compute_effects(values, design)]
            for j, *own in zip(group, *effects, strict=True):
                first = cells([cohort.pipelines[j].id, *cohort.pipelines[j].labels.values()])
                for name, table in zip(compared, own, strict=True):
                    last, named = cells([name] * (len(names) > 2)), features.regions[j]
                    yield zip(
                        repeat(first), map(regions.__getitem__, named), numbers(table), repeat(last)
                    )

    header = get_header("effects", cohort.pipelines[0].labels)
    header += ["class"] * (len(names) > 2)
    write_lines(folder / "effects.tsv", header, chain.from_iterable(blocks()))


def _side_by_side(features: Regional) -> Iterator[range]:
    """The numbers of a few pipelines at a time: one alone is too small to be worth a call."""
    count = len(features.values)
    step = 1 + _VALUES_AT_ONCE // max(1, *(own.size for own in features.values))
    return (range(start, min(start + step, count)) for start in range(0, count, step))


def write_predictions(folder: Path, cohort: Cohort, votes: Floats, is_predictive: Bools) -> None:
    (columns, about), names = _about(cohort), _names(cohort)
    outcome = [f"votes_{n}" for n in names] if names[2:] else ["votes" if names else "predicted"]
    lines = (
        (pipeline.id, *line)
        for pipeline, own in compress(zip(cohort.pipelines, votes, strict=True), is_predictive)
        for line in zip(about, numbers(own.reshape(len(about), -1)), strict=True)
    )
    write_lines(folder / "predictions.tsv", ["pipeline", *columns, *outcome], lines)

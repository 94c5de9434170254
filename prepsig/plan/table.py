"""Planning ``prepsig test``: a cohort from a table of features."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from prepsig import fingerprint
from prepsig.arrays import Floats
from prepsig.errors import InputError, prefixed, some_of, suggest
from prepsig.options import Declaration
from prepsig.plan import sheet
from prepsig.plan.design import by_session, is_paired, list_design_columns, make_samples
from prepsig.plan.evaluation import try_models
from prepsig.plan.feature_columns import match_columns, select_features
from prepsig.plan.order import ORDER_COLUMN, add_session_order, describe_session_order
from prepsig.plan.scan_columns import PARTICIPANT, has_repetitions, resolve_scan_columns
from prepsig.plan.selection import as_number, matches
from prepsig.plan.types import Cohort, Sample
from prepsig.plan.units import FAMILY_COLUMN, resolve_unit
from prepsig.stats.duplicates import find_identical_rows
from prepsig.study.choices import Choice
from prepsig.study.evaluation import spelt_out
from prepsig.study.pipelines import list_pipelines, step_options
from prepsig.study.result_columns import is_reserved
from prepsig.study.schema import MAX_CLASSES, Design, Study, load_study, read_study
from prepsig.study.steps import Step
from prepsig.study.weights import weights_of
from prepsig.tables import MISSING, Table, is_missing, read_sheet


@dataclass(frozen=True)
class Request:
    """The command's arguments. ``settings`` has those that override the study's keys, by table."""

    table: Path
    target: str
    pipeline: Sequence[str]
    group: str | None
    scan: Sequence[str]
    features: Sequence[str]
    ignore: Sequence[str]
    continuous: bool
    study: Path | None
    settings: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class TablePlan:
    """For each of the cohort's pipelines, its features' names and its scans × features."""

    cohort: Cohort
    scans: list[str]
    names: list[list[str]]
    values: list[Floats]


def _in_order(option: str) -> tuple[bool, float, str]:
    """Whatever the order of the rows: none, then numbers, then the rest."""
    number = as_number(option)
    return option != "none", np.inf if number is None or number != number else number, option


def _study(request: Request) -> Study:
    with prefixed(request.study or "The command"):
        written = read_study(request.study) if request.study else {}
        written.setdefault("modality", "table")
        if written["modality"] != "table" or {"steps", "preset"} & set(written):
            raise InputError("the pipelines come from the table: leave out modality and [steps].")
        if "transforms" in written:
            raise InputError("[transforms] has no meaning for a table, which has no images.")
        for name, own in request.settings.items():
            if isinstance(given := written.get(name, {}), Mapping):
                written[name] = {**given, **own}
        return load_study(written)


def _selected(table: Table, study: Study) -> Table:
    """The rows that ``[data]`` keeps."""
    kept = np.ones(len(table.lines), bool)
    for name, wanted in study.data.selectors.items():
        table.require(name)
        _require_values(table, name, wanted)
        kept &= [matches(name, wanted, cell) for cell in table.normalize_cells(name)]
    return table.where(kept)


def _require_values(table: Table, name: str, wanted: Sequence[Any]) -> None:
    found = set(table.normalize_cells(name))
    for value in wanted:
        if not any(matches(name, [value], cell) for cell in found):
            raise InputError(
                f"{table.path}: no row has {name} = '{value}'. {suggest(value, found)}"
            )


def _classes(table: Table, target: str) -> list[list[str]] | None:
    """Of a target whose classes were not named, or None if it is plainly continuous."""
    found = sorted(
        {cell for cell in table.normalize_cells(target) if not is_missing(cell)}, key=_in_order
    )
    numbers = [number for number in map(as_number, found) if number is not None]
    if len(found) > MAX_CLASSES or (len(found) > 2 and any(number % 1 for number in numbers)):
        return None
    listed = f"{table.path}: '{target}' has {', '.join(found) or 'no values'}."
    if len(found) < 2:
        raise InputError(f"{listed} At least two classes are needed.")
    if len(numbers) > 2:
        raise InputError(f"{listed} Name its classes with --classes, or say --continuous.")
    if len({cell.casefold().rstrip(". ") for cell in found}) < len(found):
        raise InputError(f"{listed} Spell each class in one way.")
    return [[cell] for cell in found]


def _options(
    names: Sequence[str], pipelines: Sequence[tuple[str, ...]]
) -> dict[Step, list[Choice]]:
    options = {}
    for name, cells in zip(names, zip(*pipelines, strict=True), strict=True):
        step = f"{name}_option" if is_reserved(name) else name
        if step != name and step in names:
            raise InputError(f"--pipeline has both '{name}' and '{step}'. Rename one of them.")
        options[Step(step, "features", (), None)] = [
            Choice(Declaration(step, own, "", ""), own, (), (), own, own * (own != "none"), "", "")
            for own in sorted(set(cells), key=_in_order)
        ]
    return options


def _identify_people(grid: sheet.Grid) -> dict[str, str]:
    """By scan. Where a group is a family, other columns identify the person."""
    indices = [0, *(i for i, name in enumerate(grid.naming) if PARTICIPANT.fullmatch(name))]
    return {sheet.scan_name(grid.naming, s): repr([s[i] for i in indices]) for s in grid.scans}


def _add_table_order(
    table: Table, grid: sheet.Grid, design: Design, samples: list[Sample], others: Sequence[str]
) -> list[Sample]:
    """From the columns of dates, sessions or visits that are not among ``others``."""
    people = _identify_people(grid)
    if len(set(people.values())) > len({cells[0] for cells in grid.scans}):
        samples = [replace(sample, member=people[sample.scans[0]]) for sample in samples]
    columns = {}
    for name in sorted(filter(ORDER_COLUMN.fullmatch, table.columns.keys() - others)):
        cells = np.array(table.normalize_cells(name))[grid.rows]
        if (cells == cells[0]).all():
            columns[name] = dict(zip(people, cells[0].tolist(), strict=True))
    participants = {scan: cells[0] for scan, cells in zip(people, grid.scans, strict=True)}
    return add_session_order(design, samples, participants, columns)


def _average_repetitions(table: Table, grid: sheet.Grid, samples: list[Sample]) -> list[Sample]:
    """Merge the samples that share noise, and so are neither independent nor exchangeable."""
    if not (is_paired(samples) or has_repetitions(table, grid.naming[1:])):
        return samples
    people = _identify_people(grid)
    by_person = [replace(sample, participant=people[sample.scans[0]]) for sample in samples]
    if is_paired(samples) and not is_paired(by_person):
        by_person = [replace(sample, session=MISSING) for sample in by_person]
    groups = {sample.scans[0]: sample.participant for sample in samples}
    return [replace(s, participant=groups[s.scans[0]]) for s in by_session(by_person)]


def _mask_zero_rows(table: Table, grid: sheet.Grid, cube: Floats) -> list[str]:
    """Set to NaN, in place, the rows of zeros that tools write for a failure. Return the notes."""
    lines = []
    for rows, values in zip(grid.rows, cube, strict=True):
        is_zero = (values == 0).sum(axis=1) >= np.maximum(np.isfinite(values).sum(axis=1), 2)
        # Zeros are measurements in counts, and where other rows have them too.
        if is_zero.any() and (others := values[~is_zero]).all() and (others % 1 > 0).any():
            values[is_zero] = np.nan
            lines += [table.lines[row] for row in rows[is_zero]]
    if not lines:
        return []
    return [f"Every feature is 0 on line(s) {some_of(sorted(lines), 20)}: read as missing."]


def _check_identical_scans(
    table: Table, grid: sheet.Grid, cube: Floats, samples: Sequence[Sample]
) -> None:
    """Refuse one scan's features in two samples. ``cube`` is pipelines × scans × features."""
    sample_indices = {scan: i for i, sample in enumerate(samples) for scan in sample.scans}
    names = [sheet.scan_name(grid.naming, cells) for cells in grid.scans]
    used = np.flatnonzero([name in sample_indices for name in names])
    groups = np.array([sample_indices[names[index]] for index in used], int)
    for rows, values in zip(grid.rows, cube, strict=True):
        if pair := find_identical_rows(values[used], groups, len(cube)):
            first, second = used[list(pair)]
            raise InputError(
                f"{table.path}, lines {table.lines[rows[first]]} and {table.lines[rows[second]]}: "
                f"{names[first]} and {names[second]} have identical features, so one measurement "
                "would count twice. Correct the rows, or remove one scan from every pipeline. "
                "Write n/a for a value that was not measured."
            )


def plan_table(request: Request) -> TablePlan:
    try:
        return _plan_table(request)
    except MemoryError:
        raise InputError(
            f"{request.table} ({request.table.stat().st_size / 1e6:,.0f} MB) does not fit in "
            "memory. Allow more, or pass memory-mapped features to prepsig.multiverse_test."
        ) from None


def _plan_table(request: Request) -> TablePlan:
    study, steps = _study(request), list(dict.fromkeys(request.pipeline))
    assert study.design is not None
    design = study.design
    needed = [*list_design_columns(design), *steps, *filter(None, [request.group]), *request.scan]
    if {*list_design_columns(design), request.group} & {*steps} or request.group == design.target:
        raise InputError("--target, --group and --pipeline should name different columns.")
    table = _selected(read_sheet(request.table, needed), study)
    if not table.lines:
        raise InputError(f"{table.path} has no rows to test.")
    ignored = match_columns(table, request.ignore)
    table, naming = resolve_scan_columns(
        table, steps, design.target, request.group, request.scan, ignored
    )
    excluded, people = dict(study.data.exclude), table.normalize_cells(naming[0])
    _require_values(table, naming[0], list(excluded))
    table = table.where([person not in excluded for person in people])
    if not table.lines:
        raise InputError(f"{table.path} has no rows to test: [data] excludes every participant.")
    grid = sheet.find_grid(table, steps, naming)
    family_columns = {
        name: table.get_rows([naming[0], name])
        for name in filter(FAMILY_COLUMN.fullmatch, table.columns)
        if name not in (*steps, *request.features)
    }
    design, unit_notes = resolve_unit(design, family_columns)  # type: ignore[arg-type]
    needed += list_design_columns(design)
    features, unused = select_features(
        table, grid.rows, design.target, [*needed, *naming], request.features, request.ignore
    )
    feature_names, cube = list(features), np.stack(list(features.values()), axis=2)
    features.clear()

    if not design.classes and not request.continuous:
        design = design.model_copy(update={"classes": _classes(table, design.target)})
    _require_values(table, design.target, list(chain(*design.classes or ())))
    study = spelt_out(study.model_copy(update={"design": design}))
    session = grid.session or design.target
    rows = sheet.describe_scans(table, grid, [*list_design_columns(design), naming[0], session])
    homes = {
        scan: (row[naming[0]], row[session] if grid.session else MISSING)
        for scan, row in rows.items()
    }
    with prefixed(table.path):
        samples, left_out = make_samples(design, rows, homes)
    notes = _mask_zero_rows(table, grid, cube)
    if unused:
        notes.append(
            f"Columns that describe the scans were not used as features: {some_of(unused, 200)}."
        )
    if request.group != naming[0]:
        notes.append(f"The column '{naming[0]}' was taken to name the participants.")
    if len(averaged := _average_repetitions(table, grid, samples)) < len(samples):
        samples = averaged
        notes.append("Scans of one participant, session and target were averaged.")
    _check_identical_scans(table, grid, cube, samples)
    samples = _add_table_order(table, grid, design, samples, [*steps, *feature_names])
    notes += describe_session_order(design, samples) + unit_notes

    options = _options(steps, grid.pipelines)
    by_label = [{choice.label: choice for choice in own} for own in options.values()]
    ordered = sorted(grid.pipelines, key=lambda cells: list(map(_in_order, cells)))
    variants = [tuple(map(getitem, by_label, cells)) for cells in ordered]
    options |= step_options(study)
    pipelines = list_pipelines(study, options, variants)
    by_pipeline = dict(zip(grid.pipelines, cube, strict=True))
    columns, values, content = [], [], hashlib.sha256()
    for pipeline in pipelines:
        own = by_pipeline[cells := tuple(choice.label for choice in pipeline.steps)]
        if not (present := np.isfinite(own).any(axis=0)).any():
            raise InputError(f"{table.path}: the pipeline {'/'.join(cells)} has no values.")
        columns.append(list(compress(feature_names, present)))
        values.append(own if present.all() else own[:, present])
        content.update(values[-1].tobytes())
    try_models(study, samples, zip((p.model for p in pipelines), map(len, columns), strict=True))
    keys = {"table": fingerprint.of_values(fingerprint.of_package(), content.hexdigest(), columns)}
    cohort = Cohort(
        study, pipelines, keys, dict(sorted((excluded | left_out).items())), tuple(notes)
    )
    chosen = {
        "--group": naming[:1],
        "--scan": naming[1:],
        "--features": request.features,
        "--ignore": request.ignore,
    }
    cohort = replace(
        cohort,
        samples=tuple(samples),
        weights=weights_of(study, options, pipelines),
        selection=tuple((flag, tuple(sorted(own))) for flag, own in chosen.items()),
    )
    return TablePlan(cohort, list(rows), columns, values)

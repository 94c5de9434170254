"""A design whose target belongs to whole scans: its samples, and who is left out."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from prepsig.bids.dataset import Dataset
from prepsig.bids.injections import join_runs
from prepsig.bids.names import Name
from prepsig.errors import InputError, Problems
from prepsig.plan.order import get_order_status
from prepsig.plan.selection import (
    as_number,
    by_participant,
    matches,
    named_entities,
    refuse_lookalikes,
    refuse_mixtures,
    refuse_twins,
    require_values,
)
from prepsig.plan.types import Cohort, Sample
from prepsig.stats.covariates import Syntax, resolve_covariates
from prepsig.stats.design import ScanDesign
from prepsig.study.schema import Design, Study
from prepsig.tables import MISSING, is_missing

MANY_FEATURES = 100_000
"""Stands for a number of voxels that is not known yet."""
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
APART = ("trc", "task", "acq", "ce", "rec", "echo", "chunk")


def describing(design: Design) -> list[str]:
    """The columns or entities that the design reads."""
    return [design.target, *design.covariates, *filter(None, [design.blocks])]


def list_design_columns(design: Design) -> list[str]:
    """``describing``, and the unit, of which a participant need not have a value."""
    return [*describing(design), *filter(None, [design.cluster_column])]


def list_adjustments(design: Design, samples: Sequence[Sample]) -> list[str]:
    """Name the covariates, with the automatic one, and the blocks."""
    automatic = ["session order"] if get_order_status(samples) == "adjusted" else []
    return list(dict.fromkeys([*design.covariates, *automatic, *filter(None, [design.blocks])]))


def summarize_design(cohort: Cohort, design: ScanDesign) -> dict[str, str | int | None]:
    """Return the summary's entries on the permutations, the independent units and the order."""
    permuted = f"{'within' if design.is_paired else 'between'} {design.unit_noun}s"
    if design.within_members.mean() > 0.5:
        permuted = "within participants"
    elif design.unit_noun != "participant" and 0 < design.within.mean() < 1:
        permuted = "within and between units"
    return {
        "permuted": permuted,
        "independent_units": cohort.unit_count,
        "session_order": get_order_status(cohort.samples),
    }


def as_acquired(dataset: Dataset, study: Study, scans: list[Name]) -> list[Name]:
    """With the runs of one PET injection as one scan, unless the design tells runs apart."""
    if study.modality != "pet" or (study.design and "run" in describing(study.design)):
        return scans
    return join_runs(dataset, scans, study.get_pet_entries())


def require_distinct_scans(study: Study, scans: Sequence[Name]) -> None:
    """Check scans that no design compares: they may differ, but each must be a whole scan."""
    refuse_twins(scans)
    refuse_mixtures(scans, ("echo", "chunk"), named_entities(study.data, ""))


def _targets(design: Design, rows: Mapping[str, Mapping[str, str]]) -> dict[str, float]:
    """Each scan's value, or the number of its class. A scan with neither is left out."""
    texts = {scan: row[design.target] for scan, row in rows.items()}
    if design.classes is None:
        values = _numbers(design.target, texts)
        if len(set(values.values())) < 3:
            found = ", ".join(sorted(set(texts.values()))[:10])
            raise InputError(
                f"[design] '{design.target}' is no continuous target, so name its classes. "
                f"It has: {found}."
            )
        return values
    problems = Problems()
    for scan, text in texts.items():
        with problems.collect(scan):
            refuse_lookalikes(design.target, design.classes, [text])
    problems.raise_any()
    return {
        scan: number
        for scan, text in texts.items()
        for number, pooled in enumerate(design.classes)
        if matches(design.target, pooled, text)
    }


def _numbers(name: str, texts: Mapping[str, str]) -> dict[str, float]:
    """Of the scans that have a value; none if the values are words."""
    known = {scan: text for scan, text in texts.items() if not is_missing(text)}
    numbers = {s: n for s, t in known.items() if (n := as_number(t)) is not None and np.isfinite(n)}
    # With a decimal comma or a unit, each value would otherwise pass for a level of its own.
    digits = {text for text in known.values() if text.lstrip("+-<>")[:1].isdigit()}
    numeric = numbers or len(digits) > 5 or any(map(_DECIMAL_COMMA.fullmatch, digits))
    if numeric and (odd := [scan for scan in known if scan not in numbers]):
        raise InputError(
            f"{odd[0]} has {name} = '{known[odd[0]]}', which is not a number. Write numbers with a "
            "decimal point and no unit, or give every level a name that starts with a letter."
        )
    return numbers


def _parse_covariate(design: Design, name: str, texts: Mapping[str, str]) -> dict[str, float]:
    """As ``_numbers``, but a declared factor may mix numbers and words, as in 1, 2 and 3a."""
    try:
        return _numbers(name, texts)
    except InputError:
        if design.covariate_types.get(name) == "factor":
            return {}
        raise


def _apply_covariate_types(
    design: Design, samples: Sequence[Sample], syntax: Syntax
) -> list[Sample]:
    columns = resolve_covariates(
        {name: [s.covariates[i] for s in samples] for i, name in enumerate(design.covariates)},
        design.covariate_types,
        [sample.participant for sample in samples],
        [sample.block for sample in samples],
        syntax,
    )
    return [
        replace(sample, covariates=tuple(column[index] for column in columns.values()))
        for index, sample in enumerate(samples)
    ]


def make_samples(
    design: Design,
    rows: Mapping[str, Mapping[str, str]],
    homes: Mapping[str, tuple[str, str]],
    syntax: Syntax = "command",
) -> tuple[list[Sample], dict[str, str]]:
    """A sample for each scan that the design can use, and why scans or participants are not used.

    By scan, ``rows`` has the values that describe it, and ``homes`` its participant and session.
    ``syntax`` is the interface in whose form an error prints a setting.
    """
    if len(set(describing(design))) < len(describing(design)) - (
        design.blocks in design.covariates
    ):
        raise InputError(
            "[design] the target cannot be a covariate or the blocks, or one be twice."
        )
    if design.cluster_column == design.target:
        raise InputError(
            f"[design] '{design.cluster_column}' cannot be both the target and the unit."
        )
    targets, excluded = _targets(design, rows), {}
    numbers = {
        name: _parse_covariate(design, name, {scan: rows[scan][name] for scan in targets})
        for name in design.covariates
    }
    found: dict[str, list[Sample]] = {participant: [] for participant, _ in homes.values()}
    for scan, target in targets.items():
        row, (participant, session) = rows[scan], homes[scan]
        if lacking := [name for name in describing(design)[1:] if is_missing(row[name])]:
            excluded[scan] = f"no value of {' or '.join(lacking)}"
            continue
        covariates = tuple(numbers[name].get(scan, row[name]) for name in design.covariates)
        block = row[design.blocks] if design.blocks else ""
        unit = (
            row[design.cluster_column]
            if design.cluster_column and not is_missing(row[design.cluster_column])
            else None
        )
        sample = Sample(participant, (scan,), session, target, covariates, block, unit)
        found[participant].append(sample)

    paired = is_paired(chain(*found.values()))
    had: dict[str, dict[str, str]] = {}
    for scan, (participant, _) in homes.items():
        had.setdefault(participant, {})[scan] = rows[scan][design.target]
    samples: list[Sample] = []
    for participant, own in found.items():
        absent = [name for i, name in enumerate(design.names) if i not in {s.target for s in own}]
        if own and not (paired and absent):
            samples += own
            continue
        values = ", ".join(sorted(set(had[participant].values())))
        reasons = [excluded.pop(scan) for scan in had[participant] if scan in excluded]
        wanted = " or ".join(absent) or "as a number"
        excluded[participant] = (
            reasons[0] if reasons else f"no scan with {design.target} {wanted} (has {values})"
        )
    return _apply_covariate_types(design, samples, syntax), excluded


def is_paired(samples: Iterable[Sample]) -> bool:
    """Whether some participant has several values of the target."""
    pairs = {(sample.participant, sample.target) for sample in samples}
    return len(pairs) > len({participant for participant, _ in pairs})


def by_session(samples: Iterable[Sample]) -> list[Sample]:
    """One sample for a session's runs. They share its noise, and so cannot be permuted apart."""
    pooled: dict[tuple[object, ...], list[Sample]] = {}
    for sample in samples:
        pooled.setdefault((sample.participant, sample.session, sample.target), []).append(sample)
    return [Sample.of(own) for own in pooled.values()]


def _refuse_injections(scans: Sequence[Name], known: Collection[str]) -> None:
    try:
        refuse_mixtures(scans, ("run",), known)
    except InputError as error:
        raise InputError(
            f"{error} If they are parts of one injection, correct their sidecars: TimeZero plus "
            "InjectionStart must be the same moment, and the frames must follow each other."
        ) from error


def classify(
    dataset: Dataset, study: Study, scans: Sequence[Name]
) -> tuple[list[Sample], dict[str, str]]:
    """The samples of a BIDS dataset, and why the other scans and participants are left out."""
    assert study.design is not None
    design, problems = study.design, Problems()
    for key in (keys := list_design_columns(design)):
        with problems.collect("[design]"):
            wanted = chain(*design.classes or ()) if key == design.target else ()
            require_values(dataset, scans, key, wanted)
    with problems.collect():
        refuse_twins(scans)
    problems.raise_any()
    named = {scan.scan: scan for own in by_participant(scans).values() for scan in own}
    rows = {n: {key: dataset.value(s, key) for key in keys} for n, s in named.items()}
    homes = {
        name: (f"sub-{scan.entities['sub']}", scan.entities.get("ses", MISSING))
        for name, scan in named.items()
    }
    samples, excluded = make_samples(design, rows, homes, "study")

    known = named_entities(study.data, design.target)
    with problems.collect():
        refuse_mixtures([named[sample.scans[0]] for sample in samples], APART, known)
    alike: dict[tuple[str, float], list[Name]] = {}
    for sample in samples:
        alike.setdefault((sample.participant, sample.target), []).append(named[sample.scans[0]])
    # Sessions that each have their own value of a continuous target may agree by chance.
    if design.classes or not is_paired(samples):
        for (participant, _), own in alike.items():
            with problems.collect(participant):
                refuse_mixtures(own, ("ses",), known)
                if study.modality == "pet":
                    _refuse_injections(own, known)
    problems.raise_any()
    if study.modality == "bold" or is_paired(samples):
        samples = by_session(samples)
    return samples, excluded

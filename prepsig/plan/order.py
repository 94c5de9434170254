"""The session order of samples whose target varies within participants, and the note on it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from prepsig.bids.dataset import Dataset
from prepsig.bids.names import Name
from prepsig.errors import MAX_LISTED_NAMES, some_of
from prepsig.plan.types import Sample, SampleOrder, encode_people
from prepsig.stats.covariates import is_same_partition
from prepsig.stats.session_order import find_session_order
from prepsig.study.schema import Design
from prepsig.tables import MISSING

ORDER_COLUMN = re.compile(
    r"acq_time|((scan|session|ses|visit|acq|acquisition|study|exam)[ _.-]?)?date(time)?"
    r"|(session|ses|visit|time[ _.-]?point|period|occasion|wave|scan(?=.?[no]))"
    r"([ _.-]?(id|no|nr|num|number|order|index|label| in .*))?|run( in .*)?",
    re.IGNORECASE,
)
_CONFOUND = "the effect is confounded with order: time or practice could explain it."


def add_session_order(
    design: Design,
    samples: Sequence[Sample],
    participants: Mapping[str, str],
    columns: Mapping[str, Mapping[str, str]],
) -> list[Sample]:
    """Give each sample its ``order``, if the target varies within participants.

    Parameters
    ----------
    design : Design
    samples : sequence of Sample
    participants : mapping of scan to participant
        With the scans that are in no sample, whose sessions shift the later ones.
    columns : mapping of name to (mapping of scan to text)
        Dates or labels. Of those that give an order, dates and then earlier columns are preferred.
    """
    if not samples:
        return []
    scans, members = [s.scans[0] for s in samples], encode_people(samples).tolist()
    codes = {s.participant: code for s, code in zip(samples, members, strict=True) if not s.member}
    sessions = columns.get("session", {})
    used_sessions = {(participants[scan], sessions.get(scan)) for s in samples for scan in s.scans}
    used_scans = {scan for sample in samples for scan in sample.scans}
    for scan, participant in participants.items():
        key = participant, sessions.get(scan, scan)
        if participant in codes and scan not in used_scans and key not in used_sessions:
            used_sessions.add(key)
            scans.append(scan)
            members.append(codes[participant])
    # Run numbers restart in each session, so they are the last resort.
    names = sorted(columns, key=lambda name: name.lower().startswith("run"))
    sources = {name: [[columns[name][scan] for scan in scans]] for name in names}
    if {"session", "run"} <= sources.keys():
        sources["session and run"] = sources["session"] + sources["run"]
    padding = len(scans) - len(samples)
    order = find_session_order(
        sources,
        np.array(members),
        np.array([sample.target for sample in samples] + [np.nan] * padding, float),
        len(design.names),
        np.unique_inverse([sample.block for sample in samples])[1],
    )
    if order is None:
        return list(samples)
    status: str = order.status
    if status == "varied":
        covariates = zip(*(sample.covariates for sample in samples), strict=True)
        if any(is_same_partition(values, order.positions) for values in covariates):
            status = "declared"
        else:
            status = "adjusted" if design.session_order else "disabled"
    return [
        replace(sample, order=SampleOrder(status, order.source, position))
        for sample, position in zip(samples, order.positions.tolist(), strict=True)
    ]


def add_bids_session_order(
    dataset: Dataset, design: Design, samples: Sequence[Sample], scans: Sequence[Name]
) -> list[Sample]:
    """As ``add_session_order``, from acq_time, the entities and the sessions tables."""
    named = {scan.scan: scan for scan in scans}
    rows = {name: dataset.read_optional_columns(scan) for name, scan in named.items()}
    columns = {"acq_time": {name: dataset.acq_time(scan) for name, scan in named.items()}}
    for key in ("session", "run"):
        columns[key] = {name: dataset.value(scan, key) for name, scan in named.items()}
    for key in sorted(filter(ORDER_COLUMN.fullmatch, set().union(*rows.values()))):
        cells = {name: row.get(key, MISSING) for name, row in rows.items()}
        columns.setdefault(f"the column {key}" if key in ("session", "run") else key, cells)
    participants = {name: f"sub-{scan.entities['sub']}" for name, scan in named.items()}
    return add_session_order(design, samples, participants, columns)


def get_order_status(samples: Sequence[Sample]) -> str | None:
    """Return ``SampleOrder.status``, which all samples share."""
    return samples[0].order.status if samples and samples[0].order else None


def describe_session_order(design: Design, samples: Sequence[Sample]) -> list[str]:
    """Return the notes on how the order was handled."""
    if not samples or not (order := samples[0].order):
        return []
    if order.status == "unknown":
        return [
            f"No acq_time shows that the order of the scans varied. If it did not, {_CONFOUND} "
            "If it did, give each scan's acq_time or visit number, so that it is adjusted for."
        ]
    if order.status == "constant":
        return [
            f"'{design.target}' follows the order of the scans in everyone, by {order.source}. "
            f"So {_CONFOUND}"
        ]
    varied = f"The order of '{design.target}' differs between participants, by {order.source}"
    if order.status == "disabled":
        return [
            f"{varied}, but session_order is false. Unless the orders are balanced, {_CONFOUND}"
        ]
    notes = [f"{varied}, so session order is a covariate."]
    if names := sorted({s.participant for s in samples if s.order and s.order.position < 0}):
        notes.append(
            f"These participants have no known session order, and add no evidence: "
            f"{some_of(names, MAX_LISTED_NAMES)}. Give their scans distinct values "
            f"of {order.source}."
        )
    return notes

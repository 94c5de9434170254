"""The order of a participant's sessions, and whether the target's sequence differs with it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from prepsig.arrays import Bools, Floats, Ints
from prepsig.stats.design import find_within_scans
from prepsig.stats.exchange import rank_within
from prepsig.stats.permutations import varies_within
from prepsig.tables import is_missing

OrderStatus: TypeAlias = Literal["varied", "constant", "unknown"]
_Keys: TypeAlias = Sequence[Any]
"""A sortable key for each scan, or None where the label gives none."""

_TIME_WORD = (
    "ses|sess|session|s|visit|v|timepoint|tp|time|t|period|p|wave|w|week|wk|day|d|month|mo|m|year|"
    "yr|y|hour|h|min|scan|run|pet|mr|mri|fmri"
)
_NUMBERED = re.compile(rf"(?:({_TIME_WORD})_?)?(-?\d+(?:\.\d+)?)_?(?:({_TIME_WORD})s?)?")
_STAGES = {
    "screening|screen": -1,
    "pre[a-z]*|before|baseline|base|bl|test|initial|first|one": 0,
    "mid|during|second|two": 1,
    "post[a-z]*|after|retest|rescan|repeat|third|three": 2,
    "follow_?up|fu|fourth|four": 3,
    "final|last|end": 4,
}
_DAYS = {"min": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "m": 30.44, "y": 365.25}
_DATE_FORMATS = (
    *("%Y_%m_%d", "%d_%m_%Y", "%m_%d_%Y", "%d_%m_%y", "%m_%d_%y", "%d%m%Y", "%m%d%Y"),
    *("%d_%b_%Y", "%d_%B_%Y", "%b_%d_%Y", "%B_%d_%Y", "%d_%b_%y", "%d%b%Y"),
)
_TIME_FORMATS = ("_%H:%M", "_%H:%M:%S", "_%I:%M_%p", "_%I:%M:%S_%p")
_DATE = re.compile(
    r"(\d{8}|\d{1,4}_\d\d?_\d{1,4}|\d\d?_?[a-z]{3,9}_?\d{2,4}|[a-z]{3,9}_\d\d?_\d{4})(_\d\d?:.*)?"
)
_DATE_COLUMN = re.compile("acq_time|date", re.IGNORECASE)


@dataclass(frozen=True)
class SessionOrder:
    """``positions`` has each scan's session index from 0, or -1 where the order is unknown.

    ``status`` is "varied" if the order must be adjusted for, and "constant" if the target has one
    order in every participant. ``source`` names the labels that gave the order.
    """

    status: OrderStatus
    source: str
    positions: Ints


def _normalize(label: str) -> str:
    return re.sub(r"(?<=.)[-/ ]+", "_", label.lower().removeprefix("ses-"))


def _parse_iso_time(label: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(label.removeprefix("ses-"))
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return None


def _parse_date(text: str, date_format: str) -> datetime:
    """Raise ``ValueError`` unless ``text`` is ``date_format``, with or without a time."""
    for time_format in _TIME_FORMATS if ":" in text else ():
        with suppress(ValueError):
            return datetime.strptime(text, date_format + time_format)
    return datetime.strptime(text, date_format)


def _parse_dates(labels: Sequence[str]) -> _Keys | None:
    """None if the labels are no dates. Dates that two formats would order differently are void."""
    known = sorted({label for label in labels if not is_missing(label)})
    readings = [{label: _parse_iso_time(label) for label in known}]
    texts = {label: re.sub("[.,_]+", "_", _normalize(label)) for label in known}
    if known and all(readings[0].values()):
        return list(map(readings[0].get, labels))
    if not all(map(_DATE.fullmatch, texts.values())):
        return list(map(readings[0].get, labels)) if any(readings[0].values()) else None
    readings.clear()
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            readings.append({label: _parse_date(t, pattern) for label, t in texts.items()})
    if len({tuple(sorted(known, key=reading.__getitem__)) for reading in readings}) > 1:  # type: ignore[arg-type]
        return [None] * len(labels)
    return list(map(readings[0].get, labels)) if readings else None


def _parse_label(label: str) -> tuple[float, float] | None:
    """The stage and number of a label that implies an order, as pre, v2 and week12 do."""
    text = _normalize(label)
    if match := _NUMBERED.fullmatch(text):
        word = match[1] or match[3] or ""
        days = 1 if word.startswith(("mr", "wave")) else _DAYS.get(word, _DAYS.get(word[:1], 1))
        return 1, float(match[2]) * days
    for pattern, stage in _STAGES.items():
        if match := re.fullmatch(rf"(?:{pattern})_?(\d*)", text):
            return stage, int(match[1] or 0)
    return None


def _parse_numbers(label: str) -> tuple[int, ...] | None:
    return tuple(map(int, re.findall("[0-9]{1,18}", label))) or None


def _map_labels(parse: Callable[[str], Any], labels: Sequence[str]) -> _Keys:
    keys = {label: parse(label) for label in set(labels) if not is_missing(label)}
    return list(map(keys.get, labels))


def _find_positions(keys: _Keys, members: Ints, target: Floats, may_share: bool) -> Ints:
    """Labels that participants share keep one position; others are ranked in each participant."""
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys) - {None}))}
    codes, used = np.array([ranks.get(key, -1) for key in keys]), ~np.isnan(target)
    positions = np.zeros(len(codes), int)
    if ranks:
        positions[codes >= 0] = rank_within(members[codes >= 0], codes[codes >= 0])
    if may_share and len(ranks) <= 2 * (positions.max() + 1):
        positions = codes
    is_tied = varies_within(target[used], (members * (len(ranks) + 1) + codes + 1)[used])
    unknown_members = members[used][is_tied | (codes[used] < 0)]
    positions = np.where(np.isin(members, unknown_members), -1, positions)[used]
    is_known = positions >= 0
    positions[is_known] = np.unique_inverse(positions[is_known])[1]
    return positions


def _has_several_orders(positions: Ints, members: Ints, target: Floats, has_classes: bool) -> bool:
    """Whether sequences differ, and no one ranking of the classes, or trend, fits them all."""
    by_member: dict[int, dict[int, float]] = defaultdict(dict)
    for position, member, value in zip(positions, members, target, strict=True):
        if position >= 0:
            by_member[member][position] = value
    changes = {
        (start, stop, (a, b) if has_classes else (a < b, b < a))
        for values in by_member.values()
        for (start, a), (stop, b) in pairwise(sorted(values.items()))
    }
    steps = {step for *_, step in changes if step[0] != step[1]}
    # One sequence for everyone, such as ABA, has one change between each two positions.
    is_one_sequence = (
        len(changes)
        == len({change[:2] for change in changes})
        == len({change[0] for change in changes})
    )
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for earlier, later in steps:
        sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return not is_one_sequence
    return False


def _list_candidates(
    sources: Mapping[str, Sequence[Sequence[str]]],
) -> Iterator[tuple[str, _Keys, str]]:
    """Each source's keys and their kind: dates, then ordered labels, then any other labels."""
    dates = {name: _parse_dates(columns[0]) for name, columns in sources.items()}
    dated = [(name, keys, "date") for name, keys in dates.items() if keys is not None]
    # Anonymization may give all scans one day and keep their times, which then mislead.
    has_days = {name: len({key.date() for key in keys if key}) > 1 for name, keys, _ in dated}
    yield from (candidate for candidate in dated if has_days[candidate[0]])
    parsers: dict[str, Callable[[str], Any]] = {
        "ordered": _parse_label,
        "numbered": _parse_numbers,
        "nominal": str,
    }
    for kind, parse in parsers.items():
        for name, columns in sources.items():
            # A date in an unknown format sorts wrongly by its numbers and by its text.
            if dates[name] is None and (kind == "ordered" or not _DATE_COLUMN.search(name)):
                rows = zip(*(_map_labels(parse, labels) for labels in columns), strict=True)
                yield name, [None if None in row else row for row in rows], kind
        if kind == "ordered":
            yield from (candidate for candidate in dated if not has_days[candidate[0]])


def find_session_order(
    sources: Mapping[str, Sequence[Sequence[str]]],
    members: Ints,
    target: Floats,
    class_count: int,
    blocks: Ints,
) -> SessionOrder | None:
    """Find the order of the sessions in a design whose target varies within participants.

    Dates take precedence over labels that imply an order, unless those cover more participants.
    Other labels, such as "a" and "b", count only if the target is crossed with them.

    Parameters
    ----------
    sources : mapping of name to sequence of (sequence of length n_scans)
        Columns of dates or labels, the most significant first.
    members : ndarray of shape (n_scans,)
        Codes from 0 of the participants.
    target : ndarray of shape (n_scans,)
        NaN for a scan that is not analyzed. It shifts the positions of the later sessions.
    class_count : int
        0 for a continuous target.
    blocks : ndarray of shape (n_analyzed_scans,)
        Codes from 0.

    Returns
    -------
    SessionOrder or None
        Its positions are of the analyzed scans. None if the order has no bearing on the test.
    """
    used = ~np.isnan(target)
    values, people = target[used], members[used]
    is_paired: Bools = varies_within(values, people)
    if len(set(people[is_paired])) < 2:
        return None
    best, best_coverage = SessionOrder("unknown", "", np.full(len(values), -1)), 0.5
    for name, keys, kind in _list_candidates(sources):
        positions = _find_positions(keys, members, target, kind != "date")
        coverage, is_ordered = (positions[is_paired] >= 0).mean(), kind in ("date", "ordered")
        if coverage <= best_coverage or (not is_ordered and best.status != "unknown"):
            continue
        is_varied = _has_several_orders(positions, people, values, class_count > 0)
        # Labels that name the classes say nothing of which came first.
        if kind == "nominal":
            labels = np.unique_inverse(list(map(str, keys)))[1][used]
            is_varied &= bool(varies_within(values, labels).any())
        # Labels cannot refute dates that show several orders.
        if is_varied or (is_ordered and best.status != "varied"):
            best = SessionOrder("varied" if is_varied else "constant", name, positions)
            best_coverage = coverage
    is_tested_within = find_within_scans(values, class_count, people, blocks).any()
    return best if is_tested_within or best.status != "varied" else None

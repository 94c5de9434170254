"""Clusters of participants, such as families, which are the independent units of a design."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from prepsig.arrays import Ints
from prepsig.errors import InputError

Name = TypeVar("Name", bound=Hashable)
Unit = TypeVar("Unit", bound=Hashable)


def _fold_case(unit: Hashable) -> Hashable:
    """Treating "F01" and "f01" as two clusters would split a family, and invalidate the test."""
    return unit.casefold() if isinstance(unit, str) else unit


def collect_units(pairs: Iterable[tuple[Name, Unit]]) -> dict[Name, Unit]:
    """Map each participant to their cluster, and refuse a participant who is in two."""
    units: dict[Name, Unit] = {}
    for participant, unit in pairs:
        if _fold_case(units.setdefault(participant, unit)) != _fold_case(unit):
            raise InputError(
                f"participant {participant} has the unit values '{units[participant]}' and "
                f"'{unit}'; expected one value, as a unit is a cluster of whole participants."
            )
    return units


def encode_units(participants: Ints, units: Sequence[Hashable], names: Sequence[Hashable]) -> Ints:
    """Number the clusters in the order of their first participants.

    Parameters
    ----------
    participants : ndarray of shape (n_scans,)
        Codes from 0.
    units : sequence of length n_scans
        Each scan's cluster, or None. A participant without any is a cluster of one.
    names : sequence of length n_participants
        For the error that a participant in two clusters raises.

    Returns
    -------
    ndarray of shape (n_scans,)
    """
    scan_names = [names[code] for code in participants]
    pairs = zip(scan_names, units, strict=True)
    by_name = collect_units((name, unit) for name, unit in pairs if unit is not None)
    by_name = {name: _fold_case(unit) for name, unit in by_name.items()}
    first_members = {by_name[n]: code for code, n in [*enumerate(names)][::-1] if n in by_name}
    codes = [first_members[by_name[n]] if n in by_name else code for code, n in enumerate(names)]
    return np.unique_inverse(codes)[1][participants]

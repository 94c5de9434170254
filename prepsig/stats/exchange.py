"""Which scans exchange their labels as one unit in a permutation, and with which other units."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma

import numpy as np

from prepsig.arrays import Floats, Ints, Labels
from prepsig.stats.permutations import twins


def encode_rows(*columns: Labels | Ints) -> Ints:
    """Number the distinct rows of ``columns`` from 0, in lexicographic order."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def rank_within(groups: Ints, keys: Ints) -> Ints:
    """Rank each entry's key among the distinct keys of its group. ``groups`` counts from 0."""
    codes = encode_rows(groups, keys)
    minima = np.full(groups.max() + 1, len(codes))
    np.minimum.at(minima, groups, codes)
    return np.asarray(codes - minima[groups])


@dataclass(frozen=True)
class Exchange:
    """A unit takes the ``values`` of another unit of its stratum, slot by slot.

    ``units``, ``slots`` and ``values`` have an entry for each scan, and ``strata`` for each unit.
    The scans of one unit and slot have one value.
    """

    units: Ints
    slots: Ints
    values: Labels
    strata: Ints
    class_count: int

    @cached_property
    def table(self) -> Labels:
        """The values as units × slots, padded with 0."""
        table = np.zeros((len(self.strata), self.slots.max() + 1), self.values.dtype)
        table[self.units, self.slots] = self.values
        return table

    @cached_property
    def kinds(self) -> Ints:
        """A code for each unit, shared by the units that have equal values."""
        # Many classes are told apart by where they first appear, so that their names do not matter.
        return encode_rows(twins(self.table.T).T if self.class_count > 2 else self.table)

    @property
    def log_count(self) -> float:
        """The natural logarithm of the number of distinct labellings."""
        by_stratum, by_kind = (
            sum(lgamma(size + 1) for size in Counter(codes.tolist()).values())
            for codes in (self.strata, encode_rows(self.strata, self.kinds))
        )
        return by_stratum - by_kind

    @property
    def permutable_fraction(self) -> float:
        """The fraction of the units whose stratum has more than one kind."""
        return float(
            np.isin(self.strata, self.strata[rank_within(self.strata, self.kinds) > 0]).mean()
        )

    def restrict(self, levels: Ints) -> "Exchange":
        """Divide the strata, so that units have equal ``levels`` (one a scan) in every slot."""
        codes = encode_rows(self.slots, levels)
        ranks = rank_within(self.units, codes)
        patterns = np.full((len(self.strata), ranks.max() + 1), len(codes))
        patterns[self.units, ranks] = -codes
        return replace(self, strata=encode_rows(self.strata, patterns))

    def is_constant(self, columns: Floats) -> bool:
        """Whether scans × ``columns`` is constant within every stratum and slot."""
        cells = encode_rows(self.strata[self.units], self.slots)
        first_scans = np.unique(cells, return_index=True)[1]
        return bool(np.allclose(columns, columns[first_scans[cells]], rtol=0, atol=1e-10))

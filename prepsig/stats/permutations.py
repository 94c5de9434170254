"""Drawing relabellings. Every function returns the true labelling first, then the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256
from math import factorial, prod

import numpy as np

from prepsig.arrays import Bools, Floats, Ints, Labels


def generator(seed: int, *purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that no draw depends on what was drawn before."""
    return np.random.default_rng([seed, int.from_bytes(sha256(repr(purpose).encode()).digest())])


def _distinct(truth: Ints, draw: Callable[[int], Ints], total: int, wanted: int) -> Ints:
    """The truth and ``wanted`` other rows without replacement, or all ``total`` rows if fewer."""
    count = min(wanted + 1, total)
    found = {truth.tobytes(): truth}
    while len(found) < count:
        for row in draw(count).astype(truth.dtype):
            found.setdefault(row.tobytes(), row)
    keys = list(found)[1:count]
    return np.array([truth, *(found[key] for key in (sorted(keys) if count == total else keys))])


def shuffles(kinds: Ints, strata: Ints, wanted: int, rng: np.random.Generator) -> Ints:
    """Distinct rearrangements of the units' ``kinds`` within ``strata``: rows × units.

    The draw does not depend on the order of the strata's units, other than among equal kinds.
    """
    order = np.lexsort((kinds, strata))
    kinds, strata = kinds[order].astype(np.int32), strata[order]
    total = prod(map(factorial, Counter(strata).values())) // prod(
        map(factorial, Counter(zip(strata, kinds, strict=True)).values())
    )

    def draw(count: int) -> Ints:
        return kinds[np.argsort(strata + rng.random((count, len(kinds))), axis=1)]

    return _distinct(kinds, draw, total, wanted)[:, np.argsort(order)]


def varies_within(labels: Labels, participants: Ints) -> Bools:
    """For each scan, whether its participant has scans of different labels."""
    _, first, own = np.unique(participants, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(own, labels != labels[first][own]) > 0)[own]


def combine(sizes: Sequence[int], wanted: int, seed: int) -> Ints:
    """Group permutations × members: each picks one of every member's ``sizes`` labellings.

    The true labelling, number 0, may be picked too, which is what keeps the test exact.
    """
    rng = generator(seed, "group")
    truth = np.zeros(len(sizes), dtype=np.int32)
    return _distinct(
        truth, lambda n: rng.integers(sizes, size=(n, len(sizes))), prod(sizes), wanted
    )


def draw_signs(row_count: int, unit_count: int, seed: int) -> Floats:
    """Draw the Rademacher signs of a wild bootstrap.

    Parameters
    ----------
    row_count : int
        1 + the number of draws. Rows are drawn with replacement, so any count is possible.
    unit_count : int
        All units of the design. Select columns for a pipeline that lacks some, so that a unit has
        the same signs in every pipeline.
    seed : int

    Returns
    -------
    ndarray of shape (row_count, unit_count)
        +1 or −1. The first row is all +1.
    """
    signs = np.where(generator(seed, "signs").random((row_count, unit_count)) < 0.5, -1.0, 1.0)
    signs[0] = 1
    return signs


def twins(labellings: Labels) -> Labels:
    """Each row with its classes numbered as they first appear, a form that renamings share."""
    if labellings.dtype == bool:
        return labellings ^ labellings[:, :1]
    found = labellings[:, :, None] == np.arange(labellings.max() + 1)
    first = np.where(found.any(axis=1), found.argmax(axis=1), labellings.shape[1])
    return np.take_along_axis(first.argsort(axis=1).argsort(axis=1), labellings, axis=1)


def distinct(labellings: Labels) -> tuple[Labels, Ints]:
    """The rows that are no renaming of an earlier one, and which of them stands for each row."""
    _, first, twin = np.unique(twins(labellings), axis=0, return_index=True, return_inverse=True)
    return labellings[np.sort(first)], first.argsort().argsort()[twin]


def like_truth(labellings: Labels) -> Bools:
    """Which rows are the first one, or the first with its classes renamed: these score the same."""
    forms = labellings if labellings.dtype.kind == "f" else twins(labellings)
    return np.asarray((forms == forms[0]).all(axis=1))

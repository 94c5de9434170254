"""Folds and halves. They are drawn blind to the labels, so they hold for every permutation."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Bools, Ints
from prepsig.errors import InputError
from prepsig.stats.limits import check_folds
from prepsig.stats.permutations import generator, shuffles

INNER_FOLDS = 5


@dataclass(frozen=True)
class Fold:
    """Indices of scans, and for each training scan its inner fold."""

    train: Ints
    test: Ints
    inner: Ints


def _deal(participants: Ints, folds: int, rng: np.random.Generator) -> Ints:
    """A fold for each scan, with all of a participant's scans in the same one."""
    present, index = np.unique(participants, return_inverse=True)
    return rng.permutation(len(present))[index] % folds


def nest(splits: list[tuple[Ints, Ints]], participants: Ints, seed: int) -> list[Fold]:
    """Give each (train, test) pair its inner folds."""
    rng = generator(seed, "inner folds")
    return [Fold(tr, te, _deal(participants[tr], INNER_FOLDS, rng)) for tr, te in splits]


def inner_folds(fold: Fold, participants: Ints, seed: int) -> list[Fold]:
    """The cross-validation within a fold's training scans, whose ``participants`` are given."""
    held_out = np.equal.outer(np.unique(fold.inner), fold.inner)
    if len(held_out) < 2:
        raise InputError("one participant cannot be cross-validated.")
    return nest(
        [(np.flatnonzero(~own), np.flatnonzero(own)) for own in held_out], participants, seed
    )


def repeated_folds(
    participants: Ints, folds: int, repeats: int, seed: int, noun: str = "participant"
) -> list[Fold]:
    """Repeated cross-validation by participant, whom an error calls ``noun``."""
    count = len(np.unique(participants))
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}.")
    if count < folds:
        raise InputError(
            f"{count} {noun}(s) are too few for {folds} folds: add some, or use fewer folds."
        )
    check_folds(folds, repeats)
    rng = generator(seed, "folds")
    deals = [_deal(participants, folds, rng) for _ in range(repeats)]
    splits = [(deal != k, deal == k) for deal in deals for k in range(folds)]
    return nest([(np.flatnonzero(a), np.flatnonzero(b)) for a, b in splits], participants, seed)


def split_halves(classes: Bools, wanted: int, rng: np.random.Generator) -> Bools:
    """Up to ``wanted`` distinct splits × runs, true for the second half.

    ``classes`` (runs × classes) says which classes each run holds; both halves must hold all.
    """
    runs = len(classes)
    start = rng.permutation(runs) % 2
    halves = shuffles(start, np.zeros(runs, dtype=int), 100 * wanted, rng).astype(bool)
    halves = rng.permutation(halves ^ halves[:, :1])
    halves = halves[np.sort(np.unique(halves, axis=0, return_index=True)[1])]
    usable = (halves @ classes).all(axis=1) & (~halves @ classes).all(axis=1)
    return halves[usable][:wanted]

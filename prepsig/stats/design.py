"""A design whose samples are scans: its labels, how they may be permuted, and its covariates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np

from prepsig.arrays import Bools, Floats, Ints, Labels
from prepsig.errors import InputError
from prepsig.stats.conditional import conditional_orders, standard_units
from prepsig.stats.covariates import is_same_partition
from prepsig.stats.exchange import Exchange, encode_rows, rank_within
from prepsig.stats.limits import check_labels
from prepsig.stats.permutations import generator, shuffles, twins, varies_within

_MIN_LOG_COUNT = log(200)
"""Of the labellings that exact conditioning must leave, for p-values well below 0.05."""
_MIN_RETAINED_FRACTION = 0.75
"""Of ``Exchange.log_count``, which an optional restriction must retain."""


@dataclass(frozen=True)
class ScanDesign:
    """``labellings`` is (1 + Z) × scans, the truth first. ``covariates`` is scans × columns.

    ``participants`` are the independent units: people, or clusters such as families. ``members``
    are the people in either case. These and ``blocks`` count from 0. A continuous target has 0
    ``classes``. ``factors`` has the level codes of each categorical covariate, and ``positions``
    the session order if that is a covariate. Neither has an effect without ``covariates``.
    ``sessions`` are the codes with which the permutations were drawn.
    """

    labellings: Labels
    classes: int
    participants: Ints
    covariates: Floats
    blocks: Ints
    members: Ints
    factors: tuple[Ints, ...] = ()
    positions: Ints | None = None
    sessions: Ints | None = None

    @property
    def within(self) -> Bools:
        """The scans whose labels are permuted within their independent unit."""
        return find_within_scans(self.labellings[0], self.classes, self.participants, self.blocks)

    @property
    def within_members(self) -> Bools:
        """The scans whose labels are permuted within their person."""
        return find_within_scans(self.labellings[0], self.classes, self.members, self.blocks)

    @property
    def is_paired(self) -> bool:
        """Whether most scans are marked ``within``."""
        return bool(self.within.mean() > 0.5)

    @property
    def unit_noun(self) -> str:
        """The word for the independent units."""
        return "participant" if is_same_partition(self.participants, self.members) else "unit"

    def truth(self, scans: Ints | slice = slice(None)) -> "ScanDesign":
        """Of these scans, and without the permutations."""
        return ScanDesign(
            self.labellings[:1, scans],
            self.classes,
            self.participants[scans],
            self.covariates[scans],
            self.blocks[scans],
            self.members[scans],
            tuple(levels[scans] for levels in self.factors),
            None if self.positions is None else self.positions[scans],
            None if self.sessions is None else self.sessions[scans],
        )


def _means(values: Floats, groups: Ints) -> Floats:
    """Along the first axis."""
    sums = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return np.asarray((sums.T / np.maximum(np.bincount(groups), 1)).T)


def _center(values: Floats, groups: Ints) -> Floats:
    return values - _means(values, groups)[groups]


def find_within_scans(labels: Labels, class_count: int, groups: Ints, blocks: Ints) -> Bools:
    """Mark the scans whose labels are permuted within their group.

    Where a continuous target differs more between groups than within them, as age does, none are:
    that would test only its small changes.

    Parameters
    ----------
    labels : ndarray of shape (n_scans,)
    class_count : int
        0 for a continuous target.
    groups, blocks : ndarray of shape (n_scans,)
        Codes from 0.
    """
    varies = varies_within(labels, groups)
    if class_count or not varies.any():
        return varies
    within, overall = (np.var(_center(labels, codes)) for codes in (groups, blocks))
    return varies & (2 * within >= overall)


def as_columns(labels: Labels) -> Floats:
    """With a last axis that holds the target, or an indicator of each class."""
    if labels.dtype.kind in "bf":
        return labels[..., None].astype(float)
    return (labels[..., None] == np.arange(labels.max() + 1)).astype(float)


def design_of(
    target: Any,
    classes: int,
    participants: Ints,
    covariates: Iterable[Any] = (),
    blocks: Any = None,
    units: Ints | None = None,
    positions: Ints | None = None,
) -> ScanDesign:
    """Build the design with the true labels alone.

    Parameters
    ----------
    target : sequence of length n_scans
        Class codes from 0, or the values of a continuous target.
    classes : int
        0 for a continuous target.
    participants : ndarray of shape (n_scans,)
        Codes from 0.
    covariates : iterable of sequences of length n_scans
        Numbers, or texts that name the levels of a factor.
    blocks : sequence of length n_scans, optional
    units : ndarray of shape (n_scans,), optional
        Codes from 0 of clusters of whole participants.
    positions : ndarray of shape (n_scans,), optional
        ``SessionOrder.positions``. They are added as a factor, unless a covariate has their levels.
    """
    labels = np.asarray(target, {0: float, 2: bool}.get(classes, np.int8))
    arrays = list(map(np.asarray, covariates))
    if positions is not None and not any(is_same_partition(a, positions) for a in arrays):
        arrays.append(positions.astype(str))
    columns, factors = [np.empty((len(labels), 0))], []
    for values in arrays:
        (levels, codes), is_number = np.unique_inverse(values), values.dtype.kind in "biuf"
        columns.append(values[:, None] if is_number else values[:, None] == levels)
        if not is_number or len(levels) == 2:
            factors.append(codes)
    matrix = standard_units(np.hstack(columns))
    centred = standard_units(as_columns(labels))
    if not centred.size:
        raise InputError("the target is the same for every scan.")
    if matrix.size and 2 * np.linalg.matrix_rank(matrix) > len(labels):
        raise InputError(
            f"the covariates have {matrix.shape[1]} columns, one for each number or level: too "
            f"many for {len(labels)} scans."
        )
    if np.abs(centred - matrix @ np.linalg.lstsq(matrix, centred)[0]).max() < 1e-8:
        raise InputError("the covariates determine the target, so nothing is left to test.")
    numbers = np.zeros(len(labels), int) if blocks is None else np.unique_inverse(blocks)[1]
    units = participants if units is None else units
    return ScanDesign(
        labels[None], classes, units, matrix, numbers, participants, tuple(factors), positions
    )


def _find_first_scans(*columns: Labels | Ints) -> Ints:
    """The index of the first scan that has the same values in ``columns``."""
    _, first_scans, codes, _ = np.unique_all(encode_rows(*columns))
    return first_scans[codes]


def _build_exchange(design: ScanDesign, sessions: Ints) -> Exchange:
    """Labels move between a person's sessions, or else a cluster's people, or else the clusters."""
    labels, clusters, members = design.labellings[0], design.participants, design.members
    within, within_members, indices = design.within, design.within_members, np.arange(len(labels))
    # The sessions of relatives are aligned by label, so that they share one permutation.
    ranks = rank_within(members, encode_rows(labels, sessions))
    session_counts = np.zeros(members.max() + 1, int)
    np.maximum.at(session_counts, members, (ranks + 1) * within_members)
    parents = np.where(within, 1 + encode_rows(clusters, session_counts[members]), 0)
    first_scans = _find_first_scans(parents, np.where(within_members, ranks, members))
    units = encode_rows(within, np.where(within, first_scans, clusters))
    # Where each unit's labels are all alike, one slot stands for them.
    has_sequences = varies_within(labels, units).any()
    slots = rank_within(units, np.where(within_members, members, indices) * has_sequences)
    strata = np.zeros(units.max() + 1, int)
    strata[units] = parents
    return Exchange(units, slots, labels, strata, design.classes).restrict(design.blocks)


def _build_order_exchange(design: ScanDesign, positions: Ints, sessions: Ints) -> Exchange:
    """Units with the same sessions exchange whole sequences, which keeps the count of each order.

    A person keeps their own classes, or the mean of a continuous target. One whose order is
    unknown keeps their labels.
    """
    labels, units, members = design.labellings[0], design.participants, design.members
    within_members, is_unknown = design.within_members, positions < 0
    cells = encode_rows(members, positions, encode_rows(labels, sessions) * is_unknown)
    values, compositions = labels, np.zeros(len(labels), int)
    if design.classes:
        cell_counts = np.zeros((members.max() + 1, design.classes), int)
        first_scans = np.unique(cells, return_index=True)[1]
        np.add.at(cell_counts, (members[first_scans], labels[first_scans].astype(int)), 1)
        compositions = _find_first_scans(cell_counts[members] * within_members[:, None])
    else:
        # Rounding makes equal changes from different means equal.
        scale = np.ptp(labels)
        changes = np.round(_center(labels, members) / scale, 12) * scale
        values = np.where(within_members, changes, labels)
    strata = np.zeros(units.max() + 1, int)
    strata[units[is_unknown & within_members]] = 1 + units[is_unknown & within_members]
    exchange = Exchange(units, rank_within(units, cells), values, strata, design.classes)
    # Blocks that are the people, or their clusters, only ask that labels stay within them.
    blocks = design.blocks
    if within_members.all() and any(is_same_partition(blocks, codes) for codes in (members, units)):
        blocks = np.zeros_like(blocks)
    # Relatives respond alike, so a cluster keeps which of its sessions have equal classes.
    agreement = np.zeros(len(labels), int)
    if design.classes:
        agreement = twins(exchange.table)[units, exchange.slots] * varies_within(members, units)
    levels = encode_rows(positions, within_members, compositions, blocks, agreement)
    return exchange.restrict(levels)


def _is_order_exchange_suitable(exchange: Exchange, design: ScanDesign, positions: Ints) -> bool:
    """Whether it leaves enough labellings, or leaves few because the order is nearly constant."""
    if exchange.log_count >= _MIN_LOG_COUNT and exchange.permutable_fraction >= 0.5:
        return True
    if not exchange.permutable_fraction:
        return False
    target, order = (
        _center(as_columns(codes), design.members)
        for codes in (design.labellings[0], positions + 1)
    )
    explained = order @ np.linalg.lstsq(order, target, rcond=1e-10)[0]
    r_squared = np.square(explained).sum() / np.square(target).sum()
    is_two_period = positions.max() == 1 and not exchange.strata.any()
    return bool(r_squared > (0.025 if is_two_period else 0.5))


def _restrict_to_levels(exchange: Exchange, design: ScanDesign) -> Exchange:
    """Permute within the levels of factors, the largest first, while enough labellings remain.

    Between participants, the largest factor is the one that a fitted model handles worst, so it
    may cost any fraction of the labellings.
    """
    fraction = _MIN_RETAINED_FRACTION if design.is_paired else 0
    for last_level in sorted({levels.max() for levels in design.factors}, reverse=True):
        # Factors of one size are taken together, so that their order has no effect.
        factors = [levels for levels in design.factors if levels.max() == last_level]
        restricted = exchange.restrict(_find_first_scans(*factors))
        if restricted.log_count >= max(_MIN_LOG_COUNT, fraction * exchange.log_count):
            exchange = restricted
        fraction = _MIN_RETAINED_FRACTION
    return exchange


def _draw_labellings(design: ScanDesign, sessions: Ints, count: int, seed: int) -> Labels:
    labels, covariates, positions = design.labellings[0], design.covariates, design.positions
    exchange, slots = _build_exchange(design, sessions), np.zeros(len(labels), int)
    if covariates.size and positions is not None:
        by_order = _build_order_exchange(design, positions, sessions)
        if _is_order_exchange_suitable(by_order, design, positions):
            exchange, slots = by_order, by_order.slots
            # Where every person keeps their classes, a covariate's mean in the person cancels.
            if design.within_members.all():
                covariates = _center(covariates, design.members)
    if covariates.size:
        exchange = _restrict_to_levels(exchange, design)
    rng, cells = generator(seed, "permutations"), encode_rows(exchange.units, slots)
    cell_means = _means(design.covariates, cells)
    rows: Ints
    # The model of the labels has only each cell's mean, which may be constant where scans differ.
    if exchange.is_constant(covariates) or exchange.is_constant(cell_means[cells]):
        examples = np.unique(exchange.kinds, return_index=True)[1]
        rows = examples[shuffles(exchange.kinds, exchange.strata, count, rng)]
    else:
        table = np.full((len(exchange.strata), slots.max() + 1), -1)
        table[exchange.units, slots] = cells
        target = _means(as_columns(exchange.values), cells)
        rows = conditional_orders(target, cell_means, table, exchange.strata, count, rng)
    if len(rows) < 2:
        raise InputError("the target is the same within every block, so nothing can be permuted.")
    drawn: Labels = exchange.table[rows[:, exchange.units], exchange.slots]
    if not np.array_equal(exchange.values, labels):  # deviations from the means of people
        drawn = labels + (drawn - exchange.values)
    return drawn


def permuted(
    design: ScanDesign, wanted: int, seed: int, sessions: Ints | None = None
) -> ScanDesign:
    """With relabellings, as the design allows. No label leaves its block.

    Labels are permuted within the participants that are marked ``within``, and otherwise between
    whole participants. One whose target varies gives all its values, in order, to one with as many.
    A participant's scans that have one label and one value of ``sessions`` keep a common label.
    Session order and factors are conditioned on exactly where that leaves enough labellings, and
    the other covariates through a fitted model.
    """
    labels = design.labellings[0]
    check_labels(wanted, len(labels))
    sessions = np.arange(len(labels)) if sessions is None else sessions
    # Sorted scans make the draw independent of the order of the rows.
    order = np.lexsort((labels * bool(design.classes), sessions, design.members))
    drawn = _draw_labellings(design.truth(order), sessions[order], wanted, seed)
    return replace(design, labellings=drawn.take(order.argsort(), axis=1), sessions=sessions)

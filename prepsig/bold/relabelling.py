"""Relabellings of a time series: labels move between whole blocks, within a segment.

Volumes are not exchangeable, and a drift that repeats from run to run lets one run predict
another. So whatever the true labels have in common across runs, and across participants, the
relabellings must have in common too. Sharing a draw never invalidates the test; it only leaves
fewer relabellings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import ceil

import numpy as np
from scipy.sparse.csgraph import connected_components

from prepsig.arrays import Bools, Labels
from prepsig.bold.blocks import Segment
from prepsig.bold.events import ROUNDING, Block
from prepsig.bold.trials import relabel_trials
from prepsig.stats.permutations import combine, distinct, generator, like_truth, shuffles, twins
from prepsig.stats.run_folds import deal_runs
from prepsig.stats.splits import split_halves

OWN_RELABELLINGS = 31
SHARED_RELABELLINGS = 199
_MANY_BLOCKS = 6


@dataclass(frozen=True)
class DrawSettings:
    """All that a draw depends on besides the blocks. ``alone``: the study has no one else.

    With ``folds``, runs are cross-validated. Without, they are split into halves for NPAIRS.
    """

    participant: str
    alone: bool
    relabellings: int
    splits: int
    seed: int
    folds: int = 0


@dataclass(frozen=True)
class Draw:
    """What is random in a participant's evaluation. It is the same for every pipeline.

    ``labels`` holds (1 + K) × blocks for each segment, the truth first. ``halves`` is splits ×
    segments. Participants with the same ``family`` have corresponding relabellings, and take the
    same one in each group permutation. ``quarters`` is 2 × 2 × segments: two sets of runs, each
    halved, to choose a pipeline on one and score it on the other. It is empty if runs are too few.
    If ``cross_validated``, each row of ``halves`` is a fold, true for the segments that it tests.
    ``designs`` has a code for each segment of blocks; equal codes share a permutation of positions.
    """

    labels: list[Labels]
    halves: Bools
    family: str
    quarters: Bools
    cross_validated: bool = False
    designs: tuple[int, ...] = ()

    @property
    def like_truth(self) -> Bools:
        return like_truth(np.hstack(self.labels))


def is_periodic(segment: Segment) -> bool:
    """Whether two classes' blocks alternate steadily: the order that drift helps least."""
    labels = segment.labels
    if segment.classes > 2 or len(labels) < 4 or (labels[1:] == labels[:-1]).any():
        return False
    # The first block is left out, as an opening rest is often shorter or longer than the others.
    onsets = np.array([block.onset for block in segment.blocks[1:]])
    periods = onsets[2:] - onsets[:-2]
    return bool(periods.max() <= 1.5 * periods.min())


def _as_filed(segment: Segment) -> Segment:
    """With its blocks timed from before any volume was dropped."""
    lost = segment.lost_s
    blocks = (Block(b.onset + lost, b.end + lost, b.label) for b in segment.blocks)
    return replace(segment, blocks=tuple(blocks))


def _as_kept(segment: Segment) -> Segment:
    """With no block that begins before its first volume, unless that was so in the file."""
    start = 0.0 if segment.lost_s else -np.inf
    blocks = (block._replace(onset=max(block.onset, start)) for block in segment.blocks)
    return replace(segment, blocks=tuple(blocks))


def _same_design(a: Segment, b: Segment) -> bool:
    """The same onsets and durations to within a TR, whatever the labels."""
    return len(a.blocks) == len(b.blocks) and all(
        max(abs(x.onset - y.onset), abs((x.end - x.onset) - (y.end - y.onset))) <= a.tr + ROUNDING
        for x, y in zip(a.blocks, b.blocks, strict=True)
    )


def _similar_design(a: Segment, b: Segment) -> bool:
    """Near enough for a slow drift, although blocks are jittered or one run is cut short."""
    pairs = list(zip(a.blocks, b.blocks, strict=False))
    return (
        len(pairs) >= _MANY_BLOCKS
        or (is_periodic(a) and is_periodic(b))
        or (len(pairs) > 1 and all(x.onset < y.end and y.onset < x.end for x, y in pairs))
    )


def _designs(segments: Sequence[Segment], cautious: bool) -> list[int]:
    """For each segment, a number that those which share a draw have in common.

    A participant who is alone and has a periodic order needs no caution: drift does not favour
    that order, and there is no group for a small bias to add up over.
    """
    orders = {tuple(twins(segment.labels[None])[0]) for segment in segments}
    if cautious and len(orders) == 1 and len(segments[0].blocks) > 2:
        return [0] * len(segments)
    # A task may have waited for the dummy volumes. Caution covers that, and must come to the same
    # answer for participants who lost more or fewer of them.
    clocks = [_as_filed] if cautious else [_as_filed, _as_kept]
    shared = [
        [[_same_design(a, b) or (cautious and _similar_design(a, b)) for a in own] for b in own]
        for own in ([*map(clock, segments)] for clock in clocks)
    ]
    return list(map(int, connected_components(np.any(shared, axis=0), directed=False)[1]))


def _permute(
    labels: list[Labels], design: Sequence[int], wanted: int, rng: np.random.Generator
) -> list[Labels]:
    """Permute block positions and whole orders, jointly for the segments of each ``design``.

    Gives ``wanted`` relabellings, or all of them where there are little more than twice as many.
    """
    kinds: dict[tuple[int, ...], int] = {}
    units: list[tuple[int, int]] = []  # the kind and the stratum of each position
    places: list[tuple[list[int], int]] = []  # its segments and its number within them
    strata: dict[tuple[int, ...], int] = {}
    for group in dict.fromkeys(design):
        members = [i for i, own in enumerate(design) if own == group]
        for position in range(max(len(labels[i]) for i in members)):
            having = [i for i in members if position < len(labels[i])]
            kind = kinds.setdefault(tuple(labels[i][position] for i in having), len(kinds))
            units.append((kind, strata.setdefault(tuple(having), len(strata))))
            places.append((having, position))

    unit_kinds, unit_strata = np.array(units).T
    rows = shuffles(unit_kinds, unit_strata, 2 * wanted + 2, rng)

    table = np.zeros((len(kinds), len(labels)), labels[0].dtype)
    for kind_labels, kind in kinds.items():
        table[kind, : len(kind_labels)] = kind_labels
    result = [np.empty((len(rows), len(own)), own.dtype) for own in labels]
    for column, (having, position) in zip(rows.T, places, strict=True):
        for place, i in enumerate(having):
            result[i][:, position] = table[column, place]
    result = _exchange_orders(result, design, 2 * wanted + 2, rng)
    if len(result[0]) < 2 * wanted + 3:
        return result
    # A labelling and its renamings score the same, so a sample wastes nothing on both.
    order = np.r_[0, 1 + rng.permutation(len(result[0]) - 1)]
    kept = distinct(np.hstack(result)[order])[0][: wanted + 1]
    return np.split(kept, np.cumsum(list(map(len, labels)))[:-1], axis=1)


def _exchange_orders(
    labellings: list[Labels], design: Sequence[int], min_count: int, rng: np.random.Generator
) -> list[Labels]:
    """Combine ``labellings`` with permutations of whole orders among the segments of a design.

    That preserves the agreement between the segments' orders, which is what a recurring drift
    exploits. Only segments with equal class counts exchange orders, and only if there are three
    or more: for two segments and two classes, the exchange is itself a permutation of positions.
    """
    orders = [(group, tuple(rows[0])) for group, rows in zip(design, labellings, strict=True)]
    keys = [(group, sorted(order)) for group, order in orders]
    strata = [keys.index(key) if keys.count(key) > 2 else index for index, key in enumerate(keys)]
    sources = shuffles(np.array([*map(orders.index, orders)]), np.array(strata), min_count, rng)
    if len(sources) == 1:
        return labellings
    # Several pairs can yield one labelling, so more than ``min_count`` are drawn.
    sizes, seed = [len(labellings[0]), len(sources)], int(rng.integers(2**32))
    row_indices, source_indices = combine(sizes, 4 * min_count, seed).T
    block_counts = [rows.shape[1] for rows in labellings]
    starts = np.cumsum([0, *block_counts[:-1]])
    offsets = np.repeat(starts[sources] - starts, block_counts, axis=1)
    columns = np.arange(sum(block_counts)) + offsets[source_indices]
    exchanged = np.hstack(labellings)[row_indices[:, None], columns]
    unique_rows = {row.tobytes(): row for row in exchanged}
    return np.split(np.array([*unique_rows.values()]), starts[1:], axis=1)


def settings_for(
    segments: Sequence[Segment],
    participant: str,
    *,
    participants: int,
    permutations: int,
    splits: int,
    seed: int,
    folds: int = 0,
) -> DrawSettings:
    """For one participant in a study of ``participants``.

    K is enough for the group to have 100 times more combinations than are drawn. It is larger for
    an order that others may share, as those who do share it have only K + 1 between them. For
    trials, everyone shares.
    """
    if any(segment.trials for segment in segments):
        return DrawSettings(participant, participants == 1, permutations, splits, seed, folds)
    periodic = all(map(is_periodic, segments))
    enough = ceil((100 * permutations) ** (1 / participants))
    count = min(permutations, max(enough, OWN_RELABELLINGS if periodic else SHARED_RELABELLINGS))
    return DrawSettings(participant, participants == 1, count, splits, seed, folds)


def draw(segments: Sequence[Segment], settings: DrawSettings) -> Draw:
    """One participant's relabellings and splits."""
    designs: tuple[int, ...] = ()
    if segments[0].trials:
        family, rng = "trials", generator(settings.seed, "trials")
        labels = relabel_trials(segments, settings.relabellings, rng)
    else:
        family, labels, designs = _relabel_blocks(segments, settings)
    classes = np.array([np.isin(range(s.classes), s.labels) for s in segments])
    rng = generator(settings.seed, "halves", settings.participant)
    if settings.folds:
        folds = deal_runs(classes, settings.folds, rng)
        return Draw(labels, folds, family, np.zeros((0, 2, len(classes)), bool), True, designs)
    halves = split_halves(classes, settings.splits, rng)
    return Draw(labels, halves, family, _quarters(classes, halves, rng), False, designs)


def _relabel_blocks(
    segments: Sequence[Segment], settings: DrawSettings
) -> tuple[str, list[Labels], tuple[int, ...]]:
    """The family, and each segment's labellings and design code.

    An order of blocks that is not periodic may be one that drift happens to favour, and then it
    does so in everyone who was given it. Its relabellings are therefore seeded by the order, in
    a form that ignores the order of runs and what the classes are called.
    """
    names = _neutral_names(segments)
    renamed = [names.take(segment.labels) for segment in segments]
    order = sorted(range(len(segments)), key=lambda i: tuple(renamed[i]))
    ranked, labels = [segments[i] for i in order], [renamed[i] for i in order]

    periodic = all(map(is_periodic, segments))
    design = _designs(ranked, cautious=not (settings.alone and periodic))
    pattern = sha256(repr((design, [own.tolist() for own in labels])).encode()).hexdigest()[:12]
    family = f"sub-{settings.participant}" if periodic else f"order-{pattern}"
    drawn = _permute(
        labels, design, settings.relabellings, generator(settings.seed, "blocks", family)
    )
    own = names.argsort().astype(names.dtype)
    ranks = np.argsort(order)
    return family, [own.take(drawn[i]) for i in ranks], tuple(design[i] for i in ranks)


def _neutral_names(segments: Sequence[Segment]) -> Labels:
    """Each class's number when they are counted as they appear in the run that then sorts first."""
    classes, candidates = range(segments[0].classes), []
    for segment in segments:
        appearing = list(dict.fromkeys([*map(int, segment.labels), *classes]))
        names = [appearing.index(label) for label in classes]
        candidates.append((sorted([names[int(i)] for i in s.labels] for s in segments), names))
    return np.array(min(candidates)[1], segments[0].labels.dtype)


def _quarters(classes: Bools, halves: Bools, rng: np.random.Generator) -> Bools:
    """From the first split whose halves can both be split again."""
    for second in halves if len(classes) >= 4 else ():
        quarters = np.zeros((2, 2, len(classes)), bool)
        for pair, inside in zip(quarters, (~second, second), strict=True):
            for again in split_halves(classes[inside], 1, rng):
                pair[:, inside] = ~again, again
        if quarters.any(axis=2).all():
            return quarters
    return np.zeros((0, 2, len(classes)), bool)

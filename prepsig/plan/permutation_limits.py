"""Why a design has few permutations, and which change would give it more."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from prepsig.arrays import Bools
from prepsig.bold.relabelling import Draw, draw
from prepsig.plan.design import list_adjustments
from prepsig.plan.evaluation import scan_design
from prepsig.plan.reach import compute_smallest_p
from prepsig.plan.types import BoldParticipant, Cohort, Participant

_MAX_TIED_FRACTION = 0.01
"""Of permutations that repeat the observed labels. A smaller fraction needs no explanation."""


def explain_permutation_limits(
    cohort: Cohort, participants: Sequence[Participant], ties: Bools
) -> list[str]:
    """Describe what limits the smallest p-value, other than ``[inference] permutations``.

    Parameters
    ----------
    cohort : Cohort
    participants : sequence of Participant
        Needed for a design within time series only.
    ties : ndarray of shape (1 + n_permutations,)
        From ``group_ties``.

    Returns
    -------
    list of str
        One cause and its remedy per item. Empty if the design imposes no limit.
    """
    requested_count = cohort.study.inference.permutations
    reasons: list[str] = []
    if len(ties) <= requested_count or ties[1:].mean() > _MAX_TIED_FRACTION:
        series = [p for p in participants if isinstance(p, BoldParticipant)]
        reasons += _explain_series(series) if cohort.study.of_series else _explain_scans(cohort)
    flip_count = 2**cohort.unit_count
    noun = "participant" if cohort.unit_count == len(cohort.participants) else "unit"
    is_raised = compute_smallest_p(cohort, ties) > ties.mean()
    if is_raised and not cohort.is_population_level:
        reasons.append(
            'With correction = "max", the distance and the predictive models have separate maxima, '
            'which doubles every p-value. correction = "stepdown" does not.'
        )
    elif is_raised and flip_count <= requested_count:
        reasons.append(
            f"The population-level test flips the signs of {cohort.unit_count} {noun}(s), "
            f"which gives p ≥ 1/{flip_count}. Each further {noun} halves that. "
            '[inference] level = "sample" has no such limit, but tests only for an effect in at '
            "least one participant."
        )
    return reasons


def _format_range(counts: Iterable[int]) -> str:
    low, *higher = sorted(set(counts))
    return f"{low:,} to {higher[-1]:,}" if higher else f"{low:,}"


def _explain_scans(cohort: Cohort) -> Iterator[str]:
    study_design = cohort.study.design
    assert study_design is not None
    design = scan_design(cohort.study, cohort.samples, 1)
    labels, units, noun = design.labellings[0], design.participants, design.unit_noun
    if design.positions is not None:
        yield (
            f"The sessions have several orders, so permutations keep the number of {noun}s with "
            f"each. More {noun}s with the less frequent orders give more permutations."
        )
    elif within_count := len(np.unique(units[design.within])):
        yield (
            f"Labels are permuted within each of {within_count} {noun}(s). More {noun}s whose "
            "target varies give more permutations."
        )
    if between_count := len(np.unique(units[~design.within])):
        sizes = [len(np.unique(units[~design.within & (labels == c)])) for c in np.unique(labels)]
        classes = f" ({' against '.join(map(str, sizes))})" if design.classes else ""
        yield (
            f"Labels are permuted between {between_count} {noun}(s){classes}. More {noun}s give "
            f"more permutations{', most of all in the smallest class' if design.classes else ''}."
        )
    if design.blocks.any():
        masks = [design.blocks == block for block in np.unique(design.blocks)]
        constant_count = sum(len(np.unique(labels[mask])) == 1 for mask in masks)
        block_sizes = _format_range(int(mask.sum()) for mask in masks)
        yield (
            f"No label leaves its level of [design] blocks = '{study_design.blocks}': there are "
            f"{len(masks)} levels of {block_sizes} sample(s), and the target is constant in "
            f"{constant_count}. Larger levels in which the target varies give more permutations."
        )
    if design.covariates.size and study_design.covariates:
        yield (
            "Permutations preserve the target's association with "
            f"{' and '.join(list_adjustments(study_design, cohort.samples))}. The stronger that "
            "is, the fewer there are; a balanced design gives more."
        )


def _explain_series(participants: Sequence[BoldParticipant]) -> Iterator[str]:
    if participants[0].segments[0].trials:
        yield (
            f"Labels are permuted among the {_describe_segments(participants, 'trial')}, with one "
            "permutation for all runs and participants. More trials in each run give more."
        )
        return
    draws = [(p, draw(p.segments, p.draw)) for p in participants]
    if (order_count := len({drawn.family for _, drawn in draws})) < len(draws):
        yield (
            f"The {len(draws)} participants have {order_count} distinct order(s) of blocks, and "
            "those with one order share their permutations. A different random order for each "
            "participant, or a steady alternation of two classes, gives more."
        )
    if limits := [p.draw.relabellings for p, drawn in draws if _is_sampled(p, drawn)]:
        yield (
            f"{len(limits)} participant(s) are scored on a sample of {_format_range(limits)} "
            "permutations. Raise [inference] relabellings for more."
        )
    exhausted = [(p, drawn) for p, drawn in draws if not _is_sampled(p, drawn)]
    if exhausted:
        blocks = _describe_segments([p for p, _ in exhausted], "block")
        counts = _format_range(len(drawn.labels[0]) for _, drawn in exhausted)
        yield (
            f"Labels are permuted among the {blocks}, which gives a participant {counts} "
            "labellings. More blocks in each run give more."
        )
    group_sizes = [max(Counter(drawn.designs).values()) for _, drawn in exhausted]
    if shared_counts := [size for size in group_sizes if size > 1]:
        yield (
            f"{_format_range(shared_counts)} runs or half runs of a participant have one design, "
            "and so share one permutation of block positions. Further runs in the same order add "
            "no permutations; three or more runs in different random orders do."
        )


def _is_sampled(participant: BoldParticipant, drawn: Draw) -> bool:
    """Whether ``drawn`` is a sample of the labellings. A sample has no renaming of the first."""
    return len(drawn.labels[0]) == participant.draw.relabellings + 1 and drawn.like_truth.sum() == 1


def _describe_segments(participants: Sequence[BoldParticipant], noun: str) -> str:
    segments = [segment for participant in participants for segment in participant.segments]
    has_halves = any(segment.start for segment in segments)
    counts = _format_range(len(segment.blocks) for segment in segments)
    return f"{counts} compared {noun}(s) of each {'half of a single run' if has_halves else 'run'}"

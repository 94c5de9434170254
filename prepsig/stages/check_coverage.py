"""The quality check of a PET scan's coverage: which frames lack voxels, and in which regions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby

import numpy as np

from prepsig.anatomy.names import is_brain
from prepsig.anatomy.sampling import look_up, sample
from prepsig.imaging.image import Image
from prepsig.pet.coregistration import mean_image
from prepsig.pet.fractions import MIN_MEASURED_FRACTION, Fractions
from prepsig.pet.names import select
from prepsig.plan.types import PetParticipant
from prepsig.report.colours import VERMILION
from prepsig.report.slices import overlay, slice_points
from prepsig.stages.drawn import Drawn, drawn
from prepsig.stages.files import fetch, open_image
from prepsig.stages.variants import Variant
from prepsig.study.pipelines import Pipeline

# Sampling the labels on the PET grid changes a small region's volume by a few percent.
_COMPLETE_FRACTION = 0.95
# A frame is named if it lacks this fraction of the head.
_MIN_REPORTED_FRACTION = 0.001


def select_reference_labels(
    participant: PetParticipant, pipeline: Pipeline, names: Sequence[str]
) -> list[str]:
    """Return the ``names`` in the pipeline's reference region; none for a user's own option."""
    patterns = participant.patterns.reference
    if choice := pipeline.get("reference"):
        regions = dict(choice.parameters)["regions"] if choice.is_built_in("pooled") else ()
        patterns = [regions] if isinstance(regions, str) else [*regions]
    return [*chain(*select(tuple(names), tuple(patterns)).values())] if patterns else []


def check_coverage(
    participant: PetParticipant, pipeline: Pipeline, variant: Variant
) -> Iterator[Drawn]:
    """Yield a check for each scan that lacks part of a frame, or of a region that is analyzed."""
    choices = [choice for choice in pipeline.steps if choice.step not in ("pvc", "kinetic")]
    for scan in participant.scans:
        fractions, _ = fetch(variant.file("fractions", scan.name))
        groups = select(fractions.names[1:], tuple(participant.patterns.regions))
        reference = select_reference_labels(participant, pipeline, fractions.names[1:])
        labels = dict.fromkeys(chain(*groups.values(), reference))
        by_label = {name: fractions.get_measured_fraction([name]) for name in labels}
        frames = _describe_frames(fetch(variant.file("missing_fractions", scan.name)))
        if not (note := " ".join(filter(None, [frames, *_describe_regions(by_label)]))):
            continue
        targets = [*chain(*groups.values())]
        numbers = {"unmeasured": 100 * (1 - fractions.get_measured_fraction(targets))}
        if reference:
            numbers["unmeasured_reference"] = 100 * (1 - fractions.get_measured_fraction(reference))
        series = open_image(variant.file("series", scan.name))
        figure = _draw_coverage(mean_image(series, scan.timing.frames().duration), fractions)
        yield drawn("coverage", scan.name, choices, numbers, figure, note=note)


def _describe_frames(missing_fractions: Mapping[int, float]) -> str:
    incomplete = {i + 1: f for i, f in missing_fractions.items() if f >= _MIN_REPORTED_FRACTION}
    if not incomplete:
        return ""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(incomplete), lambda p: p[1] - p[0])]
    ranges = ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"Frame(s) {ranges} are missing up to {max(incomplete.values()):.1%} of the head."


def _describe_regions(measured_fractions: Mapping[str, float]) -> Iterator[str]:
    ordered = sorted(measured_fractions.items(), key=lambda item: item[1])
    for title, low, high in (
        ("Measured too little to have a curve", 0, MIN_MEASURED_FRACTION),
        ("Measured in part", MIN_MEASURED_FRACTION, _COMPLETE_FRACTION),
    ):
        if regions := [f"{name} ({value:.0%})" for name, value in ordered if low <= value < high]:
            yield f"{title}: {', '.join(regions)}."


def _draw_coverage(mean: Image, fractions: Fractions) -> bytes:
    brain = fractions.shares.paint(np.array([is_brain(name) for name in fractions.names])) >= 0.5
    points = slice_points(Image(brain * 1.0, mean.affine))
    unmeasured = look_up((brain & ~fractions.seen).astype(np.uint8), mean.affine, points)
    return overlay(sample(mean, points), unmeasured, [VERMILION], fill=True)

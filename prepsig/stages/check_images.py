"""Quality checks in space: masks, registrations and delineations, each on slices."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np

from prepsig.anatomy.mni import template
from prepsig.anatomy.quality import summarize_quality
from prepsig.anatomy.sampling import look_up, sample, transform
from prepsig.anatomy.types import Head, Labels
from prepsig.arrays import Floats
from prepsig.bids.bold import BoldRun
from prepsig.imaging.image import Image, zero_filled
from prepsig.pet.coregistration import mean_image
from prepsig.pet.names import select
from prepsig.plan.types import PetParticipant
from prepsig.report.colours import BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION
from prepsig.report.slices import overlay, slice_points
from prepsig.stages.anatomy import head_of, t1w_name, with_warp
from prepsig.stages.check_coverage import select_reference_labels
from prepsig.stages.drawn import Drawn, drawn
from prepsig.stages.files import fetch, open_image
from prepsig.stages.variants import Variant
from prepsig.study.choices import Choice
from prepsig.study.pipelines import Pipeline
from prepsig.study.spaces import template_of

_LEVELS = 16


@np.errstate(all="ignore")
def agreement(values: Floats, t1w: Floats) -> float:
    """The correlation ratio: how well the T1w predicts a scan's values, where both have some."""
    both = (values != 0) & (t1w > 0) & np.isfinite(values)
    if both.sum() < _LEVELS:
        return 0.0
    values, t1w = values[both] - values[both].mean(dtype=float), t1w[both]
    level = np.minimum(_LEVELS * t1w / np.percentile(t1w, 99), _LEVELS - 1).astype(int)
    explained = np.bincount(level, values) ** 2 / np.maximum(np.bincount(level), 1)
    return float(np.sqrt(explained.sum() / (values @ values)))


class _Slices:
    """Through a T1w. The outline is that of the head, if its white matter was not found."""

    def __init__(self, head: Head, name: str) -> None:
        self.name = name
        t1w, self.note = head.t1w, "The outline is the head's." if head.problem else ""
        inside = Image(t1w.data > t1w.data.mean(), t1w.affine) if head.problem else head.white
        self.points = slice_points(inside)
        self.t1w, self.inside = sample(t1w, self.points), sample(inside, self.points) > 0.5

    def registration(
        self, scan: str, image: Image, matrix: Floats, choices: Sequence[Choice]
    ) -> Drawn:
        values = sample(image, transform(matrix, self.points))
        figure = overlay(values, self.inside, [VERMILION], fill=False)
        numbers = {"agreement": agreement(values, self.t1w)}
        return drawn("registration", scan, choices, numbers, figure, note=self.note)

    def delineation(
        self,
        labels: Labels,
        groups: Mapping[str, Sequence[str]],
        reference: Sequence[str],
        choices: Sequence[Choice],
    ) -> Drawn:
        colours = [GREEN, BLUE, ORANGE, PURPLE, SKY, VERMILION]
        numbered = zip(groups.values(), cycle(range(2, len(colours) + 1)))
        colour = {name: n for names, n in numbered for name in names} | dict.fromkeys(reference, 1)
        shown = np.array([colour.get(name, 0) for name in labels.names])
        regions = shown[look_up(labels.data, labels.affine, self.points)]
        figure = overlay(self.t1w, regions, colours, fill=True)
        note = "The reference region is green." if reference else ""
        return drawn("delineation", self.name, choices, {}, figure, note=note)


def _open_slices(anatomy: Variant) -> _Slices:
    return _Slices(head_of(anatomy), t1w_name(anatomy))


def draw_registration(head: Head, image: Image, matrix: Floats) -> bytes:
    """Draw the T1w's outline on ``image`` as WebP. ``matrix`` maps the T1w's world to its own."""
    return _Slices(head, "").registration("", image, matrix, ())[1]


def of_pet(
    participant: PetParticipant, pipeline: Pipeline, variant: Variant, anatomy: Variant
) -> Iterator[Drawn]:
    steps = "preprocessed", "motion", "coregistration"
    slices, choices = _open_slices(anatomy), [own for own in pipeline.steps if own.step in steps]
    for scan in participant.scans:
        series = open_image(variant.file("series", scan.name))
        mean = mean_image(series, scan.timing.frames().duration)
        matrix = fetch(variant.file("transform", scan.name))
        yield slices.registration(scan.name, mean, matrix, choices)
    labels = fetch(variant.file("labels", participant.scans[0].name))
    choices = [c for c in pipeline.steps if c.step in ("preprocessed", "delineation", "reference")]
    reference = select_reference_labels(participant, pipeline, labels.names[1:])
    groups = select(labels.names[1:], tuple(participant.patterns.regions))
    yield slices.delineation(labels, groups, reference, choices)


def _on_template(run: str, reference: Image, choices: Sequence[Choice]) -> Drawn:
    points = slice_points(white := template("wm"))
    values = sample(reference, points)
    figure = overlay(values, sample(white, points) > 0.5, [VERMILION], fill=False)
    numbers = {"agreement": agreement(values, sample(template("t1"), points))}
    return drawn("registration", run, choices, numbers, figure, note="The T1w is MNI's template.")


def of_bold(
    runs: Sequence[BoldRun], variant: Variant, anatomy: Variant | None, folders: Sequence[Choice]
) -> Iterator[Drawn]:
    """``folders`` has the option that the runs were read from, if they were preprocessed."""
    slices = _open_slices(anatomy) if anatomy else None
    # Runs may share a reference, which is named after the first.
    firsts = {variant.file("reference", run.name): run.name for run in reversed(runs)}
    for path, run in reversed(firsts.items()):
        reference, mask = open_image(path), open_image(variant.file("raw_mask", run))
        reference, points = Image(zero_filled(reference.data), reference.affine), slice_points(mask)
        values, inside = (look_up(own.data, own.affine, points) for own in (reference, mask))
        volume = mask.data.sum() * abs(np.linalg.det(mask.affine)) / 1000
        figure = overlay(values, inside > 0, [VERMILION], fill=False)
        yield drawn("mask", run, folders, {"mask_ml": volume}, figure)
        if anatomy and slices:
            yield slices.registration(run, reference, fetch(anatomy.file("to_bold", run)), folders)
        elif any(template_of(own).startswith("MNI152") for own in folders):
            yield _on_template(run, reference, folders)


def of_atlas(anatomy: Variant, regions: Sequence[str], folders: Sequence[Choice]) -> Drawn:
    labels = fetch(anatomy.files["labels", ""])
    return _open_slices(anatomy).delineation(
        labels, {name: [name] for name in regions}, [], folders
    )


def of_warp(anatomy: Variant, choices: Sequence[Choice]) -> Drawn:
    warp, white = with_warp(head_of(anatomy), anatomy), template("wm")
    points = slice_points(white)
    values = sample(warp.head.t1w, warp.from_mni(points))
    figure = overlay(values, sample(white, points) > 0.5, [VERMILION], fill=False)
    return drawn("warp", t1w_name(anatomy), choices, summarize_quality(warp.quality), figure)

"""Fitting an atlas that has been warped to a participant to maps of grey and white matter."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prepsig.anatomy.morphology import dilate, erode, spread
from prepsig.anatomy.nuclei import refine_nuclei
from prepsig.anatomy.sources import desikan_killiany
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image

_CORTEX_REACH_MM = 10.0
# The radius of the closing that adds the fissures between the folia to the cerebellar cortex.
_FISSURE_MM = 4.0
_WHITE_REACH_MM = 12.0
_VENTRICLE_REACH_MM = 6.0
_GAP_MM = 2.5
_OMITTED = np.uint16(65535)
# The atlas may be this far wrong about the tentorium.
_TENTORIUM_MM = 4.0
_PALE = ("Thalamus", "Pallidum", "VentralDC", "Brain-Stem")
_DEEP = (*_PALE, "Caudate", "Putamen", "Accumbens", "Hippocampus", "Amygdala")


class Tissues(NamedTuple):
    """The fractions of grey and white matter in each voxel."""

    grey: Floats
    white: Floats


class Segmentation(NamedTuple):
    """The masks of brain tissue and of its grey matter, and the images that they come from.

    ``fraction`` is that of brain tissue. ``intensity`` is 0 in CSF, 1 in grey matter and 2 in white
    matter.
    """

    solid: Bools
    grey: Bools
    fraction: Floats
    intensity: Image


@dataclass(frozen=True)
class Scene:
    """What the warp carries to the participant's grid, whichever the atlas."""

    brain: Bools
    right: Bools
    template: Tissues
    landmarks: Ints  # The indices of the Desikan-Killiany atlas.
    voxel_mm: Floats

    def marked(self, *words: str) -> Bools:
        names = desikan_killiany().names
        return per_voxel(np.array([any(w in n for w in words) for n in names]), self.landmarks)


class Kinds(NamedTuple):
    """For each region, what it is made of. ``pale`` nuclei look like white matter."""

    cortex: Bools
    nucleus: Bools
    pale: Bools
    white: Bools
    fluid: Bools


def per_voxel(table: np.ndarray, labels: Ints) -> np.ndarray:
    return table.take(labels.T).T


def sort_regions(warped: Ints, count: int, scene: Scene) -> Kinds:
    """By the template's tissues in each region, and by whether it lies among the deep nuclei."""
    labelled = warped.T > 0
    regions = warped.T[labelled].astype(np.intp)
    sizes = np.bincount(regions, minlength=count)
    marks = (scene.marked(*words) for words in (_DEEP, _PALE, ["Ventricle"], ["Cerebellum-White"]))
    grey, white, deep, pale, hollow, arbor = (
        np.bincount(regions, volume.T[labelled], count) / np.maximum(sizes, 1)
        for volume in (*scene.template, *marks)
    )
    fluid = (sizes > 0) & ((grey + white < 0.4) | (hollow > 0.5))
    nucleus = ~fluid & (deep > 0.5)
    # The template counts much of the cerebellum's white matter as grey.
    is_white = ~fluid & ~nucleus & ((white > 1.5 * grey) | (arbor > 0.6))
    cortex = (sizes > 0) & ~(fluid | nucleus | is_white)
    return Kinds(cortex, nucleus, nucleus & ((pale > 0.5) | (white > grey)), is_white, fluid)


def fit_regions(
    warped: Ints, kinds: Kinds, segmentation: Segmentation, rooms: Ints, scene: Scene
) -> Ints:
    """Each kind of region spreads through its own tissue, and within its own part of the brain."""
    solid, grey = segmentation.solid, segmentation.grey
    at_home = _at_home(warped, rooms, len(kinds.cortex))

    # What an atlas leaves out holds its ground as one more region, lest the others flood it.
    apart = ~dilate(warped > 0, _GAP_MM, scene.voxel_mm)
    omitted = apart & dilate(apart & (scene.landmarks > 0), 2 * _GAP_MM, scene.voxel_mm)

    def seeds(kind: Bools, where: Bools) -> Ints:
        return warped * (per_voxel(kind, warped) & where)

    def grown(start: Ints, into: Bools, reach_mm: float) -> Ints:
        rivals = (omitted & into & (start == 0)) * _OMITTED
        reached = spread(start + rivals, into, reach_mm, scene.voxel_mm, rooms=rooms)
        return reached * (reached != _OMITTED)

    labels = refine_nuclei(
        warped * per_voxel(kinds.nucleus, warped),
        kinds.pale,
        np.where(warped > 0, per_voxel(kinds.white, warped), scene.marked("White", *_PALE)),
        segmentation.fraction >= 0.5,
        segmentation.intensity,
    )
    # Neither a ventricle's wall nor a nucleus, such as the dentate, is taken for cortex.
    deep = dilate(scene.marked("Putamen", "Pallidum", "Caudate", "Accumbens"), 3, scene.voxel_mm)
    deep |= scene.marked("Ventricle", "Cerebellum-White", *_DEEP)
    free_grey = grey & (labels == 0)
    cortex = grown(seeds(kinds.cortex, free_grey & at_home), free_grey & ~deep, _CORTEX_REACH_MM)
    folia = dilate((cortex > 0) & (rooms >= 2), _FISSURE_MM, scene.voxel_mm)
    fissures = erode(folia, _FISSURE_MM, scene.voxel_mm) & ~(solid | deep) & (labels == 0)
    cortex = spread(cortex, fissures & (rooms >= 2), _FISSURE_MM, scene.voxel_mm, rooms=rooms)
    labels += cortex
    free = solid & (labels == 0)
    labels += grown(seeds(kinds.white, free & at_home), free & ~grey, _WHITE_REACH_MM)
    hollow = scene.brain & ~solid & (labels == 0)
    inner = hollow & ~dilate(cortex > 0, 2, scene.voxel_mm)
    return labels + grown(seeds(kinds.fluid, hollow), inner, _VENTRICLE_REACH_MM)


def find_rooms(tissues: Tissues, scene: Scene) -> Ints:
    """0 and 1 in the left and right cerebrum, and 2 and 3 below the tentorium."""
    solid = tissues.grey + tissues.white >= 0.5
    below = scene.marked("Cerebellum", "Brain-Stem", "4th")
    above = (scene.landmarks > 0) & ~below
    near_below, near_above = (dilate(one, _TENTORIUM_MM, scene.voxel_mm) for one in (below, above))
    sure = (solid & above & ~near_below) + np.uint8(2) * (solid & below & ~near_above)
    # Fronts from both sides meet at the dark cleft, which is slow to cross.
    slowness = 1 + 12 * (1 - tissues.grey - tissues.white).clip(0, 1)
    doubtful = scene.brain & dilate(below, 10, scene.voxel_mm)
    side = spread(sure, doubtful, 100, scene.voxel_mm, slowness=slowness)
    return scene.right + np.uint8(2) * (side == 2)


def _at_home(warped: Ints, rooms: Ints, count: int) -> Bools:
    """False where a little of a region has strayed over the midline or the tentorium."""
    pairs = warped.astype(np.int32) * 4 + rooms
    sizes = np.bincount(pairs.T[warped.T > 0], minlength=4 * count).reshape(count, 4)
    return per_voxel((sizes >= 0.15 * sizes.sum(axis=1, keepdims=True)).ravel(), pairs)

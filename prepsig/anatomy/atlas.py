"""The options of the step ``delineation`` that bring an atlas from MNI space to a participant."""

from pathlib import Path

import numpy as np
from pydantic import FilePath

from prepsig.anatomy.boundaries import segment_tissues
from prepsig.anatomy.cover import surround
from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.names import BORDERS, FILLERS
from prepsig.anatomy.parcels import (
    Scene,
    Segmentation,
    Tissues,
    find_rooms,
    fit_regions,
    per_voxel,
    sort_regions,
)
from prepsig.anatomy.sampling import crop, look_up, points_of, sample, scatter, shifted
from prepsig.anatomy.sources import atlas_names, desikan_killiany, load_atlas, load_atlas_field
from prepsig.anatomy.tissue import find_levels
from prepsig.anatomy.types import Labels
from prepsig.anatomy.warp import Anatomy
from prepsig.arrays import Bools, Floats, Ints
from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.options import option

_CITATION = (
    "Desikan et al. (2006), NeuroImage 31:968, for the atlas; Fonov et al. (2011), NeuroImage "
    "54:313, for the template; Avants et al. (2008), Med Image Anal 12:26, for the warp."
)
_SOURCE = "{image:the atlas %|the Desikan-Killiany atlas}"
_CONFIDENT = 0.7
_MIN_IN_BRAIN = 0.7


@option(
    "delineation",
    name="atlas",
    methods=f"Regions were those of {_SOURCE}, warped to the T1w image, and spread into and "
    "limited to the participant's own grey matter.",
    citation=_CITATION,
)
def atlas(
    anatomy: Anatomy, *, image: FilePath | None = None, table: FilePath | None = None
) -> Labels:
    return _delineate(anatomy, load_atlas(image, table), _own_tissues(anatomy))


@option(
    "delineation",
    name="atlas-template",
    methods=f"Regions were those of {_SOURCE} within the grey matter of the ICBM152 template, "
    "warped to the T1w image.",
    citation=_CITATION,
)
def atlas_template(
    anatomy: Anatomy, *, image: FilePath | None = None, table: FilePath | None = None
) -> Labels:
    return _delineate(anatomy, load_atlas(image, table), None)


@option(
    "delineation",
    name="atlas-strict",
    methods=f"Regions were those of {_SOURCE}, warped to the T1w image, with cortex limited to "
    f"voxels of at least {_CONFIDENT:.0%} grey matter.",
    citation=_CITATION,
)
def atlas_strict(
    anatomy: Anatomy, *, image: FilePath | None = None, table: FilePath | None = None
) -> Labels:
    return _delineate(anatomy, load_atlas(image, table), _own_tissues(anatomy), strict=True)


def region_names(image: Path | None, table: Path | None) -> tuple[str, ...]:
    """Every name that these options can give a region, without the background."""
    return tuple(dict.fromkeys([*atlas_names(image, table).values(), *BORDERS, *FILLERS]))


def _own_tissues(anatomy: Anatomy) -> Tissues:
    return Tissues(*(share / np.float32(255) for share in anatomy.shares[1:]))


def _delineate(
    anatomy: Anatomy, source: Labels, own: Tissues | None, *, strict: bool = False
) -> Labels:
    _require_mni(source)
    affine = shifted(anatomy.head.t1w.affine, [side.start for side in anatomy.box])
    scene, warped = _warp(anatomy, source, affine)
    kinds = sort_regions(warped, len(source.names), scene)
    tissues = own or scene.template
    rooms = find_rooms(tissues, scene)
    if own:
        segmentation = segment_tissues(own, _normalize_intensity(anatomy), rooms >= 2, scene)
    else:
        segmentation = _segment_template(tissues, affine)
    data, names = fit_regions(warped, kinds, segmentation, rooms, scene), source.names
    if strict:
        names = tuple(dict.fromkeys([*names, *BORDERS]))
        cortex = per_voxel(kinds.cortex, data)
        data[_sparing_regions(cortex & (tissues.grey < _CONFIDENT), data)] = 0
        # The border includes the mixed voxels beyond the pial boundary, but no fissure's CSF.
        border = dilate(cortex, scene.voxel_mm.max(), scene.voxel_mm) & ~segmentation.solid | cortex
        border &= (data == 0) & (segmentation.fraction >= 0.5)
        data[border] = np.take([names.index(name) for name in BORDERS], rooms[border] // 2)
    tone = (tissues.grey + 2 * tissues.white) * segmentation.solid
    return _without_absent(surround(Labels(data, affine, names), anatomy.head, scene.brain, tone))


def _normalize_intensity(anatomy: Anatomy) -> Image:
    """Return the T1w in ``anatomy.box``, scaled to 0 in CSF, 1 in grey and 2 in white matter."""
    levels = find_levels(anatomy.head.t1w, anatomy.head.from_mni)
    t1w = crop(anatomy.head.t1w, anatomy.box)
    return Image(levels.tone(t1w.data), t1w.affine)


def _segment_template(tissues: Tissues, affine: Floats) -> Segmentation:
    """Assign each voxel to its most probable tissue."""
    fraction = tissues.grey + tissues.white
    solid = fraction >= 0.5
    grey = solid & (tissues.grey >= tissues.white)
    return Segmentation(solid, grey, fraction, Image(fraction + tissues.white, affine))


def _warp(anatomy: Anatomy, source: Labels, affine: Floats) -> tuple[Scene, Ints]:
    voxel_mm = anatomy.head.t1w.voxel_mm
    brain = anatomy.shares[0] | anatomy.shares[1] | anatomy.shares[2] > 0
    near = dilate(brain, 2, voxel_mm)
    points = anatomy.to_mni(points_of(near, affine))
    tissues = Tissues(*(scatter(sample(template(kind), points), near) for kind in ("gm", "wm")))
    landmarks = desikan_killiany()
    atlas_points = load_atlas_field().move(points)
    marks = scatter(look_up(landmarks.data, landmarks.affine, atlas_points), near)
    scene = Scene(brain, scatter(points[0] > 0, near), tissues, marks, voxel_mm)
    if source is landmarks:
        return scene, marks
    return scene, scatter(look_up(source.data, source.affine, points), near)


def _require_mni(source: Labels) -> None:
    if source is desikan_killiany():
        return
    points = points_of(source.data > 0, source.affine)
    share = np.mean(sample(template("t1"), points) > 0) if points.size else 0
    if share < _MIN_IN_BRAIN:
        raise InputError(
            f"Only {share:.0%} of the atlas's labelled voxels lie in the template's brain. Check "
            "that it is in MNI space."
        )


def _sparing_regions(doubtful: Bools, data: Ints) -> Bools:
    """A region of which next to nothing would be left is kept whole."""
    sizes = np.bincount(data.T[data.T > 0], minlength=1)
    lost = np.bincount(data.T[doubtful.T], minlength=len(sizes))
    return doubtful & per_voxel(lost < 0.9 * sizes, data)


def _without_absent(labels: Labels) -> Labels:
    present = np.zeros(len(labels.names), bool)
    present[0] = present[labels.data.ravel("K")] = True
    if present.all():
        return labels
    data = per_voxel((np.cumsum(present) - 1).astype(np.uint16), labels.data)
    names = tuple(name for name, kept in zip(labels.names, present, strict=True) if kept)
    return Labels(data, labels.affine, names)

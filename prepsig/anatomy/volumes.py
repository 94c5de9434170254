"""Tissue volumes of the brain and of its parts, which quality control compares with limits."""

from collections.abc import Callable

import numpy as np

from prepsig.anatomy.extraction import find_thick_tissue
from prepsig.anatomy.morphology import dilate, spread
from prepsig.anatomy.sampling import look_up, points_of, scatter, thinned
from prepsig.anatomy.sources import desikan_killiany
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image

_SPACING_MM = 2.0
_REACH_MM = 10.0
_CEREBRUM, _CEREBELLUM, _BRAINSTEM = 1, 2, 3


def measure_volumes(
    shares: tuple[Ints, ...], tone: Image, lesion: Bools, to_mni: Callable[[Floats], Floats]
) -> dict[str, float]:
    """Measure the brain's volume, its composition and its symmetry.

    Parameters
    ----------
    shares : tuple of three ndarray of shape (x, y, z)
        255 times the fractions of fluid, grey and white matter, on the grid of ``tone``.
    tone : Image of shape (x, y, z)
        The unmasked T1w: 0 for fluid, 1 for grey and 2 for white matter.
    lesion : ndarray of bool of shape (x, y, z)
        It counts toward the brain's volume, but not toward its composition.
    to_mni : callable
        From (3, n) world points of ``tone`` to MNI millimeters.

    Returns
    -------
    dict
        Volumes in mL end in ``_ml``, and the rest are fractions. An asymmetry is the difference of
        the two sides' tissue volumes over their mean. ``cerebellum_omitted_share`` is the tissue
        that continues the cerebellum outside the brain mask, over the cerebellum's volume.
    """
    voxel_ml = abs(np.linalg.det(tone.affine)) / 1000
    sums = np.array([share.sum(dtype=float) for share in shares]) / 255
    healthy_sums = sums - [share[lesion].sum(dtype=float) / 255 for share in shares]
    fluid, grey, white = map(float, healthy_sums / max(healthy_sums.sum(), 1))
    totals = {
        "brain_ml": float(sums.sum() * voxel_ml),
        "lesion_ml": float(lesion.sum() * voxel_ml),
        "csf_share": fluid,
        "gm_share": grey,
        "wm_share": white,
    }
    tissue = thinned(Image((shares[1] + shares[2]).astype(np.float32), tone.affine), _SPACING_MM)
    return totals | _measure_parts(tissue.data / 255, thinned(tone, _SPACING_MM), to_mni)


def _measure_parts(
    tissue: Floats, tone: Image, to_mni: Callable[[Floats], Floats]
) -> dict[str, float]:
    atlas, voxel_mm, inside = desikan_killiany(), tone.voxel_mm, tissue > 0
    points = to_mni(points_of(inside, tone.affine))
    part_of_label = np.array([0, *map(_get_part, atlas.names[1:])], np.uint8)
    seeds = scatter(part_of_label[look_up(atlas.data, atlas.affine, points)], inside)
    parts = spread(seeds, inside, _REACH_MM, voxel_mm)
    right = scatter(points[0] > 0, inside)
    voxel_ml = abs(np.linalg.det(tone.affine)) / 1000
    measures = {}
    for name, part in (("cerebrum", _CEREBRUM), ("cerebellum", _CEREBELLUM)):
        total_ml = float(tissue[parts == part].sum() * voxel_ml)
        right_ml = float(tissue[(parts == part) & right].sum() * voxel_ml)
        measures[f"{name}_ml"] = total_ml
        measures[f"{name}_asymmetry"] = 2 * abs(total_ml - 2 * right_ml) / max(total_ml, 1)
    tissue_ml = float(tissue.sum() * voxel_ml)
    measures["cerebellum_share"] = measures["cerebellum_ml"] / max(tissue_ml, 1)
    cerebellum = parts == _CEREBELLUM
    omitted = find_thick_tissue(tone.data, cerebellum, _REACH_MM, voxel_mm) & ~inside
    omitted &= ~dilate(inside & ~cerebellum, _SPACING_MM, voxel_mm)
    measures["cerebellum_omitted_share"] = float(omitted.sum() / max(cerebellum.sum(), 1))
    return measures


def _get_part(name: str) -> int:
    if "Cerebellum" in name:
        return _CEREBELLUM
    return _BRAINSTEM if name in ("Brain-Stem", "4th-Ventricle") else _CEREBRUM

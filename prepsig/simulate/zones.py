"""The BOLD phantom's template: tissues, and the zones of grey matter that have a time course.

A voxel's code is its tissue or, in a zone, that zone. Places are in the atlas's MNI millimetres.
"""

from functools import cache

import numpy as np

from prepsig.arrays import Floats
from prepsig.simulate.regions import HEAD, REGIONS, SKULL, Region
from prepsig.simulate.template import GRID, template

AIR, BONE, SCALP, CSF, WHITE, GREY, FRONTAL, INSULAR, COMMON, SURROUND, FIRST_PART = range(11)
MOST_PARTS = 8
CODES = np.arange(FIRST_PART + MOST_PARTS)

# The centre and radius of a sphere, which has its mirror image across the midline.
ACTIVE_SPHERE = (40, -66, 8), 28
COMMON_SPHERE = (40, -24, 54), 18
_SPHERES = {
    FRONTAL: ((26, 50, 14), 22),
    INSULAR: ((48, -4, 8), 22),
    COMMON: COMMON_SPHERE,
    SURROUND: (ACTIVE_SPHERE[0], 31),
}
# The last covers the active region, whose own fluctuation no smoothing removes, so that accuracy
# stays short of 1 on any grid.
NETWORKS = CODES == FRONTAL, CODES == INSULAR, CODES >= SURROUND


@cache
def zones(parts: int) -> np.ndarray:
    """The codes on the template's grid, with the active region cut into equal wedges."""
    codes = np.array([_tissue(region) for region in REGIONS], np.uint8)[template()[0]]
    grey = np.argwhere(codes == GREY)
    mirrored = grey + GRID.affine[:3, 3]
    mirrored[:, 0] = np.abs(mirrored[:, 0])
    for code, sphere in _SPHERES.items():
        codes[tuple(grey[_within(mirrored, *sphere)].T)] = code
    active = _within(mirrored, *ACTIVE_SPHERE)
    _, y, z = (mirrored[active] - ACTIVE_SPHERE[0]).T
    around = grey[active][np.argsort(np.arctan2(z, y), kind="stable")]
    for part, wedge in enumerate(np.array_split(around, parts)):
        codes[tuple(wedge.T)] = FIRST_PART + part
    return codes


def _within(points: Floats, centre: tuple[int, int, int], radius_mm: float) -> np.ndarray:
    return np.sum((points - centre) ** 2, axis=1) <= radius_mm**2


def _tissue(region: Region) -> int:
    if any(word in region.name for word in ("Ventricle", "Lat-Vent", "CSF", "choroid")):
        return CSF
    if any(word in region.name for word in ("White-Matter", "Brain-Stem", "VentralDC")):
        return WHITE
    return {0: AIR, SKULL: BONE, HEAD: SCALP}.get(region.number, GREY)

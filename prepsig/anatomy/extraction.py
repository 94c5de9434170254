"""Telling brain from the scalp, dura and sinuses, which have the same intensities."""

import numpy as np

from prepsig.anatomy.mni import template
from prepsig.anatomy.morphology import dilate, envelope, erode, large_parts, spread
from prepsig.anatomy.sampling import regrid, thinned
from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

# Fat and flowing blood are brighter than this tone; white matter is not.
_TOO_BRIGHT = 3.2
_MAX_WHITE_TONE = 2.6
_FAT_EDGE_MM = 3.0
_CORTEX_MM = 3.0
_THICK_RADIUS_MM = 3.0
_AFFINE_ERROR_MM = 12.0


def expected_brain(grid: Image, from_mni: Floats) -> Floats:
    """The template's brain, blurred by 10 mm: ½ at its surface, and 0.1 about 5 mm outside."""
    mask = thinned(template("t1"), 2)
    soft = gaussian(Image(np.sign(mask.data), mask.affine), fwhm=10)
    return regrid(soft, np.linalg.inv(from_mni) @ grid.affine, grid.data.shape)


def white_matter(tone: Floats, expected: Floats, voxel_mm: Floats) -> Bools:
    """Bright voxels that hang together with the bulk of white matter."""
    bright = (tone > 1.5) & (tone < _TOO_BRIGHT) & (expected > 0.1)
    bright &= (expected > 0.9) | ~dilate(tone > _TOO_BRIGHT, _FAT_EDGE_MM, voxel_mm)
    # Marrow and orbital fat may touch the brain, but hardly by thick bridges.
    radius_mm = _get_opening_radius(voxel_mm)
    solid = dilate(erode(bright, radius_mm, voxel_mm), radius_mm, voxel_mm)
    bulk = large_parts(solid | (bright & (expected > 0.97)), 0.02, within=expected > 0.9)
    return large_parts(bright & dilate(bulk, 8, voxel_mm), 0.02, within=bulk)


def _get_opening_radius(voxel_mm: Floats) -> float:
    """A radius under the voxel size would erode nothing."""
    return max(1.5, float(voxel_mm.min()))


def brain_tissue(tone: Floats, white: Bools, likely: Bools, voxel_mm: Floats) -> Bools:
    """Grey and white matter: what lies on white matter, or is thick and ``likely`` to be brain."""
    tissue = (tone > 0.5) & (tone < _TOO_BRIGHT)
    allowed = tissue & (likely | dilate(white, _CORTEX_MM + voxel_mm.max(), voxel_mm))
    radius_mm = _get_opening_radius(voxel_mm)
    core = large_parts(erode(allowed, radius_mm, voxel_mm) | white, 0.02)
    return allowed & dilate(core, 1.5 * radius_mm, voxel_mm)


def find_thick_tissue(tone: Floats, core: Bools, reach_mm: float, voxel_mm: Floats) -> Bools:
    """Return the tissue that continues ``core`` for up to ``reach_mm`` without a dark gap.

    It is brain that a template fit misses, such as cerebellar cortex whose white matter is too thin
    for the voxels. Bone and fluid part it from the scalp, and dura is too thin to count.
    ``tone`` is 0 for fluid, 1 for grey and 2 for white matter, on the grid of ``core``.
    """
    # The edge of fat has every lower intensity, and would bridge the thin roof of the orbit.
    tissue = (tone > 0.7) & ~dilate(tone > _MAX_WHITE_TONE, _FAT_EDGE_MM, voxel_mm)
    interior = erode(tissue, _THICK_RADIUS_MM, voxel_mm)
    connected = spread((interior & core).view(np.uint8), interior, reach_mm, voxel_mm) > 0
    return tissue & dilate(connected, _THICK_RADIUS_MM + voxel_mm.min(), voxel_mm)


def rough_brain(tone: Floats, white: Bools, expected: Floats, voxel_mm: Floats) -> Bools:
    """The brain with its sulci and ventricles, as far as an affine fit can tell."""
    likely = (expected > 0.7) | find_thick_tissue(tone, expected > 0.9, _AFFINE_ERROR_MM, voxel_mm)
    return envelope(brain_tissue(tone, white, likely, voxel_mm), 4, voxel_mm)

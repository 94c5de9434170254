"""The pial and white boundaries of the cortex, from a participant's tissue fractions."""

import numpy as np

from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.parcels import Scene, Segmentation, Tissues
from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image

# Vessels, meninges and the opposite bank brighten the CSF of a sulcus. So the pial surface lies
# this far inside the contour whose intensity is halfway between CSF and grey matter.
_PIAL_OFFSET_MM = 0.45
_PIAL_FRACTION_LIMITS = (0.5, 0.68)
# The cerebellum's threshold is a fraction of its own cortex's intensity, which is often higher.
_CEREBELLAR_RATIO = 0.72
_CEREBELLAR_FRACTION_LIMITS = (0.5, 0.75)
# Voxels this near the midline that are darker than grey matter are mixed with the falx.
_FALX_MM = 1.0


def segment_tissues(
    tissues: Tissues, intensity: Image, hindbrain: Bools, scene: Scene
) -> Segmentation:
    """Threshold the tissue fractions at the pial and the white boundary.

    Parameters
    ----------
    tissues : Tissues
        The participant's fractions, each of shape (x, y, z).
    intensity : Image of shape (x, y, z)
        0 in CSF, 1 in grey matter and 2 in white matter.
    hindbrain : ndarray of shape (x, y, z)
        The voxels below the tentorium.
    scene : Scene
        The warped landmarks on the same grid.
    """
    fraction = tissues.grey + tissues.white
    cerebellar = intensity.data[scene.marked("Cerebellum-Cortex") & (tissues.grey > 0.5)]
    cerebellar_threshold = np.clip(
        _CEREBELLAR_RATIO * np.median(cerebellar), *_CEREBELLAR_FRACTION_LIMITS
    )
    pial_threshold = _compute_pial_threshold(fraction, intensity, scene.marked("ctx-"))
    left, right = (dilate(side, _FALX_MM, scene.voxel_mm) for side in (~scene.right, scene.right))
    falx = left & right & (tissues.white == 0)
    solid = np.where(
        hindbrain, fraction >= cerebellar_threshold, (fraction >= pial_threshold) & ~falx
    )
    return Segmentation(solid, solid & (tissues.white <= 0.5), fraction, intensity)


def _compute_pial_threshold(fraction: Floats, intensity: Image, cortex: Bools) -> float:
    """Return the tissue fraction ``_PIAL_OFFSET_MM`` inside the contour of 0.5."""
    contour = cortex & (np.abs(fraction - 0.5) < 0.1)
    gradients = np.gradient(intensity.data.clip(0, 2), *intensity.voxel_mm)
    slope = np.median(np.linalg.norm([gradient[contour] for gradient in gradients], axis=0))
    return float(np.clip(0.5 + _PIAL_OFFSET_MM * slope, *_PIAL_FRACTION_LIMITS))

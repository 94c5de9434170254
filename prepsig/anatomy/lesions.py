"""Detection of large one-sided cavities: chronic infarcts, resections and cysts."""

import numpy as np
from scipy import ndimage

from prepsig.anatomy.morphology import dilate, erode
from prepsig.anatomy.sampling import points_of, regrid_nearest, sample, scatter
from prepsig.anatomy.sources import desikan_killiany
from prepsig.arrays import Bools
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

_FWHM_MM = 8.0
# Of the intensity in the template and in the other hemisphere, whichever is lower.
_CORE_RATIO, _EDGE_RATIO = 0.5, 0.65
_MIN_RADIUS_MM = 5.0
_EDGE_MM = 15.0
# A healthy brain's cisterns may be asymmetric by less.
_MIN_VOLUME_ML = 10.0
_VENTRICLE_MARGIN_MM = 8.0


def find_lesion(brain: Image, template_brain: Image) -> Bools:
    """Find thick regions that are dark both against the template and against the other hemisphere.

    Atrophy and enlarged ventricles are not lesions, as the warp can follow them.

    Parameters
    ----------
    brain, template_brain : Image of shape (x, y, z)
        0 for fluid, 0.5 for grey and 1 for white matter, on one grid in MNI space. ``brain`` is
        aligned affinely.

    Returns
    -------
    ndarray of bool of shape (x, y, z)
    """
    observed, predicted = (gaussian(image, fwhm=_FWHM_MM) for image in (brain, template_brain))
    voxel_mm = brain.voxel_mm
    candidates = (predicted.data > 0.25) & ~dilate(
        _get_ventricles(brain), _VENTRICLE_MARGIN_MM, voxel_mm
    )
    mirrored_points = points_of(candidates, brain.affine) * np.array([[-1], [1], [1]])
    reference = np.minimum(predicted.data, scatter(sample(observed, mirrored_points), candidates))
    core = erode(observed.data < _CORE_RATIO * reference, _MIN_RADIUS_MM, voxel_mm)
    lesion = (observed.data < _EDGE_RATIO * reference) & dilate(core, _EDGE_MM, voxel_mm)
    components = ndimage.label(lesion)[0]
    volumes_ml = np.bincount(components.ravel()) * voxel_mm.prod() / 1000
    return lesion & (volumes_ml >= _MIN_VOLUME_ML)[components]


def _get_ventricles(grid: Image) -> Bools:
    atlas = desikan_killiany()
    labels = regrid_nearest(atlas.data, atlas.affine, grid.affine, grid.data.shape)
    return np.array(["Lateral-Ventricle" in name for name in atlas.names])[labels]

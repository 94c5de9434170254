"""The standard space, and the grids on which its images are written."""

import numpy as np
from nibabel.affines import from_matvec

from prepsig.imaging.image import Image

SPACE = "MNI152NLin2009aSym"
_LOW, _HIGH = np.array([-84, -120, -78]), np.array([84, 86, 92])


def grid_at(resolution: float) -> Image:
    """A blank image that holds the brain, in voxels of this many mm, one at the origin."""
    low, high = np.floor(_LOW / resolution), np.ceil(_HIGH / resolution)
    shape = (high - low + 1).astype(int)
    return Image(np.zeros(shape, np.float32), from_matvec(resolution * np.eye(3), resolution * low))

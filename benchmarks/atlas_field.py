"""Write the displacement field from the ICBM152 template to the packaged Desikan-Killiany atlas.

    python benchmarks/atlas_field.py data/fields/template_to_atlas.nii.gz

The atlas was made on another average brain, and has no T1w image. Each region gets the median
intensity that the template has in it, and that image is registered to the template. No
participant's image is used.
"""

import sys

import nibabel as nib
import numpy as np
from scipy import ndimage

from prepsig.anatomy.classes import compute_template_tones
from prepsig.anatomy.field import Field, register
from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.sampling import regrid, regrid_nearest
from prepsig.anatomy.sources import desikan_killiany
from prepsig.anatomy.space import grid_at
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

SPACING_MM = 2
QUANTUM_MM = 0.1


def compute_atlas_field() -> Field:
    """Return the field that moves points of the template to the same anatomy in the atlas."""
    t1w, atlas, grid = compute_template_tones(), desikan_killiany(), grid_at(SPACING_MM)
    intensities = t1w.data.clip(0, 2)
    labels = regrid_nearest(atlas.data, atlas.affine, t1w.affine, t1w.data.shape)
    medians = ndimage.median(intensities, labels, range(1, len(atlas.names)))
    synthetic = np.append(0, medians)[labels]
    thalamus, putamen, white = (
        np.array([word in name for name in atlas.names])[labels]
        for word in ("Thalamus", "Putamen", "Cerebral-White")
    )
    # Where the atlas's boundary is no edge in a T1w, the images are made equal so that they exert
    # no force: the thalamus fades into white matter, and the "white matter" around the putamen
    # includes the claustrum and the basal forebrain.
    ambiguous = thalamus | (white & dilate(putamen, 6, t1w.voxel_mm))
    synthetic[ambiguous] = intensities[ambiguous].clip(min=1)
    fixed, moving = (
        regrid(gaussian(Image(data / 2, t1w.affine), fwhm=fwhm), grid.affine, grid.data.shape)
        # The template is blurred by its averaging; the labels are not.
        for data, fwhm in ((intensities, SPACING_MM), (synthetic, 1.5 * SPACING_MM))
    )
    return register(Image(fixed, grid.affine), Image(moving, grid.affine))[0]


if __name__ == "__main__":
    field = compute_atlas_field()
    quantized = np.round(field.shifts[::2, ::2, ::2] / QUANTUM_MM).astype(np.int8)
    image = nib.Nifti1Image(quantized, field.affine @ np.diag([2, 2, 2, 1]))
    image.header.set_slope_inter(QUANTUM_MM, 0)
    image.to_filename(sys.argv[1])

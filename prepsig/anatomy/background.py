"""Removal of the background noise of an MP2RAGE UNI image (Marques et al. 2010).

UNI is a ratio between −0.5 and 0.5, stored with any scale and offset. Where there is no signal,
in air and bone, it is noise about the middle of that range, and as bright as brain tissue.
"""

import numpy as np
from scipy import ndimage

from prepsig.anatomy.morphology import dilate, erode, large_parts
from prepsig.anatomy.sampling import thinned
from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

# Intensities are fractions of the image's range.
_MAX_CENTER_OFFSET = 0.15
_MAX_MEAN_DEVIATION = 0.06
_MIN_NOISE_INTENSITY = 0.3
_BORDER_MM = 10.0
_MIN_BORDER_FRACTION = 0.35
# The border of a skull-stripped brain has less uniform tissue than this.
_MIN_BORDER_ML = 400.0


def remove_background_noise(t1w: Image) -> Image:
    """Set the air and bone of a UNI image to 0, and shift its lowest intensity to 0.

    Parameters
    ----------
    t1w : Image of shape (x, y, z)
        Finite intensities on the acquired grid.

    Returns
    -------
    Image of shape (x, y, z)
        ``t1w`` itself if its background is not mid-range noise.
    """
    sparse = thinned(t1w, 2)
    low, high = map(float, np.percentile(sparse.data, [0.1, 99.9]))
    if low == high:
        return t1w
    sparse_air = _sample_air(Image((sparse.data - low) / (high - low), sparse.affine), sparse.data)
    if not sparse_air.any():
        return t1w
    center = (float(np.median(sparse.data[sparse_air])) - low) / (high - low)
    scaled = Image((t1w.data - low) / (high - low), t1w.affine)
    roughness = _compute_roughness(scaled)
    air_roughness = float(np.median(thinned(roughness, 2).data[sparse_air]))
    noise = _find_noise(scaled, roughness.data, center, air_roughness)
    return Image(np.maximum(t1w.data - low, 0) * (~noise & (t1w.data != 0)), t1w.affine)


def _sample_air(scaled: Image, stored_values: Floats) -> Bools:
    """Return the image border's uniform mid-range voxels, or none if they are too few."""
    # Reslicing and defacing pad the image with zeros.
    padding = ndimage.minimum_filter(stored_values == 0, 2)
    padding = np.pad(padding, 1, constant_values=True)
    border = (dilate(padding, _BORDER_MM, scaled.voxel_mm) & ~padding)[1:-1, 1:-1, 1:-1]
    center = np.median(scaled.data[border]) if border.any() else 0
    air = border & (np.abs(gaussian(scaled, fwhm=7).data - center) < _MAX_MEAN_DEVIATION)
    air_ml = air.sum() * scaled.voxel_mm.prod() / 1000
    return air & bool(
        abs(center - 0.5) < _MAX_CENTER_OFFSET
        and air.sum() > _MIN_BORDER_FRACTION * border.sum()
        and air_ml > _MIN_BORDER_ML
    )


def _compute_roughness(image: Image) -> Image:
    """Return the local mean absolute second difference, along the axis where it is lowest."""
    differences = (np.abs(ndimage.convolve1d(image.data, [1, -2, 1], axis)) for axis in range(3))
    fwhm_mm = 3 * float(np.median(image.voxel_mm))
    means = [gaussian(Image(values, image.affine), fwhm=fwhm_mm).data for values in differences]
    return Image(np.minimum.reduce(means), image.affine)


def _find_noise(scaled: Image, roughness: Floats, center: float, air_roughness: float) -> Bools:
    """Return the voxels that are rougher than tissue and connected to the air."""
    local_mean = gaussian(scaled, fwhm=4).data
    is_dark = local_mean < _MIN_NOISE_INTENSITY
    # In thick voxels, cortex is as rough as noise, and only the uniform air can be identified.
    tissue_roughness = np.median(roughness[is_dark]) if is_dark.any() else 0
    is_rough = roughness > max(0.65 * air_roughness, 2 * tissue_roughness)
    is_uniform = np.abs(local_mean - center) < 2 * _MAX_MEAN_DEVIATION
    noise = (is_rough & ~is_dark) | (is_uniform & (roughness > 0.5 * air_roughness))
    radius_mm = 1.5 * float(np.median(scaled.voxel_mm))
    core = large_parts(erode(noise, radius_mm, scaled.voxel_mm), 0.02)
    return noise & dilate(core, 2 * radius_mm, scaled.voxel_mm)

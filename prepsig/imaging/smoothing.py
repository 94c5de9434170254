"""Spatial smoothing."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy.ndimage import gaussian_filter

from prepsig.arrays import Floats
from prepsig.imaging.image import Image, Volumes, zero_filled
from prepsig.imaging.separable import FWHM_PER_SIGMA, SeparableFilter
from prepsig.options import option


def gaussian_kernels(
    shape: tuple[int, ...], voxel_mm: Floats, fwhm: float | tuple[float, ...], reach: float = 4
) -> list[Floats]:
    """For each axis the matrix of a Gaussian blur, of one width in mm or of one an axis.

    It is cut at ``reach`` standard deviations.
    """
    sigmas = np.divide(fwhm, FWHM_PER_SIGMA) / voxel_mm
    return [
        gaussian_filter(np.eye(size), (sigma, 0), truncate=reach)
        for size, sigma in zip(shape, sigmas, strict=True)
    ]


@option("smoothing", methods="Volumes were smoothed with a 3D Gaussian kernel of {fwhm} mm FWHM.")
def gaussian(image: Image, *, fwhm: NonNegativeFloat) -> Image:
    """Smooth every volume, mirrored at its edges. Non-finite voxels count as 0.

    With ``fwhm`` 0 the image is returned as it is.
    """
    return _blurred(image, fwhm) if fwhm else image


@option(
    "smoothing",
    methods="Each slice was smoothed with a Gaussian of {fwhm_pixels} acquired pixels FWHM.",
)
def inplane(image: Volumes, *, fwhm_pixels: Annotated[float, Field(gt=0, le=50)]) -> Image:
    """In another space than the run's own, the plane is that of the grid nearest to the slices'."""
    widths = [fwhm_pixels * mm * (a != image.slice_axis) for a, mm in enumerate(image.acquired_mm)]
    return _blurred(image, tuple(widths))


def _blurred(image: Image, fwhm: float | tuple[float, ...]) -> Image:
    blur = SeparableFilter(gaussian_kernels(image.data.shape[:3], image.voxel_mm, fwhm))
    smoothed = Image(np.empty(image.data.shape, np.float32, order="F"), image.affine)
    for volume, target in zip(image.volumes, smoothed.volumes, strict=True):
        target[...] = blur(zero_filled(volume))
    return smoothed

"""Refinement of warped subcortical labels by the intensities of the image."""

import numpy as np
from scipy import ndimage

from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian

# The uncertainty of a warped boundary, and the margin beyond which its prior is negligible.
_PRIOR_FWHM_MM = 4.0
_MARGIN_MM = 6.0
_MIN_PRIOR = 0.02
# The scale on which the intensity of a nucleus varies.
_MEAN_FWHM_MM = 8.0
_POSTERIOR_FWHM_MM = 2.0
# As a fraction of the contrast between grey and white matter.
_INTENSITY_SD = 0.25
# The relative prior of grey matter where the atlas has white matter, and the reverse.
_MISMATCH_PRIOR = 0.6
_ITERATION_COUNT = 2
_EPSILON = 1e-9


def refine_nuclei(
    nuclei: Ints, is_pale: Bools, white: Bools, tissue: Bools, intensity: Image
) -> Ints:
    """Move the boundary of each nucleus to where its posterior probability is 0.5.

    The prior is the blurred label, and the likelihood is Gaussian around the local mean of the
    nucleus. So a boundary follows the image where it has contrast, and the atlas elsewhere.

    Parameters
    ----------
    nuclei : ndarray of shape (x, y, z)
        Warped indices of the nuclei, and 0 elsewhere.
    is_pale : ndarray of shape (n_regions,)
        Whether a nucleus may be as bright as white matter.
    white : ndarray of shape (x, y, z)
        The warped atlas's white matter.
    tissue : ndarray of shape (x, y, z)
        The voxels that may be labelled.
    intensity : Image of shape (x, y, z)
        0 in CSF, 1 in grey matter and 2 in white matter.

    Returns
    -------
    ndarray of shape (x, y, z)
        Refined indices of the nuclei, and 0 elsewhere.
    """
    labels = np.zeros_like(nuclei)
    best_scores = np.zeros_like(intensity.data)
    margins = np.ceil(_MARGIN_MM / intensity.voxel_mm).astype(int)
    for index, bounds in enumerate(ndimage.find_objects(nuclei.T), 1):
        if bounds is None:
            continue
        box = tuple(
            slice(max(side.start - margin, 0), side.stop + margin)
            for side, margin in zip(bounds[::-1], margins, strict=True)
        )
        scores = _score_nucleus(
            nuclei[box] == index,
            white[box],
            ~white[box] & (nuclei[box] == 0),
            tissue[box],
            # A voxel darker than grey matter is grey matter mixed with CSF.
            Image(intensity.data[box].clip(1, 2), intensity.affine),
            is_pale=is_pale[index],
        )
        labels[box][scores > best_scores[box]] = index
        np.maximum(best_scores[box], scores, out=best_scores[box])
    return labels


def _score_nucleus(
    nucleus: Bools, white: Bools, other: Bools, tissue: Bools, intensity: Image, *, is_pale: bool
) -> Floats:
    """Return prior × likelihood where ``nucleus`` beats ``white`` and ``other``, else 0."""

    def blur_volume(volume: np.ndarray, fwhm_mm: float) -> Floats:
        return gaussian(Image(volume, intensity.affine), fwhm=fwhm_mm).data

    def compute_local_mean(volume: Floats, weights: np.ndarray, fwhm_mm: float) -> Floats:
        return blur_volume(volume * weights, fwhm_mm) / (blur_volume(weights, fwhm_mm) + _EPSILON)

    values = intensity.data
    prior, white_prior, other_prior = (
        blur_volume(mask, _PRIOR_FWHM_MM) for mask in (nucleus, white, other)
    )
    background = (white_prior + _MISMATCH_PRIOR * other_prior) * _compute_likelihood(values - 2)
    background += (other_prior + _MISMATCH_PRIOR * white_prior) * _compute_likelihood(values - 1)
    posterior: Floats = tissue.astype(np.float32)
    for _ in range(_ITERATION_COUNT):
        residuals = values - compute_local_mean(values, prior**2 * posterior, _MEAN_FWHM_MM)
        joint = prior * _compute_likelihood(np.minimum(residuals, 0) if is_pale else residuals)
        posterior = tissue * joint / (joint + background + _EPSILON)
    accepted = compute_local_mean(posterior, tissue, _POSTERIOR_FWHM_MM) > 0.5
    return blur_volume(joint, _POSTERIOR_FWHM_MM) * (accepted & tissue & (prior > _MIN_PRIOR))


def _compute_likelihood(residuals: Floats) -> Floats:
    return np.exp(-0.5 * (residuals / _INTENSITY_SD) ** 2)

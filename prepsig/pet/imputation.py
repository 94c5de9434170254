"""Imputed values for missing PET voxels, so that interpolation and mean images see no edge.

No imputed value enters a time-activity curve or a map.
"""

from typing import TypeAlias

import numpy as np
from scipy import ndimage

from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.separable import SeparableFilter
from prepsig.imaging.smoothing import gaussian_kernels
from prepsig.imaging.voxel_masks import dilate_mask

MissingVoxels: TypeAlias = dict[int, Bools]
"""By frame index, the (x, y, z) mask of unmeasured voxels. A complete frame has no entry."""

# The head exceeds this fraction of the activity-weighted median of a mean image.
_HEAD_LEVEL = 0.25
# The local gain is smoothed by this FWHM, and the frame's global gain has this weight in it.
_GAIN_FWHM_MM, _GLOBAL_GAIN_WEIGHT = 10, 0.01
# A cubic spline gives a voxel this far away a weight of under 1%.
_EXTENSION_LAYERS = 3


def select_head(mean: Floats) -> Bools:
    """Return the mask of the voxels of a finite 3D mean image that have substantial activity."""
    values = np.sort(mean[::2, ::2, ::2], axis=None).clip(0)
    cumulative = values.cumsum(dtype=float)
    return np.asarray(mean > _HEAD_LEVEL * values[cumulative.searchsorted(cumulative[-1] / 2)])


def fit_gain(volume: Floats, pattern: Floats, mask: Bools) -> float:
    """Return the ratio of the sums of ``volume`` and ``pattern`` within ``mask``, or 0."""
    actual, expected = (values.T[mask.T].sum(dtype=float) for values in (volume, pattern))
    return float(actual / expected) if expected > 0 else 0.0


def sum_frames(series: Image, weights: Floats, missing: MissingVoxels | None = None) -> Floats:
    """Return the frames' (x, y, z) weighted mean, with ``missing`` and non-finite voxels as 0."""
    total = np.zeros_like(series.volumes[0])
    for index, fraction in enumerate((weights / weights.sum()).astype(np.float32)):
        term = zero_filled(series.volumes[index]) * fraction
        if missing and index in missing:
            np.copyto(term, 0, where=missing[index])
        total += term
    return total


def estimate_pattern(series: Image, missing: MissingVoxels, weights: Floats) -> Floats:
    """Estimate the weighted mean of the frames, had each measured every voxel.

    Parameters
    ----------
    series : Image of shape (x, y, z, n_frames)
    missing : dict of int to ndarray of shape (x, y, z)
    weights : ndarray of shape (n_frames,)

    Returns
    -------
    ndarray of shape (x, y, z)
        At each voxel, the mean of the frames that measured it, scaled by their share of the
        series' activity. It is 0 where no frame did.
    """
    total = sum_frames(series, weights, missing)
    head, measured_activity = select_head(total), np.zeros_like(total)
    shares, all_voxels = np.zeros(len(weights), np.float32), np.ones_like(head)
    for index, volume in enumerate(series.volumes):
        measured = ~missing[index] if index in missing else all_voxels
        gain = fit_gain(zero_filled(volume), total, head & measured)
        shares[index] = weights[index] * max(gain, 0)
        measured_activity += shares[index] * measured
    # Frames with hardly any of the activity would only contribute their noise.
    known = measured_activity > 0.01 * shares.sum()
    return np.divide(total * shares.sum(), measured_activity, np.zeros_like(total), where=known)


def impute_missing_voxels(series: Image, missing: MissingVoxels, weights: Floats) -> None:
    """Fill the missing voxels in place, and set any other value that is not finite to 0.

    A voxel that other frames measured gets their pattern, scaled to the frame's nearby activity.
    One that no frame measured repeats the nearest measured voxel, or is 0 if that is far.

    Parameters
    ----------
    series : Image of shape (x, y, z, n_frames)
    missing : dict of int to ndarray of shape (x, y, z)
    weights : ndarray of shape (n_frames,)
        The weight of each frame in the pattern.
    """
    for volume in series.volumes:
        volume[...] = zero_filled(volume)
    if not missing:
        return
    pattern = estimate_pattern(series, missing, weights).clip(0)
    head = select_head(pattern)
    always_missing = np.logical_and.reduce(list(missing.values()))
    blur = SeparableFilter(gaussian_kernels(pattern.shape, series.voxel_mm, _GAIN_FWHM_MM))
    prior = np.float32(_GLOBAL_GAIN_WEIGHT * pattern[head].mean() if head.any() else 1)
    for index, mask in missing.items():
        volume = series.volumes[index]
        volume[mask] = 0
        if pattern[mask].any():
            global_gain = np.float32(fit_gain(volume, pattern, head & ~mask))
            gain = (blur(volume) + prior * global_gain) / (blur(pattern * ~mask) + prior)
            np.copyto(volume, gain * pattern, where=mask)
    if (unknown := always_missing & (pattern == 0)).any():
        targets = np.nonzero(unknown & dilate_mask(~unknown, _EXTENSION_LAYERS))
        nearest = ndimage.distance_transform_edt(unknown, series.voxel_mm, False, True)
        sources = tuple(indices[targets] for indices in nearest)
        for index in missing:
            series.volumes[index][targets] = series.volumes[index][sources]

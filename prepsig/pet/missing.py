"""Finding the voxels that a PET frame did not measure.

NaN is always missing. A plateau of zeros is missing only where it cuts through activity: real
zeros are scattered, or the activity fades out before it reaches them.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.voxel_masks import dilate_mask, iterate_layers
from prepsig.pet.fill_values import find_plateaus
from prepsig.pet.imputation import (
    MissingVoxels,
    estimate_pattern,
    fit_gain,
    select_head,
    sum_frames,
)

# A plateau must cover this fraction of the head, and more in a frame with scattered zeros.
_MIN_MISSING, _MISSING_PER_ZERO_RATE, _MAX_ZERO_RATE = 5e-4, 0.1, 0.5
# A zero is evidence of a cut only where this many quantization steps are predicted.
_MIN_STEP_COUNT, _NOISY_ZERO_RATE = 2.5, 0.1
# The voxels beside a cut keep this much of their expected activity, and are this few of the rest.
_MIN_EDGE_GAIN, _MAX_EDGE_FRACTION = 0.5, 0.35
# A cut that all frames share shows as at least this area of bright tissue beside a plateau.
_MIN_CUT_MM2 = 400
# Behind a rim, that area is this fraction of the next layer's; at a blurred edge it still grows.
_MIN_STEP_FRACTION = 0.7
# An image is masked if this fraction of the head's outline is abrupt, seen from this many sides.
_MIN_ABRUPT_FRACTION, _MIN_ABRUPT_SIDES = 0.2, 4
# Interpolation mixes the fill value into voxels up to one original voxel from a cut.
_MAX_RIM_MM = 4.5
# A rim is followed for this many voxels beyond the part of the head that is lost.
_RIM_REACH = 5
# A layer is attenuated below these fractions of what the other frames, or deeper layers, predict.
_RIM_OF_PATTERN, _RIM_OF_TREND = 0.9, 0.8


def find_missing_voxels(
    series: Image, zero_values: Sequence[Sequence[float]], weights: Floats, early_count: int = 0
) -> MissingVoxels:
    """Find the voxels that each frame did not measure.

    Parameters
    ----------
    series : Image of shape (x, y, z, n_frames)
        Frames on one grid. A frame without any finite voxel counts as measured and empty.
    zero_values : sequence of sequence of float
        For each frame, the values that stand for zero, from ``mask_fill_values``.
    weights : ndarray of shape (n_frames,)
        The weight of each frame in the mean image, such as its duration.
    early_count : int
        The number of leading frames in which the tracer is still arriving. Their sparse counts
        leave real plateaus of zeros, so these are missing only where a later frame is cut too.

    Returns
    -------
    dict of int to ndarray of shape (x, y, z)
        The mask of missing voxels by frame index, for the frames that have any.
    """
    missing, plateaus = {}, {}
    for index, (volume, values) in enumerate(zip(series.volumes, zero_values, strict=True)):
        masks = [volume == np.float32(value) for value in values]
        if (invalid := ~np.isfinite(volume)).any():
            masks.append(invalid)
            if not invalid.all():
                missing[index] = invalid
        found = [find_plateaus(mask, series.voxel_mm) for mask in masks if mask.any()]
        if found and (plateau := np.logical_or.reduce(found)).any():
            plateaus[index] = np.asfortranarray(plateau)
    if all(plateau.all() for plateau in plateaus.values()):
        return missing
    cuts = _find_cuts(series, plateaus, zero_values, weights)
    later_cuts = np.zeros(series.data.shape[:3], bool, order="F")
    for index in reversed(range(len(weights))):
        if index >= early_count:
            later_cuts |= cuts.get(index, False) | missing.get(index, False)
        if index in cuts and (cut := cuts[index] & later_cuts).any():
            missing[index] = cut | missing.get(index, False)
    return missing


def _find_cuts(
    series: Image, plateaus: MissingVoxels, zero_values: Sequence[Sequence[float]], weights: Floats
) -> MissingVoxels:
    """The plateaus that are missing, with the attenuated voxels beside them."""
    total = sum_frames(series, weights)
    near_head = dilate_mask(select_head(total), _RIM_REACH)
    if not any((mask & near_head).any() for mask in plateaus.values()):
        return {}
    # Counts amid a plateau, taken alone, would overstate the activity there.
    surroundings = {index: dilate_mask(mask, 2) for index, mask in plateaus.items()}
    pattern = np.maximum(estimate_pattern(series, surroundings, weights), total)
    if not (head := select_head(pattern)).any():
        return {}
    volumes, empty = series.volumes, np.zeros_like(head)
    masks = [plateaus.get(index, empty) for index in range(len(volumes))]
    shared = masks[0].copy("K")
    for mask in masks[1:]:
        shared &= mask
    missing_fractions = np.array(
        [np.count_nonzero(mask & head) for mask in masks]
    ) / np.count_nonzero(head)
    most_complete_index = len(masks) - 1 - int(missing_fractions[::-1].argmin())
    most_complete = masks[most_complete_index]
    is_masked = _is_masked(
        select_head(zero_filled(volumes[most_complete_index])), dilate_mask(most_complete)
    )
    brightest = max(volumes, key=lambda volume: fit_gain(zero_filled(volume), pattern, head))
    rim_count = int(np.ceil(_MAX_RIM_MM / series.voxel_mm.max()))

    cuts = {}
    if _cuts_bright_tissue(shared, pattern, head, series.voxel_mm):
        cut = shared | _find_rim(shared, shared, pattern, pattern, rim_count)
        cuts = dict.fromkeys(range(len(volumes)), cut)
    for index in np.flatnonzero(missing_fractions > _MIN_MISSING).tolist():
        volume, mask = zero_filled(volumes[index]), masks[index]
        # The outline of a masked head that has moved gains on one side what it loses on the other.
        if is_masked and np.count_nonzero(mask & ~most_complete) < 3 * np.count_nonzero(
            most_complete & ~mask
        ):
            continue
        if not _is_cut(volume, zero_values[index], mask, pattern, head):
            continue
        rounded = _select_rounded_zeros(volume, brightest, pattern, head & ~mask)
        if rounded[mask & head & ~shared].sum() <= np.count_nonzero(mask & head & ~shared) / 2:
            cut = mask & ~shared
            cut |= _find_rim(cut & head, mask, volume, pattern, rim_count)
            cuts[index] = cut | cuts.get(index, False)
    return cuts


def _is_masked(head: Bools, near_zeros: Bools) -> bool:
    """Whether zeros adjoin the head all around, as in a masked image or an unblurred phantom."""
    if not (abrupt := near_zeros & head).any():
        return False
    side_count = 0
    for axis in range(3):
        for step in (1, -1):
            rays, flags = (np.moveaxis(mask, axis, 0)[::step] for mask in (head, abrupt))
            first = np.take_along_axis(flags, rays.argmax(axis=0)[None], 0)
            side_count += first.sum() > _MIN_ABRUPT_FRACTION * rays.any(axis=0).sum()
    return side_count >= _MIN_ABRUPT_SIDES


def _cuts_bright_tissue(plateau: Bools, pattern: Floats, head: Bools, voxel_mm: Floats) -> bool:
    """Whether bright tissue adjoins a plateau, or begins all at once behind an attenuated rim."""
    if not plateau.any() or _is_masked(head, dilate_mask(plateau)):
        return False
    depth = max(2, round(3 / voxel_mm.max()))
    bright = pattern > 0.5 * np.median(pattern[head])
    first, *_, inner, deeper = (
        np.count_nonzero(bright & layer) * voxel_mm.prod() ** (2 / 3)
        for layer in islice(iterate_layers(plateau), depth + 1)
    )
    if first > _MIN_CUT_MM2:
        return True
    is_step = inner > max(_MIN_CUT_MM2, _MIN_STEP_FRACTION * deeper)
    return bool(is_step) and not _is_masked(head, dilate_mask(plateau, depth))


def _select_rounded_zeros(
    volume: Floats, brightest: Floats, pattern: Floats, known: Bools
) -> Bools:
    """The voxels whose predicted activity is low enough for integer storage to round it to zero."""
    levels, brightest_levels = (np.unique(values.T[known.T]) for values in (volume, brightest))
    # An unblurred phantom has few levels too, but as many in one frame as in another. In a noisy
    # frame, rounding scatters its zeros.
    if len(levels) >= len(brightest_levels) or np.mean(volume[known] == 0) > _NOISY_ZERO_RATE:
        return np.zeros_like(known)
    step = np.diff(np.union1d(levels, [0])).min(initial=np.inf)
    return np.asarray(fit_gain(volume, pattern, known) * pattern < _MIN_STEP_COUNT * step)


def _is_cut(
    volume: Floats, zero_values: Sequence[float], plateau: Bools, pattern: Floats, head: Bools
) -> bool:
    """Whether a frame's plateau removes a part of the head that the rest of the frame predicts."""
    if not (remainder := head & ~plateau).any():
        return False
    zero_rate = np.isin(volume[remainder], np.array(zero_values, np.float32)).mean()
    fraction = np.count_nonzero(head & plateau) / np.count_nonzero(head)
    if zero_rate > _MAX_ZERO_RATE or fraction < _MIN_MISSING + _MISSING_PER_ZERO_RATE * zero_rate:
        return False
    first, second = (layer & head for layer in islice(iterate_layers(plateau & head), 2))
    if np.count_nonzero(first & remainder) > _MAX_EDGE_FRACTION * np.count_nonzero(remainder):
        return False
    edge_gain = max(fit_gain(volume, pattern, layer & remainder) for layer in (first, second))
    return edge_gain > _MIN_EDGE_GAIN * fit_gain(volume, pattern, remainder) > 0


def _find_rim(cut: Bools, plateau: Bools, volume: Floats, pattern: Floats, max_count: int) -> Bools:
    """Up to ``max_count`` layers around ``cut`` that an earlier interpolation has attenuated."""
    layers = [layer & ~plateau for layer in islice(iterate_layers(cut), max_count + 2)]
    actual, expected = (
        np.array([values.T[layer.T].sum(dtype=float) for layer in layers])
        for values in (volume, pattern)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        by_pattern = _RIM_OF_PATTERN * expected[:-2] / expected[1:-1]
        by_trend = _RIM_OF_TREND * np.minimum(actual[1:-1] / actual[2:], 1)
        attenuated = actual[:-2] < actual[1:-1] * np.maximum(by_pattern, by_trend)
    # The rim of an oblique cut continues where the plateau itself has left the head.
    nearby = plateau & dilate_mask(cut, _RIM_REACH)
    return dilate_mask(nearby, int(np.cumprod(attenuated).sum())) & ~plateau

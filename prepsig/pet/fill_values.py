"""The constant values that stand for unmeasured voxels in a stored PET image."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.voxel_masks import dilate_mask, open_with_squares

# A plateau is made of squares of this side. Where over this fraction of the other voxels have its
# value, as in clipped noise, chance leaves such squares too, and larger ones are required.
_SIDES_MM, _MIN_SIDE_VOXELS, _MAX_SCATTERED = (16, 40), 5, 0.02
# Below this fraction of the series' high values, a constant may be a zero that was quantized.
_NEAR_ZERO = 0.02
_MIN_BORDER_COUNT, _MAX_CANDIDATES = 16, 2


def find_plateaus(mask: Bools, voxel_mm: Floats) -> Bools:
    """Keep the parts of a 3D mask that are too extended to arise from noise."""
    for side_mm in _SIDES_MM:
        sides = np.maximum(np.round(side_mm / voxel_mm), _MIN_SIDE_VOXELS).astype(int)
        plateaus = open_with_squares(mask, sides.tolist())
        count = np.count_nonzero(plateaus)
        if not count or np.count_nonzero(mask) - count <= _MAX_SCATTERED * (mask.size - count):
            break
    return plateaus


def mask_fill_values(series: Image) -> list[list[float]]:
    """Replace with NaN, in place, the fill values that cannot be activity.

    Parameters
    ----------
    series : Image of shape (x, y, z, n_frames)
        The uncropped image, with its scale slope and intercept applied.

    Returns
    -------
    list of list of float
        For each frame, zero and the constants near it. Each may be a fill value or a real zero.
    """
    candidates = [_find_border_constants(volume) for volume in series.volumes]
    frame_counts = Counter(value for values in candidates for value in values)
    if not frame_counts:
        return [[0.0] for _ in candidates]
    scale = max(map(_get_high_value, series.volumes, candidates))
    zero_values = []
    for volume, values in zip(series.volumes, candidates, strict=True):
        zero_values.append([0.0, *(v for v in values if abs(v) <= _NEAR_ZERO * scale)])
        for value in (v for v in values if v not in zero_values[-1] and scale > 0):
            # A uniform region of a phantom is constant too, but changes from frame to frame.
            if 0 < value < 2 * scale and frame_counts[value] == 1:
                continue
            if (plateaus := find_plateaus(volume == value, series.voxel_mm)).any():
                if not _is_quantization_step(volume, plateaus, value):
                    volume[volume == value] = np.nan
                elif value < 0:
                    zero_values[-1].append(value)
    return zero_values


def _is_quantization_step(volume: Floats, plateaus: Bools, value: float) -> bool:
    """Whether the plateaus' neighbors mostly have the next value that the image can store."""
    neighbors = volume[dilate_mask(plateaus) & (volume != value) & np.isfinite(volume)]
    if not neighbors.size:
        return False
    step = np.diff(np.unique(np.append(neighbors, value))).min()
    return bool(np.median(np.abs(neighbors - value)) < 1.5 * step)


def _find_border_constants(volume: Floats) -> list[float]:
    """The commonest finite, nonzero values among runs of four equal voxels on the grid's faces."""
    faces = [np.moveaxis(volume, axis, 0)[end] for axis in range(3) for end in (0, -1)]
    runs = []
    for rows in (*faces, *(face.T for face in faces)):
        equal = rows[1:] == rows[:-1]
        runs.append(rows[3:][equal[2:] & equal[1:-1] & equal[:-2] & (rows[3:] != 0)])
    values, counts = np.unique(np.concatenate(runs), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MAX_CANDIDATES]
    values = values[commonest[counts[commonest] >= _MIN_BORDER_COUNT]]
    return [float(value) for value in values if np.isfinite(value)]


def _get_high_value(volume: Floats, excluded: Sequence[float]) -> float:
    sample = volume[::3, ::3, ::3]
    sample = sample[np.isfinite(sample) & ~np.isin(sample, np.array([0, *excluded], np.float32))]
    return float(np.quantile(sample, 0.99)) if sample.size else 0.0

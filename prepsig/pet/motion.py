"""Head motion between the frames of a PET scan."""

from contextlib import suppress
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.imaging.cross_contrast import register_to_t1w
from prepsig.imaging.dynamic import LAST_STAGES, Alignment
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.mask import carried
from prepsig.imaging.mosaic import Peak
from prepsig.imaging.motions import distance_mm
from prepsig.imaging.pyramid import thick_axes, thinned
from prepsig.imaging.resample import resample
from prepsig.imaging.spline import grid_points
from prepsig.imaging.voxel_masks import dilate_mask
from prepsig.options import option
from prepsig.pet.frames import Frames
from prepsig.pet.imputation import select_head

# Until then much of the tracer is in the vessels, and the frames are short.
_VASCULAR_S = 120.0
# A frame is aligned if the correlation of its fine detail is this many standard errors above zero,
# has this share of the height that its counts promise, and has at most this share left nearby.
_MIN_OVER_CHANCE = 5.0
_MIN_OF_EXPECTED = 0.5
_MAX_NEARBY = 0.85
# A frame that promises this many standard errors cannot blame a failure on its counts.
_GOOD_OVER_CHANCE = 12.0
# Detail that correlates less than this between good frames is mostly noise.
_MIN_HEIGHT = 0.1
# A pause this long, or this many times the time since the injection, can change the whole contrast.
_BREAK_S = 600.0
_BREAK_RATIO = 3.0
# Mutual information is good to about this, so fine detail that leads further is a false match.
_MAX_POLISH_MM = 2.0
# The reference has this fraction of the best counts, and nearly the best coverage of such frames.
_MIN_REFERENCE_QUALITY, _COVERAGE_TOLERANCE = 0.2, 0.005

# By frame, the transform from the world points of the aligned head to the frame's.
_Poses: TypeAlias = dict[int, Floats]


@option("motion", methods="Head motion was not corrected.")
def none(series: Image, frames: Frames) -> Floats:
    """The identity for every frame: (frames, 4, 4)."""
    return np.tile(np.eye(4), (len(frames), 1, 1))


@option(
    "motion",
    methods="Head motion was corrected by rigid registration of every frame to the mean of the "
    "others, allowing for local changes in contrast, and steps within the error of registration "
    "were smoothed away; frames of the first two minutes, and those with too few counts, took the "
    "transform of the nearest registered frame. Parts of a scan that were separated by a break "
    "were corrected on their own, and their means registered by mutual information.",
)
def rigid(series: Image, frames: Frames) -> Floats:
    """(frames, 4, 4) transforms from world points of the reference frame to those of each frame.

    Voxels that are NaN were not measured, and take no part in the registration.
    """
    signal, quality = _signal_and_quality(series)
    usable = _usable(quality, frames)
    if len(usable) < 2:
        return none(series, frames)
    if not thick_axes(series).all():
        raise InputError("Motion correction failed: the scan has too few slices.")
    weights = np.divide(quality, signal, out=np.zeros_like(signal), where=signal > 0)
    coverage = _measure_coverage(series)
    found = _poses(series, weights, quality, coverage, _windows(frames, usable))
    trusted = sorted(found)
    nearest = np.abs(frames.mid[:, None] - frames.mid[trusted]).argmin(axis=1)
    poses = np.array([found[t] for t in trusted])[nearest]
    return poses @ np.linalg.inv(
        poses[_reference(quality, _select_complete(coverage, quality, usable))]
    )


def _signal_and_quality(series: Image) -> tuple[Floats, Floats]:
    """Each frame's large-scale contrast, and its square over the noise's, which follows counts.

    It is measured, since the counts of a decay-corrected frame depend on the isotope.
    All frames are judged on the same voxels: those that none of them lacks.
    """
    step = max(round(4 / series.voxel_mm[0]), 1)
    bends = np.abs(np.diff(series.volumes[:, ::step, ::3, ::3], 2, axis=1))
    bends = bends[:, np.isfinite(bends).all(axis=0)]
    noise = bends.sum(axis=1, dtype=np.float64) / max(bends.shape[1], 1)
    if not (measured := np.isfinite(series.volumes).all(axis=0)).all():
        series = Image(np.moveaxis(np.where(measured, series.volumes, 0), 0, 3), series.affine)
    signal = np.array([volume.std(dtype=np.float64) for volume in thinned(series, 20).volumes])
    return signal, np.divide(signal, noise, out=np.zeros_like(signal), where=noise > 0) ** 2


def _usable(quality: Floats, frames: Frames) -> list[int]:
    # However early, the frame before a break cannot borrow the pose of the one after it.
    before_break = np.append(frames.start[1:] - frames.end[:-1] >= _BREAK_S, False)
    late = (frames.mid >= _VASCULAR_S) | (before_break & frames.after_injection)
    return np.flatnonzero(late & (quality > 0)).tolist()


def _measure_coverage(series: Image) -> Floats:
    """For each frame, the fraction of the head that it measured."""
    sample = series.data[::2, ::2, ::2]
    if (measured := np.isfinite(sample)).all():
        return np.ones(sample.shape[3])
    mean = np.where(measured, sample, 0).sum(axis=3) / np.maximum(measured.sum(axis=3), 1)
    return np.asarray(measured[select_head(mean)].mean(axis=0))


def _select_complete(coverage: Floats, quality: Floats, usable: list[int]) -> list[int]:
    """Of the usable frames with enough counts to be a reference, those that cover the most."""
    candidates = [t for t in usable if quality[t] >= _MIN_REFERENCE_QUALITY * quality[usable].max()]
    return [
        t for t in candidates if coverage[t] >= coverage[candidates].max() - _COVERAGE_TOLERANCE
    ]


def _reference(quality: Floats, usable: list[int]) -> int:
    return max(t for t in usable if quality[t] >= quality[usable].max() / 2)


def _windows(frames: Frames, usable: list[int]) -> list[list[int]]:
    """The usable frames, in runs within which the contrast changes little from one to the next."""
    windows = [usable[:1]]
    for a, b in pairwise(usable):
        paused = frames.start[b] - frames.end[a] >= _BREAK_S
        if paused or frames.mid[b] > _BREAK_RATIO * frames.mid[a] + _BREAK_S:
            windows.append([])
        windows[-1].append(b)
    return windows


def _poses(
    series: Image, weights: Floats, quality: Floats, coverage: Floats, windows: list[list[int]]
) -> _Poses:
    if len(windows) > 1:
        # A window may have too few counts to stand alone. It is then judged with all the frames.
        with suppress(InputError):
            parts = [
                _window_poses(series, weights, quality, coverage, window) for window in windows
            ]
            return _chained(series, weights, parts)
    return _window_poses(
        series, weights, quality, coverage, [t for window in windows for t in window]
    )


def _chained(series: Image, weights: Floats, parts: list[_Poses]) -> _Poses:
    """The poses of all the windows, for the head as it lay in the first."""
    means = [_aligned_mean(series, weights, part) for part in parts]
    poses, link = dict(parts[0]), np.eye(4)
    for part, (earlier, later) in zip(parts[1:], pairwise(means), strict=True):
        link = _bridge(earlier, later) @ link
        poses |= {t: pose @ link for t, pose in part.items()}
    return poses


def _aligned_mean(series: Image, weights: Floats, poses: _Poses) -> Image:
    total = np.zeros(series.data.shape[:3], np.float32, order="F")
    for t, pose in poses.items():
        frame = Image(series.volumes[t], series.affine)
        total += weights[t] / weights[list(poses)].sum() * resample(frame, pose, series).data
        if (missing := ~np.isfinite(frame.data)).any():
            # The margin covers the voxels that the spline mixed with missing ones.
            total[carried(Image(dilate_mask(missing) * 1.0, series.affine), series, pose)] = np.nan
    return Image(total, series.affine)


def _bridge(earlier: Image, later: Image) -> Floats:
    """From world points of ``earlier`` to those of ``later``, whatever their contrasts."""
    rough = register_to_t1w(later, earlier)
    both = Image(np.stack([earlier.data, later.data], axis=3), earlier.affine)
    pose, peak = Alignment(both, np.ones(2), 0, LAST_STAGES[0]).fit_from(1, [rough])
    grid = thinned(Image(zero_filled(earlier.data), earlier.affine), 30)
    moved_mm = distance_mm(pose, rough, grid.affine @ grid_points(grid.data.shape))
    return pose if _is_aligned(peak, 2 * _MIN_HEIGHT) and moved_mm < _MAX_POLISH_MM else rough


def _window_poses(
    series: Image, weights: Floats, quality: Floats, coverage: Floats, window: list[int]
) -> _Poses:
    """The poses of those frames that could be aligned, by the finest detail that is not noise."""
    reference = _reference(quality, _select_complete(coverage, quality, window))
    order = sorted(window, key=lambda t: abs(t - reference))
    if len(order) == 1:
        return {reference: np.eye(4)}
    for stage in LAST_STAGES:
        alignment = Alignment(series, weights / weights[reference], reference, stage)
        if (height := _standard(alignment, order[1:4])) >= _MIN_HEIGHT:
            break
    _align(alignment, order, quality, height)
    return dict(zip(sorted(alignment.poses), alignment.refined(), strict=True))


def _standard(alignment: Alignment, nearest: list[int]) -> float:
    """What a right fit looks like is not known yet, so the best of a few sets the standard."""
    height = max(alignment.fit(t).peak.height for t in nearest)
    if height >= _MIN_HEIGHT:
        return height
    return max(height, alignment.fit(nearest[0], far=True).peak.height)


def _align(alignment: Alignment, order: list[int], quality: Floats, height: float) -> None:
    """Let frames join outwards from the reference, ``order[0]``, but only those that fit.

    ``height`` is that of a right fit to the reference. A misplaced frame in the mean would draw
    the next ones to its place. Those left out get a second try, when the mean is better.
    """
    reference, *others = order
    heights = {reference: height}
    for far in (False, True):
        failed = []
        for t in [t for t in others if t not in heights]:
            neighbour = alignment.nearest(t)
            expected = heights[neighbour] * np.sqrt(min(quality[t] / quality[neighbour], 1))
            pose, peak = alignment.fit(t, far=far)
            if _is_aligned(peak, expected):
                alignment.join(t, pose)
                heights[t] = peak.height
            elif expected > _GOOD_OVER_CHANCE * peak.chance or quality[t] > quality[reference] / 4:
                failed.append(t)
    if failed:
        raise InputError(
            f"Motion correction failed: {_listed(failed)} could not be aligned to frame "
            f"{reference + 1}, despite comparable counts. The head may have moved by several "
            "centimetres or within a frame, or the images may be damaged or mostly noise."
        )


def _is_aligned(peak: Peak, expected: float) -> bool:
    needed = max(_MIN_OVER_CHANCE * peak.chance, _MIN_OF_EXPECTED * expected)
    return peak.height > needed and peak.nearby < _MAX_NEARBY * peak.height


def _listed(indices: list[int]) -> str:
    return f"frame{'s' * (len(indices) > 1)} {', '.join(str(t + 1) for t in sorted(indices))}"

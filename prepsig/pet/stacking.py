"""The images of one injection's runs, as one series on the first one's grid."""

from collections.abc import Iterable

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from prepsig.arrays import Floats
from prepsig.imaging.image import Image, zero_filled
from prepsig.imaging.mask import carried
from prepsig.imaging.resample import resample
from prepsig.pet.fill_values import mask_fill_values
from prepsig.pet.imputation import impute_missing_voxels
from prepsig.pet.missing import find_missing_voxels


def stack_runs(runs: Iterable[Image], gains: Floats) -> Image:
    """Each frame is multiplied by its gain. What a run did not see is NaN in its frames."""
    stacked, count = None, 0
    for run in runs:
        if stacked is None:
            stacked = Image(np.empty((*run.data.shape[:3], len(gains)), "f4", "F"), run.affine)
        else:
            run = _placed(run, Image(stacked.data[..., :count], stacked.affine))
        for volume in run.volumes:
            np.multiply(volume, np.float32(gains[count]), out=stacked.volumes[count])
            count += 1
    assert stacked is not None
    return stacked


def _middle(image: Image) -> Floats:
    return np.asarray(apply_affine(image.affine, (np.array(image.data.shape[:3]) - 1) / 2))


def _centre_of_activity(series: Image) -> Floats:
    total = sum(np.maximum(zero_filled(volume), 0) for volume in series.volumes)
    if not np.any(total):
        return _middle(series)
    return np.asarray(apply_affine(series.affine, ndimage.center_of_mass(total)))


def _placed(run: Image, grid: Image) -> Image:
    """By the headers or by the middles of the grids, whichever brings the heads nearer.

    Once the bed has moved, a header's origin may say nothing of where the head is. What is left
    between the runs is head motion, which is for the pipeline to correct.
    """
    shift = _middle(run) - _middle(grid)
    if np.abs(shift).max() > 1e-3:
        apart = _centre_of_activity(run) - _centre_of_activity(grid)
        shift *= np.linalg.norm(apart - shift) < np.linalg.norm(apart)
    transform = from_matvec(np.eye(3), shift)
    first = resample(Image(run.volumes[0], run.affine), transform, grid)
    if np.may_share_memory(first.data, run.data):
        return Image(run.data, grid.affine)
    # After interpolation, fill values would be mixed with activity and no longer constant.
    weights = np.ones(len(run.volumes))
    missing = find_missing_voxels(run, mask_fill_values(run), weights)
    impute_missing_voxels(run, missing, weights)
    moved = resample(run, np.tile(transform, (len(run.volumes), 1, 1)), grid)
    for index, target in enumerate(moved.volumes):
        measured = np.where(missing.get(index, False), 0, np.ones(run.data.shape[:3]))
        target[~carried(Image(measured, run.affine), grid, transform)] = np.nan
    return moved

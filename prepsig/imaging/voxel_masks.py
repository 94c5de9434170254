"""Binary morphology by shifted slices, fast enough to run on every frame of a series."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from prepsig.arrays import Bools


def dilate_mask(mask: Bools, layer_count: int = 1) -> Bools:
    """Grow a 3D mask by ``layer_count`` layers of face neighbors."""
    for _ in range(layer_count):
        source, mask = mask, mask.copy("K")
        for axis in range(3):
            grown, original = np.moveaxis(mask, axis, 0), np.moveaxis(source, axis, 0)
            grown[1:] |= original[:-1]
            grown[:-1] |= original[1:]
    return mask


def iterate_layers(mask: Bools) -> Iterator[Bools]:
    """Yield the successive layers of voxels around a 3D mask, without end."""
    while True:
        grown = dilate_mask(mask)
        yield grown & ~mask
        mask = grown


def open_with_squares(mask: Bools, sides: Sequence[int]) -> Bools:
    """Keep the voxels of a 3D mask that lie in a filled rectangle within one slice of any axis.

    ``sides`` has the rectangle's length along each axis, in voxels; the grid's size limits it.
    """
    opened, lengths = np.zeros_like(mask), np.minimum(sides, mask.shape)
    for axes in combinations(range(3), 2):
        corners = mask
        for axis in axes:
            corners = _erode_axis(corners, axis, lengths[axis])
        if corners.any():
            for axis in axes:
                corners = _dilate_axis(corners, axis, lengths[axis])
            opened |= corners
    return opened


def _iterate_shifts(length: int) -> Iterator[int]:
    """Shifts that each double a run of voxels, until it has ``length``."""
    covered = 1
    while covered < length:
        yield (shift := min(covered, length - covered))
        covered += shift


def _erode_axis(mask: Bools, axis: int, length: int) -> Bools:
    """The first voxels of runs of ``length``. The axis shrinks by ``length`` - 1."""
    mask = np.moveaxis(mask, axis, 0)
    for shift in _iterate_shifts(length):
        mask = mask[:-shift] & mask[shift:]
    return np.moveaxis(mask, 0, axis)


def _dilate_axis(mask: Bools, axis: int, length: int) -> Bools:
    """The runs of ``length`` that start at these voxels. The axis grows by ``length`` - 1."""
    mask = np.moveaxis(mask, axis, 0)
    for shift in _iterate_shifts(length):
        grown = np.zeros_like(mask, shape=(len(mask) + shift, *mask.shape[1:]))
        grown[:-shift] = mask
        grown[shift:] |= mask
        mask = grown
    return np.moveaxis(mask, 0, axis)

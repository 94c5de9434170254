"""Slice timing: every slice is moved in time to the middle of its volume."""

from dataclasses import dataclass

import numpy as np

from prepsig.arrays import Floats
from prepsig.imaging.image import Image, zero_filled
from prepsig.options import option

_TAPS = np.arange(-3, 4)


@dataclass(frozen=True)
class Slices:
    """``axis`` is of the image as it is loaded, and ``times`` are along it, in seconds."""

    axis: int
    times: tuple[float, ...]
    tr: float


@option("slice_timing", methods="Slice timing was not corrected.")
def none(series: Image, slices: Slices) -> Image:
    return series


@option(
    "slice_timing",
    methods="Each slice was shifted to the middle of its volume's acquisition, with a "
    "Hann-windowed sinc of ±3 volumes.",
)
def sinc(series: Image, slices: Slices) -> Image:
    shifted = Image(np.empty_like(series.data, subok=False), series.affine)
    middle = (min(slices.times) + max(slices.times)) / 2
    pairs = zip(
        *(np.moveaxis(image.volumes, 1 + slices.axis, 0) for image in (series, shifted)),
        strict=True,
    )
    for time, (values, target) in zip(slices.times, pairs, strict=True):
        matrix = _shift(len(values), (middle - time) / slices.tr)
        target[...] = np.tensordot(matrix, zero_filled(values), 1)
    return shifted


def _shift(volumes: int, by: float) -> Floats:
    """The matrix that gives the values ``by`` volumes later. The first and last are extended."""
    weights = np.sinc(_TAPS - by) * (1 + np.cos(np.pi * (_TAPS - by) / 3.5))
    rows = np.arange(volumes)[:, None]
    matrix = np.zeros((volumes, volumes), np.float32)
    np.add.at(matrix, (rows, np.clip(rows + _TAPS, 0, volumes - 1)), weights / weights.sum())
    return matrix

"""Intensity normalisation, of a segment's smoothed brain voxels (volumes × voxels)."""

import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError
from prepsig.options import option


@option("normalization", methods="Intensities were not normalised.")
def none(values: Floats) -> Floats:
    return values


@option(
    "normalization", name="global", methods="Each volume was divided by its mean over the brain."
)
def by_volume(values: Floats) -> Floats:
    means = values.mean(axis=1, dtype=float, keepdims=True)
    if not (means > 0).all():
        raise InputError("a volume's mean is not positive, so it cannot be divided by it.")
    return values * (100 / means).astype(np.float32)

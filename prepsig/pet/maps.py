"""Parametric maps: a kinetic model fitted to each voxel of the brain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from prepsig.anatomy.names import is_brain
from prepsig.anatomy.sampling import sample
from prepsig.arrays import Floats
from prepsig.imaging.image import Image
from prepsig.imaging.smoothing import gaussian
from prepsig.pet.curves import Curves
from prepsig.pet.fractions import Fractions

# Few enough that a model's working arrays stay in the processor's cache.
_VOXELS_AT_ONCE = 1024


def fit_voxels(
    model: Callable[[Curves], Mapping[str, Floats]],
    curves: Curves,
    series: Image,
    fractions: Fractions,
    fwhm: float,
) -> dict[str, Image]:
    """A map of each parameter, NaN outside the brain and where the fit failed.

    The reference and high-binding curves are those of ``curves``, and are not smoothed.
    """
    known = np.isfinite(series.volumes[0]) & fractions.seen
    brain = fractions.shares.paint(np.array([is_brain(name) for name in fractions.names])) >= 0.5
    inside = np.flatnonzero((brain & known).ravel("F"))

    def smoothed(volume: Floats) -> Floats:
        return gaussian(Image(volume, series.affine), fwhm=fwhm).data.ravel("F")[inside]

    # Only measured voxels are averaged, so that grey matter is not diluted by what lies beside it.
    tacs = np.array([smoothed(np.where(known, frame, 0)) for frame in series.volumes])
    tacs /= smoothed(known * 1.0)
    maps: dict[str, Floats] = {}
    for start in range(0, max(len(inside), 1), _VOXELS_AT_ONCE):
        part = slice(start, start + _VOXELS_AT_ONCE)
        values = np.array(tacs[:, part].T, float, order="C")
        for name, fitted in model(
            replace(curves, regions=("",) * len(values), values=values)
        ).items():
            if name not in maps:
                maps[name] = np.full(known.size, np.nan, np.float32)
            maps[name][inside[part]] = fitted
    return {n: Image(v.reshape(known.shape, order="F"), series.affine) for n, v in maps.items()}


def sample_fitted(image: Image, points: Floats) -> Floats:
    """Linear interpolation among the voxels that have a value; NaN where most around have none."""
    known = np.isfinite(image.data)
    total, weight = (
        sample(Image(np.asfortranarray(own, np.float32), image.affine), points)
        for own in (np.where(known, image.data, 0), known)
    )
    return total / np.where(weight > 0.5, weight, np.float32(np.nan))


def regional_medians(
    maps: Mapping[str, Image], fractions: Fractions, regions: Sequence[Sequence[str]]
) -> dict[str, Floats]:
    """Over each group of labels, with a voxel weighed by their share of it.

    A mean would follow the few voxels whose noisy fit has no bound.
    """
    columns = fractions.shares.matrix.tocsc()
    medians = {name: np.full(len(regions), np.nan) for name in maps}
    for row, labels in enumerate(regions):
        own = columns[:, [fractions.names.index(label) for label in labels]]
        for name, image in maps.items():
            values = image.data.ravel("F")[own.indices]
            if (fitted := np.isfinite(values)).any():
                medians[name][row] = np.quantile(
                    values[fitted], 0.5, weights=own.data[fitted], method="inverted_cdf"
                )
    return medians

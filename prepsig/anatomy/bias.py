"""The bias field, by expectation-maximisation with tissue priors (Van Leemput et al. 1999)."""

from functools import reduce

import numpy as np

from prepsig.anatomy.extraction import expected_brain
from prepsig.anatomy.morphology import dilate
from prepsig.anatomy.sampling import scatter, thinned
from prepsig.anatomy.tissue import priors_in_brain
from prepsig.arrays import Bools, Floats
from prepsig.imaging.image import Image
from prepsig.imaging.separable import SeparableFilter
from prepsig.imaging.smoothing import gaussian

_SPACING_MM = 3.0
_HALF_WAVE_MM = 35.0
# The weight of the field's curvature, in mm⁴, against the mean squared misfit of log intensity.
_STIFFNESS = 6e3
# Each iteration's minimum of ``expected_brain``, and its factor on the stiffness. From the inside
# out, or the skull in a template that is too large would pass for shading; and from stiff to
# flexible, so that a lesion is an outlier before the field can follow it.
_SCHEDULE = (
    *((0.99, factor) for factor in (1000, 1000, 300, 100, 30, 10)),
    *((0.95, factor) for factor in (10, 3, 1, 1)),
    *((0.8, 1),) * 4,
)
_SOFTENING = 0.3
_OUTLIER_FWHM_MM = 12.0
_OUTLIER_RATIO = 0.72
_OUTLIER_MARGIN_MM = 6.0


def estimate_bias_gain(t1w: Image, from_mni: Floats) -> Floats:
    """Estimate the smooth gain that makes healthy grey and white matter most uniform.

    Parameters
    ----------
    t1w : Image of shape (x, y, z)
        Non-negative intensities.
    from_mni : ndarray of shape (4, 4)
        From MNI millimeters to the world coordinates of ``t1w``.

    Returns
    -------
    ndarray of shape (x, y, z)
        The factor on ``t1w.data``. Its geometric mean over the brain is 1.
    """
    sparse = thinned(t1w, _SPACING_MM)
    inside, priors = priors_in_brain(sparse, from_mni)
    logs = np.log(sparse.data.T[inside.T])
    full, penalty = _cosines(t1w)
    strides = np.round(sparse.voxel_mm / t1w.voxel_mm).astype(int)
    bases = [basis[::stride] for basis, stride in zip(full, strides, strict=True)]
    field, shares = np.zeros_like(logs), priors
    depth = expected_brain(sparse, from_mni).T[inside.T]
    for min_depth, stiffness_factor in _SCHEDULE:
        shares = shares * (depth > min_depth)
        means, variances = _moments(logs - field, shares)
        # Fluid is too dark, and too mixed with bone, to tell of the field.
        precisions = shares[1:] / variances[1:]
        weights = precisions.sum(axis=0)
        misfits = (precisions * (logs - means[1:])).sum(axis=0)
        volumes = (scatter(one / weights.mean(), inside) for one in (weights, misfits))
        amounts = _fit(bases, *volumes, penalty=penalty * len(logs) * stiffness_factor)
        field = SeparableFilter(bases)(amounts).T[inside.T]
        residuals = logs - field
        outliers = _find_outliers(residuals, priors, depth > 0.99, inside, sparse)
        # While the field is stiff, the residual bias would be taken for tissue contrast.
        if stiffness_factor < _SCHEDULE[0][1]:
            shares = _posteriors(residuals, priors, *_moments(residuals, shares))
        else:
            shares = priors
        shares = shares * ~outliers
    # Beyond the brain the field is a guess, which must not run away.
    whole = SeparableFilter(full)(amounts).clip(field.min() - 0.2, field.max() + 0.2)
    return np.exp(field.mean() - whole)


def _find_outliers(logs: Floats, priors: Floats, deep: Bools, inside: Bools, grid: Image) -> Bools:
    """Return which samples lie in or near a region much darker than the template predicts."""
    values, tissue = np.exp(logs), priors[1:].sum(axis=0)
    grey, white = (np.median(values[deep & (prior > 0.8)]) for prior in priors[1:])
    observed, predicted = (
        gaussian(Image(scatter(samples * deep, inside), grid.affine), fwhm=_OUTLIER_FWHM_MM).data
        for samples in (values * tissue, (grey * priors[1] + white * priors[2]) * tissue)
    )
    outliers = (observed < _OUTLIER_RATIO * predicted) & (predicted > 0.2 * grey)
    return dilate(outliers, _OUTLIER_MARGIN_MM, grid.voxel_mm).T[inside.T]


def _cosines(image: Image) -> tuple[list[Floats], Floats]:
    """Each axis's basis, (voxels, waves), and the penalty on each product of three waves."""
    bases, squares = [], []
    for size, voxel_mm in zip(image.data.shape, image.voxel_mm, strict=True):
        waves = np.arange(int(size * voxel_mm / _HALF_WAVE_MM) + 2)
        bases.append(np.cos(np.pi * np.outer(np.arange(size) + 0.5, waves) / size))
        squares.append((np.pi * waves / (size * voxel_mm)) ** 2)
    return bases, _STIFFNESS * reduce(np.add.outer, squares) ** 2 / 8 + 1e-9


def _fit(bases: list[Floats], weights: Floats, misfits: Floats, *, penalty: Floats) -> Floats:
    """Penalised least squares, whose normal equations separate by axis."""
    pairs = [basis[:, :, None] * basis[:, None, :] for basis in bases]
    gram = np.einsum("xyz,xad,ybe,zcf->abcdef", weights, *pairs, optimize=True)
    moments = np.einsum("xyz,xa,yb,zc->abc", misfits, *bases, optimize=True)
    matrix = gram.reshape(penalty.size, -1) + np.diag(penalty.ravel())
    return np.linalg.solve(matrix, moments.ravel()).reshape(penalty.shape).astype(np.float32)


def _moments(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    weights = shares / (shares.sum(axis=1, keepdims=True) + 1e-9)
    means = (weights @ values)[:, None]
    # The floor is for noiseless images, in which a class would shrink to one value.
    return means, (weights * (values - means) ** 2).sum(axis=1, keepdims=True) + 0.02**2


def _posteriors(values: Floats, priors: Floats, means: Floats, variances: Floats) -> Floats:
    """The priors are softened, as an affine fit misplaces folds; outliers belong to no class."""
    densities = np.exp(-0.5 * (values - means) ** 2 / variances) / np.sqrt(variances)
    joint = (priors + _SOFTENING) * densities
    return joint / (joint.sum(axis=0) + 0.01)

"""The general linear model of each voxel or region, which predicts by naive Bayes."""

import numpy as np

from prepsig.arrays import Floats
from prepsig.options import option
from prepsig.stats.protocol import Labellings, Prediction, Split


def _moments(split: Split) -> tuple[Floats, Floats]:
    """Each voxel's training mean and total sum of squares; infinite for a constant voxel."""
    mean = split.train.mean(axis=1, keepdims=True)
    centred = split.train - mean
    total = np.einsum("pnv,pnv->pv", centred, centred)[:, None]
    rounding = split.train.shape[1] * np.square(8 * np.finfo(mean.dtype).eps * mean)
    return mean, np.where(total > rounding, total, np.inf)


@option(
    "model",
    methods="A general linear model was fitted to each voxel or other feature; its map was the t "
    "statistic, and it predicted by treating the features as independent.",
    citation="Kjems et al. (2002), NeuroImage 15:772.",
)
def glm(split: Split, labellings: Labellings, detail: bool) -> Prediction:
    """Log-odds = Σ d (x − c) / s²: class difference d, midpoint c and residual variance s²."""
    mean, total = split.once(_moments)
    dtype, freedom = split.train.dtype, max(split.train.shape[1] - 2, 0)
    kappa = labellings.kappa.astype(dtype)[:, None]
    difference = labellings.contrast.T.astype(dtype) @ split.train
    # The arrays are labellings × voxels, so each is reused in place.
    residual = np.square(difference)
    residual *= -kappa
    residual += total
    np.maximum(residual, total * 1e-6, out=residual)
    weights = difference / residual
    midpoint = mean @ weights.mT + labellings.skew * np.vecdot(weights, difference)[:, None]
    log_odds = (split.test @ weights.mT - midpoint) * freedom
    difference /= np.sqrt(residual, out=residual)
    difference *= np.sqrt(kappa * freedom)
    return Prediction(log_odds, difference)

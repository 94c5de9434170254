"""A general linear model in the manner of FSL's FEAT: convolved regressors, and prewhitening.

Whitening is generalised least squares with each voxel's inverse spectrum as the weight Q. Only the
contrast's regressor u depends on the labels, so all else is done once for a segment.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import orth

from prepsig.arrays import Floats
from prepsig.options import option
from prepsig.stats.protocol import Course, Labellings, Prediction, Split

# A tapered estimate of a spectrum can dip below zero.
_LEAST_POWER = 0.05


@dataclass(frozen=True)
class _Whitened:
    """For data y and an orthonormal nuisance N, where L Lᵀ = NᵀQN at each voxel."""

    length: int
    weights: Floats  # frequencies × voxels, so that aᵀQb = Re(A B̄) · weights
    nuisance: Floats  # N
    q_y: Floats  # volumes × voxels
    root: Floats  # L⁻¹: nuisance × nuisance × voxels
    explained: Floats  # L⁻¹ NᵀQy: nuisance × voxels
    residual: Floats  # the weighted sum of squares that the nuisance leaves
    freedom: float


def _inverse_spectrum(residuals: Floats, length: int) -> Floats:
    """From autocorrelations under a Tukey taper of ⌊√N⌋ lags (Woolrich et al. 2001).

    FEAT steadies them by smoothing in space. Here they shrink towards their mean over voxels, by
    the share of their variance that sampling explains.
    """
    volumes, width = len(residuals), int(np.sqrt(len(residuals)))
    products = np.array(
        [np.einsum("tv,tv->v", residuals[n:], residuals[: volumes - n]) for n in range(width)]
    )
    memory = products[1:] / np.maximum(products[0], np.finfo(residuals.dtype).tiny)
    typical, spread = memory.mean(axis=1, keepdims=True), memory.var(axis=1, keepdims=True)
    memory -= (memory - typical) / np.maximum(volumes * spread, 1)
    lags = np.arange(1, width)
    waves = np.cos(2 * np.pi * np.outer(np.arange(length // 2 + 1), lags) / length)
    tapered = (waves * (1 + np.cos(np.pi * lags / width))).astype(residuals.dtype)
    return 1 / np.maximum(1 + tapered @ memory, _LEAST_POWER)


def _products(a: Floats, b: Floats, length: int, weights: Floats) -> Floats:
    """aᵀQb at each voxel, for columns that broadcast against each other."""
    spectra = (rfft(a, length, axis=0) * rfft(b, length, axis=0).conj()).real
    flat = spectra.reshape(len(spectra), -1).T.astype(weights.dtype) @ weights
    return flat.reshape(*spectra.shape[1:], -1)


def _whiten(course: Course) -> _Whitened:
    dtype, passed = course.values.dtype, course.filter * course.kept[:, None]
    y, volumes = passed.astype(dtype) @ course.values, len(passed)
    nuisance = orth(np.column_stack([passed @ course.nuisance, course.kept]), rcond=1e-8)
    length = 2 * next_fast_len(int(volumes + 2 * np.sqrt(volumes)) // 2 + 1, real=True)
    blind = nuisance.astype(dtype)
    inverse = _inverse_spectrum(y - blind @ (blind.T @ y), length)
    q_y = irfft(rfft(y, length, axis=0) * inverse, length, axis=0)[:volumes]
    weights = inverse * dtype.type(2 / length)
    weights[[0, -1]] /= 2
    gram = _products(nuisance[:, :, None], nuisance[:, None], length, weights)
    root = np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(gram.T)).transpose(1, 2, 0))
    explained = np.einsum("abv,bv->av", root, blind.T @ q_y)
    residual = np.einsum("tv,tv->v", y, q_y) - np.einsum("av,av->v", explained, explained)
    freedom = np.square(passed).sum() - nuisance.shape[1] + 1
    return _Whitened(length, weights, nuisance, q_y, root, explained, residual, freedom)


def _regress(course: Course, u: Floats) -> tuple[Floats, Floats]:
    """uᵀQy and uᵀQu (labellings × voxels), with the nuisance projected out."""
    own = course.once(_whiten)
    u = (course.filter @ u) * course.kept[:, None]
    shared = _products(own.nuisance[:, :, None], u[:, None], own.length, own.weights)
    moment, size = u.T.astype(own.q_y.dtype) @ own.q_y, _products(u, u, own.length, own.weights)
    for root, explained in zip(own.root, own.explained, strict=True):
        part = np.einsum("bv,bkv->kv", root, shared)
        moment -= part * explained
        size -= np.square(part, out=part)
    return moment, size


@option(
    "model",
    methods="A general linear model was fitted at each voxel as in FEAT, with a gamma response "
    "(mean 6 s, SD 3 s) and prewhitening under a Tukey taper; its map was the t statistic, and it "
    "predicted by treating voxels as independent.",
    citation="Woolrich et al. (2001), NeuroImage 14:1370.",
)
def feat(split: Split, labellings: Labellings, detail: bool) -> Prediction:
    """Log-odds as in ``glm``, with the class difference d that the fitted response implies."""
    contrasts = [c.blocks @ (c.labels[labellings.numbers].T - 0.5) for c in split.courses]
    fits = list(map(_regress, split.courses, contrasts))
    moment, size = (sum(own[1:], own[0]) for own in zip(*fits, strict=True))
    whitened = [course.once(_whiten) for course in split.courses]
    total, dtype = np.sum([own.residual for own in whitened], axis=0), moment.dtype
    freedom = max(sum(own.freedom for own in whitened) - 1, 1)
    size = np.maximum(size, 1e-9)
    beta = moment / size
    floor = np.where(total > 0, total * 1e-6, np.inf)
    variance = np.maximum(total - beta * moment, floor) / dtype.type(freedom)

    rows = [course.rows for course in split.courses]
    sampled = np.vstack([own @ u for own, u in zip(rows, contrasts, strict=True)])
    difference = beta * np.vecdot(labellings.contrast.T, sampled.T).astype(dtype)[:, None]
    # A trial's estimate is noisier or quieter than a volume, by the length of its row.
    noise = np.concatenate([np.square(own).sum(axis=1) for own in rows]).mean()
    weights = difference / (variance * dtype.type(noise))
    midpoint = weights @ split.train[0].mean(axis=0) + labellings.skew * np.vecdot(
        weights, difference
    )
    return Prediction(split.test @ weights.T - midpoint, (beta * np.sqrt(size / variance))[None])

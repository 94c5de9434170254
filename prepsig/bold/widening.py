"""Widening the null of a time series, where relabellings see less noise than the truth does.

Orders of blocks are not equally noisy. A temporal filter removes more of a slow relabelling than
of an alternating design, so the relabelling's scores stay nearer chance, and a null made of such
scores is too narrow. Each relabelling's scores are therefore scaled up to the truth's noise, and
never down. The true labels' own scores are not changed.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import toeplitz

from prepsig.arrays import Floats, Labels
from prepsig.stats.protocol import labellings_of

NOISE_MEMORY_S = (0.0, 8.0)
"""Time constants of the AR(1) noises that the gain covers, and so any mixture of them."""
_PASSBAND_HZ = (0.02, 0.06)
"""Frequencies that the usual high-pass and band-pass filters retain."""
_MIN_POWER_RATIO = 0.5
"""Of the passband's median power. A slower cosine with less power than that was filtered."""


def apply_input_filter(operator: Floats, values: Floats, tr: float) -> Floats:
    """Include in ``operator`` any high-pass filter that ``values`` passed before they were read.

    Unfiltered noise has no less power at its lowest frequencies than in the passband. So the
    slowest cosines, up to the first that has such power, are attenuated as they are in ``values``.

    Parameters
    ----------
    operator : ndarray of shape (n_samples, n_volumes)
    values : ndarray of shape (n_volumes, n_features)
    tr : float
        Repetition time in seconds.
    """
    volume_count = len(values)
    frequencies = np.arange(1, volume_count) / (2 * volume_count * tr)
    frequencies = frequencies[frequencies <= _PASSBAND_HZ[1]]
    if not (in_passband := frequencies >= _PASSBAND_HZ[0]).any():
        return operator
    times = (np.arange(volume_count) + 0.5) * tr
    cosines = np.sqrt(2 / volume_count) * np.cos(2 * np.pi * np.outer(frequencies, times))
    coefficients = cosines.astype(values.dtype) @ values
    power = np.vecdot(coefficients, coefficients).astype(float)
    min_power = _MIN_POWER_RATIO * np.median(power[in_passband])
    stopband = slice(np.argmax(power >= min_power))
    attenuation = 1 - np.sqrt(power[stopband] / min_power)
    return np.asarray(operator - operator @ cosines[stopband].T * attenuation @ cosines[stopband])


def noise_gain(
    labels: Sequence[Labels], operators: Sequence[Floats], trs: Sequence[float]
) -> Floats:
    """For each labelling c, the largest ‖Fᵀc₀‖ / ‖Fᵀc‖ over the noises, and at least 1.

    Per segment, ``labels`` is labellings × samples with the truth c₀ first, and ``operators``
    holds the rows F that give those samples. Many classes' contrasts add their squares.
    """
    contrasts = labellings_of(np.hstack(labels)).contrasts
    parts = np.split(contrasts, np.cumsum([len(operator) for operator in operators])[:-1])
    variance = np.zeros((len(NOISE_MEMORY_S), contrasts.shape[1]))
    for operator, part, tr in zip(operators, parts, trs, strict=True):
        passed = np.tensordot(operator, part, (0, 0))
        for total, memory in zip(variance, NOISE_MEMORY_S, strict=True):
            rho = np.exp(-tr / memory) if memory else 0.0
            coloured = np.tensordot(toeplitz(rho ** np.arange(len(passed))), passed, 1)
            total += (passed * coloured).sum(axis=(0, 2))
    ratio = np.divide(variance[:, :1], variance, out=np.ones_like(variance), where=variance > 0)
    return np.sqrt(np.maximum(ratio.max(axis=0), 1))


def dilution(halves: tuple[Floats, Floats], labellings: Sequence[Labels]) -> Floats:
    """The norm of the halves' disagreement in class differences, by labelling, over the truth's.

    A drift of each run's own fills a slow relabelling's maps with what cannot reproduce, which
    holds their correlation near 0. The true classes' means are subtracted first, since a response
    would count as disagreement under a relabelling that differs between the halves.
    """
    dtype = halves[0].dtype
    contrasts = [labellings_of(labels).contrasts.astype(dtype) for labels in labellings]
    a, b = (contrast.reshape(len(contrast), -1).T for contrast in contrasts)
    classes = np.arange(max(int(labels[0].max()) for labels in labellings) + 1)
    members = [np.equal.outer(classes, labels[0]).astype(dtype) for labels in labellings]
    averages = [mask / np.maximum(mask.sum(axis=1, keepdims=True), 1) for mask in members]
    leakage = a @ members[0].T - b @ members[1].T
    energy = np.zeros(len(labellings[0]))
    for start in range(0, halves[0].shape[1], 4096):
        first, second = (half[:, start : start + 4096] for half in halves)
        class_means = (averages[0] @ first + averages[1] @ second) / 2
        difference = a @ first - b @ second - leakage @ class_means
        energy += np.vecdot(difference, difference).reshape(len(energy), -1).sum(axis=1)
    return np.sqrt(energy / energy[0]) if energy[0] > 0 else np.ones_like(energy)


def scale_deviations(scores: Floats, gain: Floats, chance: float) -> Floats:
    """Scale accuracies or predictions, with the labellings last, about their mean or ``chance``.

    A mean above chance comes from a response or a recurring drift. It is not noise, so scaling it
    would only raise the null.
    """
    center = np.maximum(scores.mean(axis=-1, keepdims=True), chance)
    return np.clip(scores + (scores - center) * (gain - 1), 0, 1)


def widen(metrics: Floats, gain: Floats, diluted: Floats, chance: float) -> Floats:
    """Scale (..., 3, labellings) of accuracy, prediction and reproducibility by their gains."""
    widened = np.empty_like(metrics)
    widened[..., :2, :] = scale_deviations(metrics[..., :2, :], gain, chance)
    # R / (1 − |R|) is the maps' signal over their noise, so that is what scales.
    r, factor = metrics[..., 2, :], np.maximum(gain, diluted)
    widened[..., 2, :] = factor * r / (1 + (factor - 1) * np.abs(r))
    return widened

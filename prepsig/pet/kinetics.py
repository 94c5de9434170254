"""Reference-tissue models: from regional TACs to a ``FitResult``.

C is a target TAC and R the reference. Rates are per minute, and the times that a user gives are in
seconds. A model fits all frames that it is given: the caller crops them to the time window.
"""

from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field, PositiveFloat

from prepsig.arrays import Bools, Floats
from prepsig.errors import InputError
from prepsig.options import option
from prepsig.pet.curves import Curves
from prepsig.pet.fit_result import BOUND_TOLERANCE, FitResult, FitStatus
from prepsig.pet.frames import Frames
from prepsig.pet.regression import Regression, TacNoise, find_usable_tacs, regress
from prepsig.pet.srtm import Bounds, SrtmSolution, fit_srtm
from prepsig.pet.time_window import (
    LATEST_START_S,
    EndSeconds,
    LateSeconds,
    Seconds,
    compute_window_overlap,
)

ICHISE_2003 = (
    "Ichise M, Liow JS, Lu JQ, et al. (2003). Linearized reference tissue parametric imaging "
    "methods: application to [11C]DASB positron emission tomography studies of the serotonin "
    "transporter in human brain. J Cereb Blood Flow Metab 23:1096–1112."
)
LAMMERTSMA_1996 = (
    "Lammertsma AA, Hume SP (1996). Simplified reference tissue model for PET receptor studies. "
    "NeuroImage 4:153–158."
)
LOGAN_1996 = (
    "Logan J, Fowler JS, Volkow ND, et al. (1996). Distribution volume ratios without blood "
    "sampling from graphical analysis of PET data. J Cereb Blood Flow Metab 16:834–840."
)
WU_2002 = (
    "Wu Y, Carson RE (2002). Noise reduction in the simplified reference tissue model for "
    "neuroreceptor functional imaging. J Cereb Blood Flow Metab 22:1440–1452."
)

# Noise does not vanish with the activity, so no frame counts as below this share of the peak.
LEAST_ACTIVITY = 0.1
MAX_K2_PRIME_ERROR = 0.5
"""The largest relative standard error of a k2′ that is estimated for a whole scan."""
MIN_BP, MAX_BP, MAX_R1, MAX_K2 = -0.9, 15.0, 10.0, 1.0

Weights: TypeAlias = Literal["uniform", "duration", "counts"]
MinBp: TypeAlias = Annotated[float, Field(gt=-1)]

# For each column of a model, its factors of C and ∫C. Logan's columns are also divided by C.
_MRTM_NOISE = np.array([[0, 0], [0, 0], [0, 1], [1, 0]], float)
_MRTM2_NOISE = _MRTM_NOISE[1:]
_LOGAN_NOISE = np.array([[1, 0], [0, 0], [0, 1]], float)

_BP_BOUNDS = "A fit failed unless {min_bp} < BP_ND < {max_bp}."
_SRTM_BOUNDS = "bounded to {min_bp} ≤ BP_ND ≤ {max_bp}, R1 ≤ {max_r1} and k2 ≤ {max_k2} per minute"
_T_STAR = "{t_star: from t* = % s|}"


@option(
    "kinetic",
    methods=f"BP_ND was estimated with the multilinear reference tissue model (MRTM){_T_STAR}, "
    f"with {{weights}} weights. {_BP_BOUNDS}",
    citation=ICHISE_2003,
)
@np.errstate(all="ignore")
def mrtm(
    curves: Curves,
    *,
    t_star: LateSeconds | None = None,
    weights: Weights = "uniform",
    min_bp: MinBp = MIN_BP,
    max_bp: PositiveFloat = MAX_BP,
) -> FitResult:
    """C = γ1 ∫R + γ2 ∫C + γ3 R, over the frames whose mid-time is t* or later."""
    fit = _regress_mrtm(curves, t_star, weights)
    (g1, g3, _), (ratio, error) = fit.coefficients, fit.compute_ratio(0, 2)
    estimates = {"bp_nd": -1 - ratio, "r1": g3, "k2": g1, "k2_prime": g1 / g3}
    flags = {"k2_negative": g1 < 0}
    return _make_result(curves, estimates, error, fit.residual, (min_bp, max_bp), flags=flags)


@option(
    "kinetic",
    methods=f"BP_ND was estimated with MRTM2{_T_STAR}, with {{weights}} weights and one k2′ for "
    "all regions, {k2_prime:fixed at % per minute|from MRTM on the scan's high-binding curve}. "
    + _BP_BOUNDS,
    citation=ICHISE_2003,
)
@np.errstate(all="ignore")
def mrtm2(
    curves: Curves,
    *,
    t_star: LateSeconds | None = None,
    k2_prime: PositiveFloat | None = None,
    weights: Weights = "uniform",
    min_bp: MinBp = MIN_BP,
    max_bp: PositiveFloat = MAX_BP,
) -> FitResult:
    """C = γ1 (∫R + R / k2′) + γ2 ∫C, over the frames whose mid-time is t* or later."""
    used = _select_frames(curves.frames, "MRTM2", parameter_count=2, t_star=t_star)
    c, int_c = _select_with_integral(curves.frames, curves.values, used)
    r, int_r = _select_with_integral(curves.frames, curves.reference, used)
    rate = k2_prime or _estimate_k2_prime(curves, weights)
    fit = _regress_tacs(curves, weights, (int_r + r / rate, int_c, c), _MRTM2_NOISE)
    g1, (ratio, error) = fit.coefficients[0], fit.compute_ratio(0, 1)
    estimates = {"bp_nd": -1 - ratio, "r1": g1 / rate, "k2": g1, "k2_prime": np.full(len(c), rate)}
    flags = {"k2_negative": g1 < 0}
    return _make_result(curves, estimates, error, fit.residual, (min_bp, max_bp), rate, flags)


@option(
    "kinetic",
    methods="BP_ND was estimated with the simplified reference tissue model (SRTM), with "
    f"{{weights}} weights, {_SRTM_BOUNDS}.",
    citation=LAMMERTSMA_1996,
)
@np.errstate(all="ignore")
def srtm(
    curves: Curves,
    *,
    weights: Weights = "uniform",
    min_bp: MinBp = MIN_BP,
    max_bp: PositiveFloat = MAX_BP,
    max_r1: PositiveFloat = MAX_R1,
    max_k2: PositiveFloat = MAX_K2,
) -> FitResult:
    """C = R1 R + (k2 − R1 k2a) R ⊗ exp(−k2a t), where k2a = k2 / (1 + BP)."""
    bounds = Bounds(1 + min_bp, 1 + max_bp, max_r1, max_k2)
    return _make_srtm_result(curves, _solve_srtm(curves, weights, bounds, None), bounds, None)


@option(
    "kinetic",
    methods="BP_ND was estimated with SRTM2, with {weights} weights and one k2′ for all regions, "
    "{k2_prime:fixed at % per minute|from SRTM on the scan's high-binding curve}, "
    f"{_SRTM_BOUNDS}.",
    citation=WU_2002,
)
@np.errstate(all="ignore")
def srtm2(
    curves: Curves,
    *,
    k2_prime: PositiveFloat | None = None,
    weights: Weights = "uniform",
    min_bp: MinBp = MIN_BP,
    max_bp: PositiveFloat = MAX_BP,
    max_r1: PositiveFloat = MAX_R1,
    max_k2: PositiveFloat = MAX_K2,
) -> FitResult:
    """SRTM with k2 = R1 k2′, for one k2′ in all regions."""
    bounds = Bounds(1 + min_bp, 1 + max_bp, max_r1, max_k2)
    if k2_prime is None:
        k2_prime = _estimate_srtm_k2_prime(curves, weights, bounds)
    fit = _solve_srtm(curves, weights, bounds, k2_prime)
    return _make_srtm_result(curves, fit, bounds, k2_prime)


@option(
    "kinetic",
    methods="BP_ND was estimated from the slope of the reference Logan plot from t* = {t_star} s, "
    "with {weights} weights, {k2_prime:with k2′ (per minute) = %|without the k2′ term}. "
    + _BP_BOUNDS,
    citation=LOGAN_1996,
)
@np.errstate(all="ignore")
def logan(
    curves: Curves,
    *,
    t_star: LateSeconds = 1800,
    k2_prime: PositiveFloat | Literal["high_binding"] | None = None,
    weights: Weights = "uniform",
    min_bp: MinBp = MIN_BP,
    max_bp: PositiveFloat = MAX_BP,
) -> FitResult:
    """∫C / C = DVR (∫R + R / k2′) / C + intercept, over frames whose mid-time is t* or later."""
    used = _select_frames(curves.frames, "The Logan plot", parameter_count=2, t_star=t_star)
    rate = resolve_logan_k2_prime(curves, k2_prime, weights)
    x, y = compute_logan_plot(curves, used, rate)
    columns, scale = (np.ones(x.shape[1]), x, y), 1 / curves.values[:, used]
    fit = _regress_tacs(curves, weights, columns, _LOGAN_NOISE, scale)
    estimates = {"bp_nd": fit.coefficients[1] - 1, "intercept": fit.coefficients[0]}
    error = fit.compute_standard_error(1)
    return _make_result(curves, estimates, error, fit.residual, (min_bp, max_bp), rate)


@option(
    "kinetic",
    methods="SUVR was the ratio of a region's mean activity to the reference region's "
    "{start:from % s|in the 30 minutes} up to {end:% s|the end of the time window}.",
)
@np.errstate(all="ignore")
def suvr(
    curves: Curves, *, start: Seconds | None = None, end: EndSeconds | None = None
) -> FitResult:
    """Σ w C / Σ w R, where w is the time that a frame spends inside the window."""
    overlap = compute_window_overlap(curves.frames, start, end)
    used = overlap > 0
    c, r, w = curves.values[:, used], curves.reference[used], overlap[used]
    ratio = (c @ w) / (r @ w)
    # A frame's variance is taken to be inversely proportional to its time in the window.
    squared_error = np.square(c - ratio[:, None] * r) @ w
    variance = squared_error / (len(w) - 1) if len(w) > 1 else np.full(len(c), np.nan)
    return FitResult(
        {"suvr": ratio},
        np.sqrt(variance * w.sum()) / abs(r @ w),
        100 * np.sqrt(squared_error / (np.square(c) @ w)),
        np.asarray(np.isfinite(c).all(axis=1) & c.any(axis=1)),
        (0.0, np.inf),
    )


def resolve_logan_k2_prime(
    curves: Curves, k2_prime: float | Literal["high_binding"] | None, weights: Weights
) -> float:
    """Return the rate that ``logan``'s parameter stands for. An infinite one drops the term."""
    return _estimate_k2_prime(curves, weights) if k2_prime == "high_binding" else k2_prime or np.inf


def compute_logan_plot(curves: Curves, used: slice, k2_prime: float) -> tuple[Floats, Floats]:
    """Return the points' x and y in minutes, each of shape (n_regions, n_used_frames)."""
    c, int_c = _select_with_integral(curves.frames, curves.values, used)
    r, int_r = _select_with_integral(curves.frames, curves.reference, used)
    return (int_r + r / k2_prime) / c, int_c / c


def _regress_mrtm(curves: Curves, t_star: float | None, weights: Weights) -> Regression:
    """The coefficients are γ1, γ3 and γ2."""
    used = _select_frames(curves.frames, "MRTM", parameter_count=3, t_star=t_star)
    c, int_c = _select_with_integral(curves.frames, curves.values, used)
    r, int_r = _select_with_integral(curves.frames, curves.reference, used)
    return _regress_tacs(curves, weights, (int_r, r, int_c, c), _MRTM_NOISE)


def _regress_tacs(
    curves: Curves,
    weights: Weights,
    columns: tuple[Floats, ...],
    sensitivity: Floats,
    scale: Floats | None = None,
) -> Regression:
    """The last of ``columns`` is the response. See ``TacNoise`` for the other arguments."""
    *regressors, y = columns
    frames = curves.frames
    scale = np.ones((1, y.shape[1])) if scale is None else np.ascontiguousarray(scale)
    noise = TacNoise(sensitivity, frames.half_steps[frames.first :] / 60, scale)
    w = _compute_weights(curves, weights)[frames.first :]
    return regress(y, *regressors, weights=w, noise=noise)


def _solve_srtm(
    curves: Curves, weights: Weights, bounds: Bounds, k2_prime: float | None
) -> SrtmSolution:
    used = _select_frames(curves.frames, "SRTM", parameter_count=3)
    minutes, w = curves.frames.mid[used] / 60, _compute_weights(curves, weights)[used]
    return fit_srtm(minutes, curves.reference[used], curves.values[:, used], w, bounds, k2_prime)


def _make_srtm_result(
    curves: Curves, fit: SrtmSolution, bounds: Bounds, k2_prime: float | None
) -> FitResult:
    limit = 1 - BOUND_TOLERANCE
    return _make_result(
        curves,
        {"bp_nd": fit.dvr - 1, "r1": fit.r1, "k2": fit.k2, "k2_prime": fit.k2 / fit.r1},
        fit.dvr_error,
        fit.residual,
        (bounds.min_dvr - 1, bounds.max_dvr - 1),
        k2_prime or 0,
        {
            "r1_on_bound": (fit.r1 <= 0) | (fit.r1 >= limit * bounds.max_r1),
            "k2_on_bound": fit.k2 >= limit * bounds.max_k2,
        },
    )


def _estimate_srtm_k2_prime(curves: Curves, weights: Weights, bounds: Bounds) -> float:
    """By SRTM on the high-binding TAC. Any active bound would bias it, and makes it NaN."""
    pooled = _select_high_binding(curves)
    fit = _solve_srtm(pooled, weights, bounds, None)
    result = _make_srtm_result(pooled, fit, bounds, None)
    if result.status[0] == FitStatus.ON_BOUND or np.any(list(result.flags.values())):
        return np.nan
    return _check_k2_prime(result.estimates["k2_prime"][0], fit.k2_prime_error[0])


def _make_result(
    curves: Curves,
    estimates: dict[str, Floats],
    error: Floats,
    residual: Floats,
    bounds: tuple[float, float],
    k2_prime: float = 0,
    flags: dict[str, Bools] | None = None,
) -> FitResult:
    """For a model whose outcome is BP. ``k2_prime`` is NaN if its estimation failed."""
    lower, upper = map(float, bounds)
    if lower >= upper:
        raise InputError(f"min_bp = {lower:g} must be less than max_bp = {upper:g}.")
    # A TAC may be constant after t*. Only one that is constant throughout is missing.
    has_tac = find_usable_tacs(curves.values, curves.frames.first)
    failed = bool(np.isnan(k2_prime))
    return FitResult(estimates, error, residual, has_tac, (lower, upper), 1.0, failed, flags or {})


def _select_frames(
    frames: Frames, model: str, *, parameter_count: int, t_star: float | None = None
) -> slice:
    """Return the frames from ``t_star`` on, after checking that they can support the model."""
    if (dynamic := len(frames) - frames.first) <= parameter_count:
        raise InputError(
            f"{model} needs a dynamic scan of at least {parameter_count + 1} frames after the "
            f"injection, but this one has {dynamic}. For a static scan, use suvr."
        )
    if frames.start[0] > LATEST_START_S:
        raise InputError(
            f"{model} needs a dynamic scan from the injection on, but this one starts "
            f"{frames.start[0]:g} s after it. For a static scan, use suvr."
        )
    first = max(frames.first, int(frames.mid.searchsorted(t_star or 0)))
    if (remaining := len(frames) - first) <= parameter_count:
        raise InputError(
            f"t_star = {t_star:g} s leaves too few frames: {remaining}, where "
            f"{parameter_count + 1} are needed. For this scan it can be "
            f"{frames.mid[-parameter_count - 1]:g} s at most."
        )
    return slice(first, None)


def _compute_weights(curves: Curves, kind: Weights) -> Floats:
    """By ``counts``, a frame weighs the inverse of the variance that the reference's counts give.

    That variance is activity / (duration × the share not decayed), as the curves are corrected
    for decay.
    """
    frames = curves.frames
    if kind == "counts":
        peak = np.abs(curves.reference[frames.first :]).max()
        activity = np.maximum(curves.reference / peak, LEAST_ACTIVITY)
        return frames.duration * frames.undecayed() / activity
    return frames.duration.copy() if kind == "duration" else np.ones(len(frames))


def _select_with_integral(frames: Frames, tacs: Floats, used: slice) -> tuple[Floats, Floats]:
    """The curves and their integrals over minutes, at the frames used."""
    return tacs[..., used], frames.integral(tacs)[..., used] * (1 / 60)


def _select_high_binding(curves: Curves) -> Curves:
    return replace(curves, regions=("high_binding",), values=curves.require_high_binding()[None])


def _estimate_k2_prime(curves: Curves, weights: Weights) -> float:
    """By MRTM on all frames of the high-binding TAC, as late frames alone barely determine it."""
    fit = _regress_mrtm(_select_high_binding(curves), None, weights)
    return _check_k2_prime(*fit.compute_ratio(0, 1)[:, 0])


def _check_k2_prime(rate: float, standard_error: float) -> float:
    """Return ``rate`` if it is positive and identifiable, and otherwise NaN."""
    is_valid = 0 < rate < np.inf and standard_error <= MAX_K2_PRIME_ERROR * rate
    return float(rate) if is_valid else np.nan

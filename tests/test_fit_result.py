"""Standard errors, and the rule for failed kinetic fits."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from test_kinetics import DASB, K2_PRIME, one_tissue_curves, srtm_curve, with_values

from prepsig.errors import InputError
from prepsig.pet.fit_result import FitStatus
from prepsig.pet.kinetics import logan, mrtm, mrtm2, srtm, srtm2, suvr

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = one_tissue_curves(DASB)
MINUTES = CLEAN.frames.mid / 60
BP_MODELS = {
    "mrtm": mrtm,
    "mrtm2": partial(mrtm2, k2_prime=K2_PRIME),
    "srtm": srtm,
    "srtm2": partial(srtm2, k2_prime=K2_PRIME),
    "logan": partial(logan, k2_prime=K2_PRIME),
}


def simulate_curves(r1, k2, bp, noise=0.01, count=1):
    """``count`` TACs with additive noise, whose SD is ``noise`` times the reference's peak."""
    tac = srtm_curve(MINUTES, CLEAN.reference, r1, k2, bp)
    errors = np.random.default_rng(0).normal(0, noise * CLEAN.reference.max(), (count, len(tac)))
    return with_values(CLEAN, tac + errors)


def get_status_labels(result):
    return result.format_columns()["status"]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [*((name, {}) for name in BP_MODELS), ("mrtm", {"t_star": 600}), ("mrtm2", {"t_star": 1800})],
)
@pytest.mark.parametrize("weights", ["uniform", "duration"])
@pytest.mark.parametrize("bp", [0.4, 2.0])
def test_standard_error_matches_spread_of_repeated_fits(name, parameters, weights, bp):
    noise = 0.01 * (1 if weights == "uniform" else np.sqrt(120 / DASB))
    curves = simulate_curves(0.9, 0.9 * K2_PRIME, bp, noise, count=1000)
    result = BP_MODELS[name](curves, weights=weights, **parameters)
    rms_error = np.sqrt(np.mean(result.standard_error**2))
    assert rms_error == pytest.approx(result["bp_nd"].std(), rel=0.1)


def test_suvr_standard_error_matches_spread_at_equilibrium():
    duration, rng = CLEAN.frames.duration, np.random.default_rng(0)
    tacs = 2 * CLEAN.reference + rng.normal(0, 1 / np.sqrt(duration), (2000, len(duration)))
    result = suvr(with_values(CLEAN, tacs), start=2400)
    rms_error = np.sqrt(np.mean(result.standard_error**2))
    assert rms_error == pytest.approx(result["suvr"].std(), rel=0.05)


@pytest.mark.parametrize("name", ["srtm", "srtm2"])
def test_srtm_standard_error_and_residual_equal_curve_fit(name):
    curves = simulate_curves(1.1, 1.1 * K2_PRIME, 1.0)
    y, start = curves.values[0], [1, 1, K2_PRIME] if name == "srtm" else [1, 1]

    def predict(bp, r1, k2_prime=K2_PRIME):
        return srtm_curve(MINUTES, curves.reference, r1, r1 * k2_prime, bp)

    solution, covariance = curve_fit(lambda _, *p: predict(*p), y, y, start, method="trf")
    result = BP_MODELS[name](curves)
    assert_allclose(result.standard_error, np.sqrt(covariance[0, 0]), rtol=1e-3)
    residual = 100 * np.linalg.norm(y - predict(*solution)) / np.linalg.norm(y)
    assert_allclose(result.residual, residual, rtol=1e-5)


@pytest.mark.parametrize("model", BP_MODELS.values(), ids=BP_MODELS)
@pytest.mark.parametrize("bp", [0, 0.01, -0.02])
def test_status_is_ok_for_bp_near_zero(model, bp):
    result = model(simulate_curves(0.8, 0.8 * K2_PRIME, bp, count=50))
    assert (result.status == FitStatus.OK).all()
    assert np.median(result.standard_error) > 0.002
    assert np.median(result["bp_nd"]) == pytest.approx(bp, abs=0.02)


@pytest.mark.parametrize("name", BP_MODELS)
def test_bp_above_max_bp_fails_until_bound_is_raised(name):
    curves = simulate_curves(1.2, 1.2 * K2_PRIME, 20, noise=1e-4)
    result = BP_MODELS[name](curves)
    expected = FitStatus.ON_BOUND if name.startswith("srtm") else FitStatus.BEYOND_BOUND
    assert result.status.tolist() == [expected]
    assert np.isnan(list(result.values())).all()
    assert result.format_columns()["raw_estimate"] >= 15 - 1e-9
    assert BP_MODELS[name](curves, max_bp=40)["bp_nd"] == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("model", BP_MODELS.values(), ids=BP_MODELS)
def test_bp_below_min_bp_fails(model):
    curves = simulate_curves(0.8, 0.8 * K2_PRIME, -0.3, noise=1e-3)
    assert np.isnan(model(curves, min_bp=-0.2)["bp_nd"]).all()
    assert model(curves)["bp_nd"] == pytest.approx(-0.3, abs=0.01)
    with pytest.raises(InputError, match="min_bp = 3 must be less than max_bp = 2"):
        model(curves, min_bp=3, max_bp=2)


@pytest.mark.parametrize("model", [mrtm, srtm])
def test_tac_with_slow_washout_is_not_identifiable(model):
    result = model(simulate_curves(1, 0.004, 1.5, noise=0.03, count=200))
    inside = (result.estimates["bp_nd"] > -0.8) & (result.estimates["bp_nd"] < 14)
    imprecise = result.standard_error > 0.2 * (1 + result.estimates["bp_nd"])
    assert (inside & imprecise).sum() > 50
    assert (result.status[inside & imprecise] == FitStatus.NOT_IDENTIFIABLE).all()
    assert (result.status[inside & ~imprecise] == FitStatus.OK).all()


def test_nuisance_parameter_on_bound_is_reported_without_failure():
    result = srtm(simulate_curves(1, 3, 4, noise=1e-3))
    assert get_status_labels(result) == ["ok+k2_on_bound"]
    assert np.isfinite(result["bp_nd"]).all()
    assert get_status_labels(srtm(simulate_curves(1, 3, 4, noise=1e-3), max_k2=5)) == ["ok"]
    assert get_status_labels(srtm(simulate_curves(1.2, 0.1, 1), max_r1=1.1)) == ["ok+r1_on_bound"]


@pytest.mark.parametrize("model", [mrtm2, srtm2, partial(logan, k2_prime="high_binding")])
def test_k2_prime_fails_when_high_binding_tac_has_no_binding(model):
    """As under full blockade, the TAC is the reference plus noise, which determines no k2′."""
    blocked = simulate_curves(1, K2_PRIME, 0, count=40).values
    status = [model(replace(CLEAN, high_binding=tac)).status for tac in blocked]
    assert np.mean([(s == FitStatus.K2_PRIME_FAILED).all() for s in status]) > 0.8
    assert not model(CLEAN).status.any()


@pytest.mark.parametrize("model", [*BP_MODELS.values(), suvr], ids=[*BP_MODELS, "suvr"])
def test_status_names_missing_tac(model):
    tacs = np.array([CLEAN.values[0], np.full(len(DASB), np.nan), np.zeros(len(DASB))])
    labels = get_status_labels(model(with_values(CLEAN, tacs)))
    assert labels == ["ok", "missing_tac", "missing_tac"]


def test_srtm2_k2_prime_fails_when_pooled_fit_is_on_bound():
    """The high-binding TAC has a BP of 2, so a lower ``max_bp`` would bias k2′."""
    assert (srtm2(CLEAN, max_bp=1.5).status == FitStatus.K2_PRIME_FAILED).all()


def test_mrtm_negative_k2_is_flagged():
    tac = srtm_curve(MINUTES, CLEAN.reference, 1, -0.01, 0.5)
    assert get_status_labels(mrtm(with_values(CLEAN, tac[None]))) == ["ok+k2_negative"]

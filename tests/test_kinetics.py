from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid, odeint
from scipy.optimize import curve_fit

from prepsig.errors import InputError
from prepsig.pet import kinetics
from prepsig.pet.curves import Curves
from prepsig.pet.frames import Frames
from prepsig.pet.kinetics import logan, mrtm, mrtm2, srtm, srtm2, suvr

pytestmark = pytest.mark.filterwarnings("error")

DASB = np.repeat([10, 20, 30, 60, 120, 300, 600], [6, 3, 6, 5, 5, 8, 3])
K2_PRIME = 0.08
R1 = np.array([1.2, 0.7, 1.0, 0.9])
BP = np.array([2.0, 0.3, 1.0, -0.2])
KINETIC = {
    "mrtm": mrtm,
    "mrtm2": mrtm2,
    "mrtm2 fixed": partial(mrtm2, k2_prime=0.1),
    "srtm": srtm,
    "srtm2": srtm2,
    "srtm2 fixed": partial(srtm2, k2_prime=0.1),
    "logan": logan,
    "logan high_binding": partial(logan, k2_prime="high_binding"),
}
each_kinetic_model = pytest.mark.parametrize("model", KINETIC.values(), ids=KINETIC)
each_model = pytest.mark.parametrize("model", [*KINETIC.values(), suvr], ids=[*KINETIC, "suvr"])


def contiguous(durations, first=0):
    return Frames(first + np.cumsum(durations) - durations, durations)


def with_values(curves, values):
    return replace(curves, regions=tuple(map(str, range(len(values)))), values=values)


def one_tissue_curves(durations):
    """Tissues that each exchange with plasma, by an ODE solver that knows nothing of the models."""
    frames = contiguous(durations)
    k1 = 0.3 * np.r_[1, R1]
    k2a = K2_PRIME * np.r_[1, R1 / (1 + BP)]

    def slope(tissue, t):
        plasma = 100 * t * np.exp(-t) + 8 * (np.exp(-0.02 * t) - np.exp(-t))
        return k1 * plasma - k2a * tissue

    tacs = odeint(slope, np.zeros(5), np.r_[0, frames.mid / 60], rtol=1e-10, atol=1e-10)[1:].T
    return Curves(frames, tuple("abcd"), tacs[1:], tacs[0], tacs[1])


@pytest.fixture(scope="module")
def noisy():
    curves = one_tissue_curves(DASB)
    noise = np.random.default_rng(0).normal(1, 0.02, curves.values.shape)
    return replace(curves, values=curves.values * noise)


def srtm_curve(minutes, reference, r1, k2, bp):
    """The textbook equation, with each straight piece of the reference integrated by quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    knots, k2a = np.r_[0, minutes], k2 / (1 + bp)
    half = np.diff(knots)[:, None] / 2
    s = knots[:-1, None] + half * (1 + nodes)
    mass = (np.interp(s, knots, np.r_[0, reference]) * half * weights).ravel()
    lag = minutes[:, None] - s.ravel()
    return r1 * reference + (k2 - r1 * k2a) * (np.exp(-k2a * np.abs(lag)) * (lag > 0)) @ mass


@pytest.mark.parametrize(
    "model",
    [mrtm, mrtm2, partial(mrtm2, k2_prime=K2_PRIME), srtm, srtm2, partial(mrtm2, t_star=1200)],
)
def test_known_parameters_are_recovered(model):
    fit = model(one_tissue_curves(np.full(2700, 2)))
    assert list(fit) == ["bp_nd", "r1", "k2", "k2_prime"]
    assert_allclose(fit["bp_nd"], BP, rtol=1e-4)
    assert_allclose(fit["r1"], R1, rtol=1e-4)
    assert_allclose(fit["k2"], R1 * K2_PRIME, rtol=1e-4)
    assert_allclose(fit["k2_prime"], K2_PRIME, rtol=1e-4)


def test_logan_recovers_binding_and_falls_short_without_k2_prime():
    curves = one_tissue_curves(np.full(2700, 2))
    for k2_prime in K2_PRIME, "high_binding":
        fit = logan(curves, k2_prime=k2_prime)
        assert_allclose(fit["bp_nd"], BP, rtol=1e-4)
        assert_allclose(fit["intercept"], -(1 + BP) / (R1 * K2_PRIME), rtol=1e-4)
    assert 0.8 * BP[0] < logan(curves)["bp_nd"][0] < 0.99 * BP[0]


@pytest.mark.parametrize("model", [mrtm, mrtm2, srtm, srtm2, partial(logan, k2_prime=K2_PRIME)])
def test_real_framing_costs_less_than_one_percent(model):
    assert_allclose(1 + model(one_tissue_curves(DASB))["bp_nd"], 1 + BP, rtol=0.01)


def test_linear_models_equal_literal_least_squares(noisy):
    minutes, r = noisy.frames.mid / 60, noisy.reference
    int_r = cumulative_trapezoid(np.r_[0, r], np.r_[0, minutes])
    late = minutes >= 22.5
    for region, c in enumerate(noisy.values):
        int_c = cumulative_trapezoid(np.r_[0, c], np.r_[0, minutes])
        g = np.linalg.lstsq(np.c_[int_r, int_c, r], c)[0]
        assert_allclose(mrtm(noisy)["bp_nd"][region], -g[0] / g[1] - 1, rtol=1e-9)
        g = np.linalg.lstsq(np.c_[int_r + r / 0.1, int_c], c)[0]
        assert_allclose(mrtm2(noisy, k2_prime=0.1)["bp_nd"][region], -g[0] / g[1] - 1, rtol=1e-9)
        g = np.linalg.lstsq(np.c_[int_r, int_c, r][late], c[late])[0]
        actual = mrtm(noisy, t_star=1350).estimates["bp_nd"][region]
        assert_allclose(actual, -g[0] / g[1] - 1, rtol=1e-9)
        g = np.linalg.lstsq(np.c_[int_r + r / 0.1, int_c][late], c[late])[0]
        actual = mrtm2(noisy, t_star=1350, k2_prime=0.1)["bp_nd"][region]
        assert_allclose(actual, -g[0] / g[1] - 1, rtol=1e-9)
        slope = np.polyfit((int_r / c)[late], (int_c / c)[late], 1)[0]
        assert_allclose(logan(noisy, t_star=1350)["bp_nd"][region], slope - 1, rtol=1e-9)


@pytest.mark.parametrize(
    "truth",
    [
        (1.2, 0.1, 2),
        (0.7, 0.05, -0.3),
        (1, 0.05, 500),
        (-0.2, 0.1, 1),
        (1, 3, 4),
        (1, 0.005, -0.95),
    ],
    ids=["inside", "negative BP", "BP too high", "R1 too low", "k2 too high", "BP too low"],
)
def test_srtm_equals_bounded_curve_fit(noisy, truth):
    model = partial(srtm_curve, noisy.frames.mid / 60)
    tac = model(noisy.reference, *truth) * np.random.default_rng(1).normal(1, 0.005, len(DASB))
    bounds = [0, 0, -0.9], [10, 1, 15]
    start = np.clip(truth, *bounds)
    tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
    expected, _ = curve_fit(model, noisy.reference, tac, start, bounds=bounds, **tight)
    fit = srtm(with_values(noisy, tac[None])).estimates
    actual = np.r_[fit["r1"], fit["k2"], fit["bp_nd"]]
    assert_same_optimum(tac, partial(model, noisy.reference), actual, expected)


def assert_same_optimum(tac, predict, actual, expected):
    """Compare BP, the prediction and the residual: where R1 is near 1 + BP, k2 has no effect."""
    assert actual[-1] == pytest.approx(expected[-1], rel=1e-5)
    assert_allclose(predict(*actual), predict(*expected), rtol=1e-5)
    residuals = [np.linalg.norm(tac - predict(*parameters)) for parameters in (actual, expected)]
    assert residuals[0] <= residuals[1] * (1 + 1e-7)


@pytest.mark.parametrize(
    ("truth", "max_bp"), [((1.2, 2), 15), ((0.7, -0.2), 15), ((1, 500), 15), ((1.2, 2), 1.5)]
)
def test_srtm2_equals_bounded_curve_fit(noisy, truth, max_bp):
    def predict(r1, bp):
        return srtm_curve(noisy.frames.mid / 60, noisy.reference, r1, r1 * 0.07, bp)

    tac = predict(*truth) * np.random.default_rng(1).normal(1, 0.005, len(DASB))
    bounds = [0, -0.9], [10, max_bp]
    start, tight = np.clip(truth, *bounds), {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
    expected, _ = curve_fit(lambda _, *p: predict(*p), tac, tac, start, bounds=bounds, **tight)
    fit = srtm2(with_values(noisy, tac[None]), k2_prime=0.07, max_bp=max_bp).estimates
    assert_same_optimum(tac, predict, np.r_[fit["r1"], fit["bp_nd"]], expected)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({}, (600 * 4 + 1200 * 9) / (600 * 2 + 1200 * 3)),
        ({"start": 2400}, 3),
        ({"end": 1200}, 1),
        ({"start": 900, "end": 1800}, (300 * 1 + 600 * 4) / (300 * 1 + 600 * 2)),
    ],
)
def test_suvr_weighs_frames_by_their_time_in_the_window(window, expected):
    curves = Curves(contiguous([1200, 1200, 1200]), ("a",), [[1, 4, 9]], [1, 2, 3])
    assert suvr(curves, **window)["suvr"] == pytest.approx([expected])


def test_suvr_serves_a_short_static_scan():
    curves = Curves(Frames([3000], [1200]), tuple("abc"), [[3], [0], [np.nan]], [2])
    assert_allclose(suvr(curves)["suvr"], [1.5, np.nan, np.nan])


@pytest.mark.parametrize("window", [(0, 900), (900, 4000), (1500, 2000), (1000, 900), (3600, None)])
def test_suvr_refuses_a_window_that_the_scan_does_not_cover(window):
    curves = Curves(Frames([600, 2400], [600, 1200]), ("a",), [[1, 2]], [1, 1])
    with pytest.raises(InputError, match="does not cover"):
        suvr(curves, start=window[0], end=window[1])


@each_model
@pytest.mark.parametrize("unit", [1e-9, 37_000])
def test_activity_units_do_not_matter(noisy, model, unit):
    tacs = (unit * tac for tac in (noisy.values, noisy.reference, noisy.high_binding))
    scaled = model(Curves(noisy.frames, noisy.regions, *tacs))
    for name, value in model(noisy).items():
        assert_allclose(scaled[name], value, rtol=1e-6)


@each_model
def test_a_fit_does_not_depend_on_its_batch(noisy, model):
    rng = np.random.default_rng(2)
    values = np.repeat(noisy.values, 300, axis=0) * rng.normal(1, 0.02, (1200, len(DASB)))
    together = model(with_values(noisy, values))
    for row in 0, 511, 512, 1199:
        for name, value in model(with_values(noisy, values[[row]])).items():
            assert_allclose(together[name][row], value, rtol=1e-12)


@each_model
def test_frames_before_the_injection_carry_no_weight(noisy, model):
    def padded(tacs):
        return np.insert(tacs, [0, 0], [np.nan, 1e6], axis=-1)

    tacs = map(padded, (noisy.values, noisy.reference, noisy.high_binding))
    early = model(Curves(contiguous(np.r_[30, 30, DASB], first=-60), noisy.regions, *tacs))
    for name, value in model(noisy).items():
        assert_allclose(early[name], value, rtol=1e-6)


@each_kinetic_model
def test_a_failed_fit_is_missing_for_that_region_only(noisy, model):
    good = noisy.values[0]
    level = [np.full_like(good, value) for value in (np.nan, np.inf, 0, 5)]
    holed = [np.where(np.arange(len(good)) == 9, value, good) for value in (np.nan, np.inf)]
    fit = model(with_values(noisy, np.array([good, *level, *holed])))
    for name, value in model(noisy).items():
        assert_allclose(fit[name], [value[0], *[np.nan] * 6], rtol=1e-6)


def test_a_multiple_of_the_reference_is_singular_only_for_mrtm(noisy):
    curves = with_values(noisy, 1.5 * noisy.reference[None])
    assert np.isnan(mrtm(curves)["bp_nd"]).all()
    for model in mrtm2, srtm, srtm2, logan:
        assert_allclose(model(curves)["bp_nd"], 0.5, rtol=1e-6)


def test_a_k2_prime_that_is_not_positive_fails_the_fit(noisy):
    high_binding = noisy.reference - 0.002 * noisy.frames.integral(noisy.reference) / 60
    curves = replace(noisy, high_binding=high_binding)
    assert mrtm(with_values(noisy, high_binding[None])).estimates["k2_prime"] < 0
    assert np.isnan(mrtm2(curves)["bp_nd"]).all()
    assert np.isnan(logan(curves, k2_prime="high_binding")["bp_nd"]).all()


@pytest.mark.parametrize("name", KINETIC)
def test_only_some_models_need_the_high_binding_curve(noisy, name):
    model, curves = KINETIC[name], replace(noisy, high_binding=None)
    if name in ("mrtm2", "srtm2", "logan high_binding"):
        with pytest.raises(InputError, match="high-binding"):
            model(curves)
    else:
        assert_allclose(model(curves)["bp_nd"], model(noisy)["bp_nd"])


@each_kinetic_model
@pytest.mark.parametrize("frames", [contiguous([3600]), contiguous([300] * 6, first=3000)])
def test_a_static_scan_is_refused(model, frames):
    tac = np.arange(1, len(frames) + 1)
    with pytest.raises(InputError, match="static scan, use suvr"):
        model(Curves(frames, ("a",), [tac**2], tac, tac**2))


def test_a_late_t_star_is_refused_with_the_latest_that_works(noisy):
    with pytest.raises(InputError, match=r"too few frames: 2,.* 3900 s at most"):
        logan(noisy, t_star=3901)
    assert np.isfinite(logan(noisy, t_star=3900)["bp_nd"]).all()


@pytest.fixture(scope="module")
def kinfitr(shared):
    """Gives each scan's curves with kinfitr's fits of a model, in the order of the regions."""
    folder = shared / "pet" / "oracle" / "kinfitr"
    tables, fits = (pd.read_csv(folder / f"{name}.tsv", sep="\t") for name in ("curves", "fits"))
    regions = list(tables.columns[4:])
    assert len(fits) == 6 * 16 * len(regions)

    def rows(model, settings):
        chosen = fits[(fits.model == model) & (fits.settings == settings)]
        for scan, table in tables.groupby("scan"):
            frames = Frames(table.frame_start, table.frame_end - table.frame_start)
            tacs = table[regions].T, table.reference, table.highbinding
            expected = chosen[chosen.scan == scan].set_index("region").loc[regions]
            yield Curves(frames, tuple(regions), *tacs), expected

    return rows


@pytest.mark.parametrize(
    ("name", "settings", "model"),
    [
        ("mrtm1", "all_frames", mrtm),
        ("mrtm2", "k2prime=0.1", partial(mrtm2, k2_prime=0.1)),
        ("mrtm2", "k2prime=highbinding", mrtm2),
        ("reflogan", "tstar=20;k2prime=0.1", partial(logan, t_star=1200, k2_prime=0.1)),
        ("reflogan", "tstar=30;k2prime=highbinding", partial(logan, k2_prime="high_binding")),
    ],
)
def test_linear_models_agree_with_kinfitr(kinfitr, monkeypatch, name, settings, model):
    for curves, expected in kinfitr(name, settings):
        if "highbinding" in settings and expected.k2prime.iloc[0] <= 0:
            assert np.isnan(model(curves)["bp_nd"]).all()
        # kinfitr continues with any k2′, so its arithmetic is compared without the check.
        with monkeypatch.context() as patch:
            patch.setattr(kinetics, "_check_k2_prime", lambda rate, _: rate)
            fit = model(curves).estimates
        assert_allclose(fit["bp_nd"], expected.bp, rtol=1e-6)
        if name != "reflogan":
            assert_allclose(fit["k2"] / (1 + fit["bp_nd"]), expected.k2, rtol=1e-6)
            assert_allclose(fit["k2_prime"], expected.k2prime, rtol=1e-6)
        if name == "mrtm1":
            assert_allclose(fit["r1"], expected.R1, rtol=1e-6)


def test_srtm_agrees_with_kinfitr_where_its_starts_agree(kinfitr):
    rows = pd.concat(
        expected.assign(**srtm(curves).estimates)
        for curves, expected in kinfitr("srtm", "best_of_5_starts")
    ).query("consensus == True")
    assert len(rows) == 199
    percent = 100 * abs((1 + rows.bp_nd) / (1 + rows.bp) - 1)
    dasb = rows.scan.str.startswith("ds001420")
    assert percent[dasb].max() < 0.6
    assert_allclose(rows.r1[dasb], rows.R1[dasb], rtol=0.012)
    # kinfitr's rectangle-rule convolution is known to differ from the exact one by this much.
    assert percent[~dasb].median() < 0.1
    assert round(percent[~dasb].quantile(0.95)) <= 2
    assert percent[~dasb].max() < 28


def test_srtm_never_fits_worse_than_kinfitr(kinfitr):
    for curves, expected in kinfitr("srtm", "best_of_5_starts"):
        model = partial(srtm_curve, curves.frames.mid / 60, curves.reference)
        rows = expected.add_prefix("their_").assign(**srtm(curves).estimates).itertuples()
        for tac, row in zip(curves.values, rows, strict=True):
            ours = np.linalg.norm(tac - model(row.r1, row.k2, row.bp_nd))
            theirs = np.linalg.norm(tac - model(row.their_R1, row.their_k2, row.their_bp))
            assert ours <= theirs * (1 + 1e-9), (row.their_scan, row.Index)


def test_mrtm2_reproduces_the_published_fits(shared):
    paths = sorted((shared / "pet" / "ds001420").rglob("*_tacs.tsv"))
    assert len(paths) == 8
    for path in paths:
        table = pd.read_csv(path, sep="\t")
        published = pd.read_csv(str(path).replace("_tacs", "_km-mrtm2"), sep="\t", index_col=0)
        published = published.filter(regex="ctx|thalamus|caudate|putamen", axis=0)
        assert len(published) == 74
        frames = Frames(table.frame_start, table.frame_end - table.frame_start)
        tacs = table[published.index].T, table.reference, table.highbinding
        fit = mrtm2(Curves(frames, tuple(published.index), *tacs))
        assert_allclose(fit["k2_prime"], published["k2'"], rtol=2e-4)
        assert_allclose(1 + fit["bp_nd"], 1 + published.BPnd, rtol=1e-4)


def literal_weights(curves, kind):
    frames = curves.frames
    if kind == "duration":
        return frames.duration
    seconds = frames.start[:, None] + frames.duration[:, None] * (np.arange(2000) + 0.5) / 2000
    left = (0.5 ** (seconds / frames.half_life)).mean(axis=1)
    activity = np.maximum(curves.reference, 0.1 * curves.reference.max())
    counts = activity * left * frames.duration
    return (left * frames.duration) ** 2 / counts


@pytest.mark.parametrize("kind", ["duration", "counts"])
def test_weighted_fits_are_weighted_least_squares(noisy, kind):
    curves = replace(noisy, frames=replace(noisy.frames, half_life=1221.8))
    minutes, r, root = (
        curves.frames.mid / 60,
        curves.reference,
        literal_weights(curves, kind) ** 0.5,
    )

    def integral(tac):
        return cumulative_trapezoid(np.r_[0, tac], np.r_[0, minutes])

    def solve(y, *columns, used=slice(None)):
        return np.linalg.lstsq((np.transpose(columns) * root[:, None])[used], (y * root)[used])[0]

    def convolved(_, r1, k2, bp):
        def slope(y, t):
            return np.interp(t, np.r_[0, minutes], np.r_[0, r]) - k2 / (1 + bp) * y

        tail = odeint(slope, 0, np.r_[0, minutes], rtol=1e-11, atol=1e-11, tcrit=minutes)[1:, 0]
        return r1 * r + (k2 - r1 * k2 / (1 + bp)) * tail

    c, first = curves.values[1], curves.high_binding
    a, b, _ = solve(c, integral(r), integral(c), r)
    assert mrtm(curves, weights=kind)["bp_nd"][1] == pytest.approx(-a / b - 1, rel=1e-7)
    a, _, r1 = solve(first, integral(r), integral(first), r)
    a, b = solve(c, integral(r) + r * r1 / a, integral(c))
    assert mrtm2(curves, weights=kind)["bp_nd"][1] == pytest.approx(-a / b - 1, rel=1e-7)
    slope, _ = solve(integral(c) / c, integral(r) / c, 1 + 0 * c, used=minutes >= 30)
    assert logan(curves, weights=kind)["bp_nd"][1] == pytest.approx(slope - 1, rel=1e-7)
    bp = curve_fit(convolved, minutes, c, [0.7, 0.05, 0.3], sigma=1 / root, epsfcn=1e-10)[0][2]
    assert srtm(curves, weights=kind)["bp_nd"][1] == pytest.approx(bp, rel=1e-4)
    assert srtm(curves)["bp_nd"][1] != pytest.approx(bp, rel=1e-3)


def test_weights_by_counts_need_the_half_life(noisy):
    with pytest.raises(InputError, match="TracerRadionuclide"):
        mrtm(noisy, weights="counts")


def test_a_scan_that_missed_the_uptake_is_refused():
    frames = Frames(np.arange(300.0, 5400, 300), np.full(17, 300.0))
    curve = np.exp(-frames.mid / 3000)
    with pytest.raises(InputError, match="starts 300 s after"):
        srtm(Curves(frames, ("a",), 2 * curve[None], curve))

"""The scaling of a time series' null, and the detection of a drift that changes over runs."""

import numpy as np
import pytest
from calibration.series_data import make_block_timing
from scipy.fft import dct, idct

from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.drift import confounded, drift_scores
from prepsig.bold.filters import combine, cosine
from prepsig.bold.relabelling import DrawSettings, draw
from prepsig.bold.widening import apply_input_filter, dilution, scale_deviations
from prepsig.models.glm import glm
from prepsig.stats.npairs import Half, split_half


@pytest.mark.parametrize("drift_sd", [0, 1])
def test_input_filter_is_identity_for_unfiltered_noise(drift_sd):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 60)) + drift_sd * rng.normal(size=(100, 60)).cumsum(axis=0)
    np.testing.assert_array_equal(apply_input_filter(np.eye(100), values, 2.0), np.eye(100))


@pytest.mark.parametrize("tr", [0.8, 2.5])
def test_input_filter_recovers_high_pass(tr):
    passed = np.arange(200) / (400 * tr) > 0.01
    expected = idct(passed[:, None] * dct(np.eye(200), axis=0), axis=0)
    values = expected @ np.random.default_rng(0).normal(size=(200, 60))
    centering = np.eye(200) - 1 / 200
    np.testing.assert_allclose(apply_input_filter(centering, values, tr), expected, atol=1e-9)


@pytest.mark.parametrize("values", [np.zeros((50, 3)), np.eye(4)])
def test_input_filter_is_identity_without_passband_power(values):
    identity = np.eye(len(values))
    np.testing.assert_array_equal(apply_input_filter(identity, values, 1.0), identity)


@pytest.mark.parametrize("class_count", [2, 3])
def test_dilution_ignores_response_to_observed_labels(class_count):
    rng = np.random.default_rng(0)
    labels = np.arange(12, dtype=np.int8) % class_count
    labellings = [rng.permuted(np.tile(labels, (6, 1)), axis=1) for _ in range(2)]
    noise, responses = rng.normal(size=(2, 12, 20)), 10 * rng.normal(size=(class_count, 20))
    halves = tuple(half + responses[rows[0]] for half, rows in zip(noise, labellings, strict=True))
    if class_count == 2:
        labellings = [rows.astype(bool) for rows in labellings]
    np.testing.assert_allclose(dilution(halves, labellings), dilution(tuple(noise), labellings))


def test_dilution_is_ratio_of_norms():
    labellings = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], bool)
    first = np.array([[0.0], [1], [3], [4]])
    np.testing.assert_allclose(dilution((first, 0 * first), [labellings] * 2), [1, 3])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([0.8, 0.6, 0.4], [0.8, 0.6, 0.2]), ([0.5, 0.55, 0.3], [0.5, 0.6, 0.1])],
)
def test_scale_deviations_centers_on_larger_of_mean_and_chance(scores, expected):
    actual = scale_deviations(np.array(scores), np.array([1, 2, 2]), chance=0.5)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("is_reversed", "cycles", "expected"),
    [("00001111", 0, True), ("00001111", 3, False), ("01010101", 0, False)],
)
def test_confounded_detects_order_that_changes_mid_session(is_reversed, cycles, expected):
    timings = [make_block_timing("BA" if flag == "1" else "AB") for flag in is_reversed]
    segments = find_segments(timings, [["A"], ["B"]])
    filters = [combine(cosine(s.volumes, s.tr, s.volumes, cycles=cycles)) for s in segments]
    drawn = draw(segments, DrawSettings("01", True, 199, 1, 0))
    scores = drift_scores(segments, filters, Sampling(), drawn)
    assert confounded(scores[:, None]).tolist() == [expected]


def test_split_half_scales_log_odds_by_at_least_min_scales():
    """Both labellings are the observed one, so the ratio of their mean sizes is 1."""
    labels, rng = np.tile(np.arange(20) % 2 == 1, (2, 1)), np.random.default_rng(0)
    halves = tuple(Half(rng.normal(size=(20, 5)) + labels[0, :, None], labels) for _ in range(2))
    metrics = split_half(halves, [glm], min_scales=np.array([1, 1e9]))[0]
    (accuracy, _), (unscaled, saturated) = metrics[0, :2]
    assert saturated == pytest.approx(accuracy) and unscaled != pytest.approx(accuracy)
    assert unscaled == split_half(halves, [glm])[0][0, 1, 0]

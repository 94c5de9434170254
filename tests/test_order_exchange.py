"""Permutations of whole block orders among the runs of one design."""

from itertools import permutations

import numpy as np
import pytest

from prepsig.bold.blocks import find_segments
from prepsig.bold.events import Event, Timing
from prepsig.bold.relabelling import DrawSettings, draw


def draw_labellings(orders, count=5000, delays=None, seed=0):
    """Labellings × runs × blocks. Runs with equal ``delays`` have one design."""
    timings = []
    for order, delay in zip(orders, delays or [0] * len(orders), strict=True):
        events = [Event(delay + 30.0 * i, delay + 30.0 * i + 20, c) for i, c in enumerate(order)]
        timings.append(Timing(200, 2.0, tuple(events)))
    segments = find_segments(timings, [[name] for name in sorted(set("".join(orders)))])
    return np.stack(draw(segments, DrawSettings("01", True, count, 3, seed)).labels, axis=1)


def encode_orders(orders):
    return np.array([[ord(name) - ord("A") for name in order] for order in orders])


def flatten_labellings(labellings):
    return [tuple(map(int, labelling.ravel())) for labelling in labellings]


@pytest.mark.parametrize(
    "orders",
    [
        ["AB", "AB", "BA", "AB", "BA"],
        ["AABB", "ABAB", "BAAB"],
        ["AABB", "AABB", "AABB"],
        ["ABC", "BCA", "CAB"],
    ],
)
def test_draw_enumerates_permutations_of_runs_and_positions(orders):
    observed = encode_orders(orders)
    expected = flatten_labellings(
        observed[np.ix_(runs, positions)]
        for runs in permutations(range(len(orders)))
        for positions in permutations(range(len(orders[0])))
    )
    actual = flatten_labellings(draw_labellings(orders))
    assert actual[0] == expected[0]
    assert sorted(actual) == sorted(set(expected))


def test_draw_sample_preserves_agreement_between_runs():
    rng = np.random.default_rng(0)
    orders = ["".join(rng.permutation(list("AABB"))) for _ in range(8)]
    labellings = draw_labellings(orders, count=199)
    assert len(set(flatten_labellings(labellings))) == 200
    np.testing.assert_array_equal(labellings[0], encode_orders(orders))
    position_totals = np.sort(labellings.sum(axis=1), axis=1)
    assert (position_totals == position_totals[0]).all()


def test_draw_keeps_each_runs_class_counts():
    labellings = draw_labellings(["AAB", "ABA", "BAA", "ABB", "BBB"])
    assert len(labellings) > 6
    assert (labellings.sum(axis=2) == [1, 1, 1, 2, 3]).all()


def test_draw_exchanges_no_order_between_designs():
    labellings = draw_labellings(["AB"] * 3 + ["BA"] * 3, delays=[0] * 3 + [100] * 3)
    assert len(labellings) == 4


def test_draw_sample_is_uniform_over_runs():
    """The one run of six with the reverse order is each run equally often."""
    counts = np.zeros(6)
    for seed in range(40):
        labellings = draw_labellings(["AB"] * 5 + ["BA"], count=1, seed=seed)[1:, :, 0]
        counts += (labellings != (labellings.mean() > 0.5))[0]
    assert counts[5] == 0  # the observed labels and their renaming are never sampled
    assert counts[:5].min() >= 3

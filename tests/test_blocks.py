"""From events to blocks, volumes and relabellings."""

from math import comb

import numpy as np
import pytest
from calibration.series_data import make_block_timing

from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.drift import confounded, drift_scores
from prepsig.bold.events import Event, Timing
from prepsig.bold.filters import combine, cosine
from prepsig.bold.relabelling import draw, settings_for

AB = [["A"], ["B"]]


def drawn(timings, participant="01", participants=1, permutations=100_000):
    segments = find_segments(timings, AB)
    study = {"participants": participants, "permutations": permutations, "splits": 5, "seed": 0}
    return draw(segments, settings_for(segments, participant, **study))


def test_volumes_are_shifted_and_the_first_is_dropped():
    run = Timing(40, 2.5, (Event(15, 37.5, "A"), Event(40, 50, "C"), Event(52.5, 75, "B")))
    segment = find_segments([run, run], AB)[0]
    volumes, blocks = segment.sample(Sampling())
    assert volumes.tolist() == [*range(9, 17), *range(24, 32)]
    assert segment.labels[blocks].tolist() == [False] * 8 + [True] * 8
    assert segment.sample(Sampling(0, 0))[0].tolist() == [*range(6, 15), *range(21, 30)]


def test_baseline_is_the_time_outside_all_events():
    events = (Event(10, 30, "A"), Event(32, 50, "other"), Event(70, 90, "A"), Event(400, 420, "A"))
    segment = find_segments([Timing(55, 2.0, events)] * 2, [["baseline"], ["A"]])[0]
    assert segment.blocks == (
        (0, 10, False), (10, 30, True), (50, 70, False), (70, 90, True), (90, 110, False)
    )  # fmt: skip


def test_trials_of_a_block_are_one_block():
    trials = [Event(t + i, t + i + 0.9, c) for t, c in ((10, "A"), (40, "B")) for i in range(16)]
    segment = find_segments([Timing(40, 2.0, tuple(trials))] * 2, AB)[0]
    assert segment.blocks == ((10, 25.9, False), (40, 55.9, True))


def test_pooled_trials_are_one_block():
    trials = [
        Event(t + 2 * i, t + 2 * i + 1, c[i % 2])
        for t, c in ((10, "ab"), (40, "cd"))
        for i in range(8)
    ]
    segment = find_segments([Timing(40, 2.0, tuple(trials))] * 2, [["a", "b"], ["c", "d"]])[0]
    assert segment.blocks == ((10, 25, False), (40, 55, True))


def test_short_blocks_that_happen_to_repeat_stay_apart():
    segment = find_segments([make_block_timing("AABABBBAAB", block_s=6, rest_s=2)] * 2, AB)[0]
    assert len(segment.blocks) == 10


def test_events_named_baseline_are_the_baseline():
    events = (Event(0, 20, "baseline"), Event(40, 60, "A"))
    segment = find_segments([Timing(50, 2.0, events)] * 2, [["baseline"], ["A"]])[0]
    assert segment.blocks == ((0, 20, False), (40, 60, True))


def test_a_block_without_volumes_is_no_block():
    segment = find_segments([Timing(23, 2.0, (Event(20, 40, "A"),))] * 2, [["baseline"], ["A"]])[0]
    assert segment.labels.tolist() == [False, True]


def test_pooled_types_share_a_class():
    segment = find_segments([make_block_timing("ABCD")] * 2, [["A", "C"], ["D"]])[0]
    assert segment.labels.tolist() == [False, False, True]


def test_a_lone_run_is_cut_at_the_block_onset_nearest_its_middle():
    first, second = find_segments([make_block_timing("ABABABAB", delay_s=4)], AB)
    assert (first.start, first.stop, second.start, second.stop) == (0, 42, 42, 86)
    assert first.labels.tolist() == second.labels.tolist() == [False, True] * 2
    assert first.sample(Sampling())[0].max() == 41 and second.blocks[0].onset == 0


def test_runs_that_share_a_design_share_one_permutation():
    first, second = drawn(
        [make_block_timing("ABABAB"), make_block_timing("ABABAB", delay_s=1.5)]
    ).labels
    assert len(first) == comb(6, 3) and (first == second).all()


def test_sharing_is_of_positions_whatever_the_labels():
    first, second = drawn([make_block_timing("AABB"), make_block_timing("ABAB")]).labels
    assert len(first) == 24 and ((first & second).sum(axis=1) == 1).all()


def test_runs_with_other_onsets_are_permuted_apart():
    runs = [make_block_timing("AB", rest_s=rest) for rest in (10, 40, 70)]
    assert len(drawn(runs).labels[0]) == 2**3


def test_in_a_group_jittered_and_short_runs_still_share():
    runs = [make_block_timing("ABABABAB"), make_block_timing("ABABABA", delay_s=7)]
    first, second = drawn(runs, participants=5).labels
    assert (first[:, :7] == second).all() and len(first) == comb(7, 3)


def test_one_order_in_every_run_shares_a_draw_however_it_is_timed():
    runs = [make_block_timing(order, rest_s=rest) for order, rest in (("ABBA", 10), ("BAAB", 60))]
    first, second = drawn(runs).labels
    assert len(first) == comb(4, 2) and (first != second).all()


def test_a_sample_never_holds_the_opposite_of_the_truth():
    for label in range(20):
        own = drawn(
            [make_block_timing("ABABABAB")] * 2, str(label), participants=16, permutations=1000
        )
        assert len(own.labels[0]) == 32 and own.like_truth.sum() == 1


def test_a_periodic_order_is_drawn_for_each_participant():
    a, b = (
        drawn([make_block_timing("ABABABAB")] * 2, label, participants=8) for label in ("01", "02")
    )
    assert a.family != b.family and (a.labels[0] != b.labels[0]).any()


def test_any_other_order_is_drawn_once_for_all_who_have_it():
    a = drawn([make_block_timing("AABABBAB"), make_block_timing("ABBBAABA")], "01", participants=8)
    mirrored = drawn(
        [make_block_timing("BAAABBAB"), make_block_timing("BBABAABA")], "02", participants=8
    )
    other = drawn(
        [make_block_timing("AABABBAB"), make_block_timing("ABBABABA")], "03", participants=8
    )
    assert a.family == mirrored.family != other.family
    np.testing.assert_array_equal(a.labels[0], ~mirrored.labels[1])


@pytest.mark.parametrize(
    ("order", "cycles", "expected"),
    [
        ("AAAAABBBBB", 0, True),
        ("AAAAABBBBB", 1, False),
        ("ABABABABAB", 0, False),
        ("AABBBBBBAA", 0, True),
    ],
)
def test_an_order_that_coincides_with_drift_is_found(order, cycles, expected):
    runs = [make_block_timing(order)] * 2
    filters = [combine(cosine(run.volumes, run.tr, run.volumes, cycles=cycles)) for run in runs]
    scores = drift_scores(find_segments(runs, AB), filters, Sampling(), drawn(runs))
    assert confounded(scores[:, None]).tolist() == [expected]

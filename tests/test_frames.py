import json

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from prepsig.errors import InputError
from prepsig.pet.frames import Frames


def test_times_of_frames_with_a_gap():
    frames = Frames([0, 60, 600], [60, 120, 300])
    assert len(frames) == 3
    assert frames.mid.tolist() == [30, 120, 750]
    assert frames.end.tolist() == [60, 180, 900]


def test_checked_times_cannot_change():
    start = np.array([0.0, 300.0])
    frames = Frames(start, [300, 300])
    start[1] = 0
    assert frames.start[1] == 300
    with pytest.raises(ValueError, match="read-only"):
        frames.start[1] = 0


@pytest.mark.parametrize("seed", range(5))
def test_integral_is_the_trapezoid_rule_from_the_origin(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.uniform(5, 300, 24))
    frames = Frames(edges[::2], edges[1::2] - edges[::2])
    tacs = rng.normal(size=(3, 12))
    expected = cumulative_trapezoid(np.pad(tacs, [(0, 0), (1, 0)]), np.r_[0, frames.mid])
    np.testing.assert_allclose(frames.integral(tacs), expected, atol=1e-10)


def test_frames_before_the_injection_add_nothing_to_the_integral():
    frames = Frames([-70, -10, 10, 210], [60, 20, 200, 200])
    assert frames.after_injection.tolist() == [False, False, True, True]
    assert frames.integral(np.array([np.nan, 9, 2, 4])).tolist() == [0, 0, 110, 710]


@pytest.mark.parametrize(
    ("start", "duration"),
    [([0, 10, 21, 300], [10.6, 10.6, 280, 300]), ([3000], [1200]), ([0, 200], [200, 400])],
    ids=["rounded", "static", "durations that could be end times"],
)
def test_sound_frames_are_accepted(start, duration):
    assert Frames(start, duration).duration.tolist() == duration


@pytest.mark.parametrize(
    ("start", "duration", "message"),
    [
        ([0, 300], [300], "2 entries but FrameDuration has 1"),
        ([], [], "FrameTimesStart must be a list"),
        ([[0, 300]], [[300, 300]], "FrameTimesStart must be a list"),
        ([0, "n/a"], [300, 300], "FrameTimesStart must be a list"),
        ([0, 300], [300, np.nan], "FrameDuration must be a list of finite"),
        ([0, 300], [300, 0], "frame 2 lasts 0 s"),
        ([0, 300], [-300, 300], "frame 1 lasts -300 s"),
        ([0, 600, 300], [300, 300, 300], "not in order: frame 3"),
        ([0, 300, 600], [300, 305, 300], "frame 2 ends at 605 s"),
        ([0, 60, 300], [60, 300, 900], "end time"),
        ([0, 60, 600, 900], [60, 300, 900, 1200], "end time"),
        ([0, 0.5, 1, 5, 30], [0.5, 0.5, 4, 25, 60], "minutes"),
        ([50], [20], "minutes"),
        ([-900, -600], [300, 300], "after the injection. Check"),
    ],
)
def test_wrong_frames_are_refused(start, duration, message):
    with pytest.raises(InputError, match=message):
        Frames(start, duration)


def test_real_sidecars(shared):
    paths = sorted((shared / "pet" / "sidecars").glob("*_pet.json"))
    assert len(paths) == 10
    for path in paths:
        sidecar = json.loads(path.read_text())
        start, duration = sidecar["FrameTimesStart"], sidecar["FrameDuration"]
        if path.name.startswith(("pet001", "pet003", "pet004")):
            with pytest.raises(InputError, match="end time"):
                Frames(start, duration)
            assert Frames(start, np.subtract(duration, start)).end[-1] == 7200
        else:
            assert len(Frames(start, duration)) == len(start)

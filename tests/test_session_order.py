"""Session order as an automatic covariate: its sources, its permutations and its interfaces."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from studies import summary, table

import prepsig
from prepsig import arguments
from prepsig.cli.tools import main
from prepsig.stats.permutations import like_truth
from prepsig.stats.session_order import find_session_order


def build_crossover(participant_count, second_count):
    """Classes, participants and sessions; the first ``second_count`` have class 1 second."""
    groups = np.repeat(np.arange(participant_count), 2)
    sessions = np.tile([1, 2], participant_count)
    return ((sessions == 2) == (groups < second_count)).astype(int), groups, sessions


def draw_design(y, groups, sessions, covariates=None, count=2000):
    design = arguments.design(y, groups, covariates, None, False, sessions=sessions)[1]
    return arguments.with_permutations(design, count, 0, sessions)


def find_order(labels, target):
    members = np.arange(len(labels)) // 2
    sources = {"session": [labels]}
    return find_session_order(sources, members, np.array(target, float), 2, 0 * members)


def test_find_order_unknown_date_format_gives_no_order():
    sources = {"scan_date": [["28. März 2024", "3. Mai 2024"] * 4]}
    members, target = np.arange(8) // 2, np.array([0.0, 1, 0, 1, 0, 1, 1, 0])
    assert find_session_order(sources, members, target, 2, 0 * members).status == "unknown"


@pytest.mark.parametrize(
    "labels",
    [
        ("2", "10"),
        ("ses-01", "ses-02"),
        ("pre", "post"),
        ("test", "retest"),
        ("baseline", "followup"),
        ("Baseline", "week 4"),
        ("week6", "month3"),
        ("20231231", "20240101"),
        ("31.12.2023", "01.02.2024"),
        ("28/01/2024 10:00", "03/02/2024 09:30"),
        ("12/28/2023 9:00 AM", "1/3/2024 2:30 PM"),
        ("2024/01/28 11:00:00", "2024/01/28 13:00:00"),
        ("28-Jan-2024", "03-Feb-2024"),
        ("28-Dec-23", "03-Feb-24"),
        ("28JAN2024", "03FEB2024"),
        ("January 28, 2024", "February 3, 2024"),
        ("2024-01-01T12:00:00+03:00", "2024-01-01T11:00:00Z"),
    ],
)
def test_find_order_ordered_labels(labels):
    order = find_order([*labels[::-1]] * 3, [0, 1] * 3)
    assert (order.status, order.positions.tolist()) == ("constant", [1, 0] * 3)
    assert find_order([*labels] * 3, [0, 1, 0, 1, 1, 0]).status == "varied"


@pytest.mark.parametrize(
    ("labels", "status"),
    [
        (["drug", "placebo"] * 2, "unknown"),
        (["dose10", "dose20"] * 2, "unknown"),
        (["01/02/2024", "02/01/2024"] * 2, "unknown"),
        (["1", "1"] * 2, "unknown"),
        (["drug1", "placebo2", "drug2", "placebo1"], "varied"),
        (["north", "south", "south", "north"], "varied"),
    ],
)
def test_find_order_labels_without_order(labels, status):
    assert find_order(labels, [0, 1, 0, 1]).status == status


@pytest.mark.parametrize(
    ("sequences", "status"),
    [
        ("012 012 120 201", "varied"),
        ("01 12 20", "varied"),
        ("012 021", "varied"),
        ("012 012 01", "constant"),
        ("010 010", "constant"),
    ],
)
def test_find_order_sequences(sequences, status):
    scans = [(m, *scan) for m, text in enumerate(sequences.split()) for scan in enumerate(text)]
    members, sessions, target = np.array(scans, int).T
    sources = {"session": [list(map(str, sessions))]}
    order = find_session_order(sources, members, target.astype(float), 3, 0 * members)
    assert order.status == status


def test_permutations_are_all_assignments_of_the_orders():
    y, groups, sessions = build_crossover(9, 7)
    rows = draw_design(y, groups, sessions).labellings
    assert (rows[0] == y).all() and (rows[:, ::2] != rows[:, 1::2]).all()
    assert sorted(tuple(np.flatnonzero(row[::2])) for row in rows) == [*combinations(range(9), 2)]


def test_smallest_p_nearly_constant_order():
    y, groups, sessions = build_crossover(16, 15)
    assert like_truth(draw_design(y, groups, sessions).labellings).mean() == 1 / 16
    assert like_truth(draw_design(y, groups, None, count=999).labellings).mean() < 0.003


def test_declared_session_is_not_added_twice():
    y, groups, sessions = build_crossover(16, 13)
    design = draw_design(y, groups, sessions, {"session": sessions})
    assert design.covariates.shape == (32, 1) and len(design.labellings) == 560


@pytest.mark.parametrize("is_continuous", [False, True])
def test_permutations_three_sessions_with_dropouts(is_continuous):
    rng = np.random.default_rng(0)
    groups, sessions = np.repeat(np.arange(14), 3), np.tile([1, 2, 3], 14)
    y = rng.permuted(np.tile([0, 1, 2], (14, 1)), axis=1).ravel()
    if is_continuous:
        y = y + rng.normal(0, 0.2, 42)
    present = (groups < 10) | (sessions < 3)
    y, groups, sessions = y[present], groups[present], sessions[present]
    rows = draw_design(y, groups, sessions, count=200).labellings.astype(float)
    assert len(np.unique(rows, axis=0)) == 201 and (rows[0] == y).all()
    for codes in (groups, sessions):
        sums = rows @ (codes[:, None] == np.unique(codes))
        np.testing.assert_allclose(sums, np.tile(sums[0], (201, 1)), atol=1e-9)


def test_permutations_two_arms_of_a_latin_square():
    """No two participants share their sessions in opposite orders, yet the design is balanced."""
    sessions, groups = np.tile([1, 2, 2, 3, 3, 1], 4), np.repeat(np.arange(12), 2)
    design = draw_design(np.tile([0, 1], 12), groups, sessions, count=199)
    assert design.covariates.shape[1] == 3 and like_truth(design.labellings).mean() < 0.02


@pytest.mark.parametrize(("block_size", "is_exact"), [(1, True), (14, False)])
def test_permutations_blocks_that_have_one_order(block_size, is_exact):
    y, groups, sessions = build_crossover(16, 14)
    design = arguments.design(y, groups, None, groups // block_size, False, sessions=sessions)[1]
    rows = arguments.with_permutations(design, 199, 0, sessions).labellings
    assert len(rows) == (120 if is_exact else 200) and (rows[:, ::2] != rows[:, 1::2]).all()


def test_permutations_unknown_order_keeps_labels():
    y, groups, sessions = build_crossover(16, 12)
    sessions[:2] = 1
    rows = draw_design(y, groups, sessions).labellings
    assert (rows[:, :2] == y[:2]).all() and len(rows) == 1365


def test_permutations_keep_a_covariate_that_varies_with_the_class():
    y, groups, sessions = build_crossover(24, 16)
    dose = 1.5 * y + np.random.default_rng(0).normal(size=48)
    rows = draw_design(y, groups, sessions, {"dose": dose}, 300).labellings
    assert (rows[:, 1::2].sum(axis=1) == 16).all()
    differences = (2.0 * rows - 1) @ dose
    assert np.median(differences[1:]) > 0.7 * differences[0]


def test_multiverse_test_row_order():
    y, groups, sessions = build_crossover(12, 8)
    rng = np.random.default_rng(0)
    x, order = rng.normal(size=(2, 24, 3)), rng.permutation(24)
    first, second = (
        prepsig.multiverse_test(x[:, i], y[i], groups[i], sessions=sessions[i], permutations=49)
        for i in (slice(None), order)
    )
    np.testing.assert_allclose(first.null, second.null)


@pytest.fixture
def write_crossover(tmp_path):
    def write(second_count):
        y, groups, sessions = build_crossover(16, second_count)
        values = np.random.default_rng(0).normal(0, 0.3, (32, 2)) + 2 * sessions[:, None]
        columns = {"tool": "x", "subject": groups, "visit": sessions, "drug": y}
        rows = pd.DataFrame(columns | {"insula": values[:, 0], "putamen": values[:, 1]})
        rows.to_csv(path := tmp_path / "features.csv", index=False)
        flags = ["--target", "drug", "--pipeline", "tool", "--permutations", "99", "--nprocs", "1"]
        return ["test", str(path), str(tmp_path / "out"), *flags], rows

    return write


def test_table_command_session_effect(write_crossover, tmp_path):
    command, rows = write_crossover(13)
    assert main(command) == 0
    output_directory = tmp_path / "out"
    about = summary(output_directory)
    assert (about["session_order"], about["effects_adjusted_for"]) == (
        "adjusted",
        ["session order"],
    )
    assert table(output_directory).p_corrected.min() > 0.05
    # Hills and Armitage's estimate: half the difference between the orders' period differences.
    changes = np.diff(rows.insula.to_numpy().reshape(16, 2))[:, 0] / 2
    expected = changes[:13].mean() - changes[13:].mean()
    assert table(output_directory, "effects")["mean"][0] == pytest.approx(expected, 1e-4)
    assert "adjusted for session order" in (output_directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("second_count", "note", "fingerprint_count"),
    [(13, "allowing for session order", 2), (16, "confounded with order", 1)],
)
def test_dry_run_fingerprint(write_crossover, capsys, second_count, note, fingerprint_count):
    outputs = []
    for flags in ([], ["--no-session-order"]):
        assert main([*write_crossover(second_count)[0], "--dry-run", *flags]) == 0
        outputs.append(capsys.readouterr().out)
    assert note in outputs[0] and "confounded with order" in outputs[1]
    assert len({text.partition("Fingerprint: ")[2][:19] for text in outputs}) == fingerprint_count

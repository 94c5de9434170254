"""The figure: family-wise error by family, and power beside the baseline commit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration.baseline import BASELINE_COMMIT
from calibration.measurements import ALPHA, Measurement
from calibration.tables import group_primary_errors, pool_rows

BLUE, GRAY, RED = "#1f6aa5", "#8c8c8c", "#c8371e"
OMITTED_SCORES = ("prediction", "distance")


def _get_color(measurement: Measurement) -> str:
    return BLUE if measurement.passed else RED


def _set_row_labels(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_errors(axes: Axes, measurements: Sequence[Measurement]) -> None:
    families = group_primary_errors(measurements)
    for index, rows in enumerate(families.values()):
        offsets = np.linspace(-0.4, 0.25, len(rows) + 2)[1:-1]
        for y, each in zip(index + offsets, rows, strict=True):
            axes.plot(each.compute_interval(), [y, y], color=_get_color(each), lw=0.6, alpha=0.35)
            axes.plot(each.value, y, "o", color=_get_color(each), ms=2.8, clip_on=False)
        pooled = pool_rows(rows)
        axes.plot(pooled.compute_interval(), [index + 0.33] * 2, color="black", lw=1.8)
        axes.plot(pooled.value, index + 0.33, "D", color="black", ms=4)
        axes.axhline(index + 0.5, color="0.88", lw=0.6)
    axes.plot([], "o-", color=BLUE, ms=3, lw=0.6, label="one row")
    axes.plot([], "D-", color="black", ms=4, label="family, pooled")
    axes.axvline(ALPHA, color="black", lw=0.8, ls="--")
    axes.set(xlim=(0, None), xlabel="Family-wise error, with 95% intervals")
    _set_row_labels(axes, [family.replace(" and ", "\nand ") for family in families])


def _draw_power(axes: Axes, measurements: Sequence[Measurement]) -> None:
    rows = [
        each
        for each in measurements
        if each.kind == "power" and not (each.passed and each.measure.startswith(OMITTED_SCORES))
    ]
    for index, each in enumerate(rows):
        axes.plot([each.baseline, each.value], [index, index], color="0.75", lw=1.5)
        axes.plot(each.baseline, index, "o", color=GRAY, mfc="white", ms=7, clip_on=False)
        axes.plot(each.value, index, "o", color=_get_color(each), ms=5, clip_on=False)
    axes.plot([], "o", color=GRAY, mfc="white", ms=7, label=f"commit {BASELINE_COMMIT}")
    axes.plot([], "o", color=BLUE, ms=5, label="current")
    axes.set(xlim=(-0.02, 1), xlabel="Power on the same studies")
    axes.grid(color="0.93", lw=0.6)
    _set_row_labels(axes, [f"{each.row}: {each.measure.removesuffix(' level')}" for each in rows])


def write_figure(path: Path, measurements: Sequence[Measurement]) -> None:
    figure = Figure(figsize=(13, 8), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), (_draw_errors, _draw_power), strict=True):
        draw(axes, measurements)
        if any(line.get_color() == RED for line in axes.lines):
            axes.plot([], "o", color=RED, ms=5, label="fails")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    figure.savefig(path, dpi=110)

"""Figures that set the pipelines' results against their options."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prepsig.arrays import Bools, Floats, Ints
from prepsig.report.charts import MANY_POINTS, literal, tidy
from prepsig.report.colours import BLUE, VERMILION
from prepsig.stats.corrections import ALPHA

_MOST_OPTIONS, _ROW_INCHES, _LONGEST = 16, 0.17, 34


@dataclass(frozen=True)
class Scored:
    """What the figures need of a result. ``options`` has each step's option in every pipeline."""

    name: str
    scores: Floats
    p_uncorrected: Floats
    p_corrected: Floats
    null: Floats
    critical_scores: Floats
    correction: str
    suspect: Bools
    options: dict[str, list[str]]
    metrics: dict[str, Floats]
    classes: int

    def select(self, subset: Bools, name: str) -> "Scored":
        """Return the pipelines in ``subset``, whose score is called ``name``."""
        arrays: dict[str, Any] = {
            field.name: value[..., subset]
            for field in fields(self)
            if isinstance(value := getattr(self, field.name), np.ndarray)
        }
        options = {step: list(compress(labels, subset)) for step, labels in self.options.items()}
        metrics = {metric: values[subset] for metric, values in self.metrics.items()}
        return replace(self, name=name, options=options, metrics=metrics, **arrays)

    @cached_property
    def varied(self) -> list[tuple[str, Bools | None]]:
        """Rows of a figure: each step that varies, then its options with the pipelines of each."""
        rows: list[tuple[str, Bools | None]] = []
        for step, own in self.options.items():
            if len(labels := list(dict.fromkeys(own))) > 1:
                rows.append((step, None))
                rows += [(label, np.array(own) == label) for label in labels[:_MOST_OPTIONS]]
                if rest := labels[_MOST_OPTIONS:]:
                    rows.append((f"{len(rest)} others", np.isin(own, rest)))
        return rows


def _add_axes(figure: Figure, scored: Scored, bottom: float, inches: float) -> Axes:
    """With room on the left for the options' names."""
    longest = max((len(label) for label, _ in scored.varied), default=0)
    left, height = 0.02 + 0.0088 * np.clip(longest, 12, _LONGEST), figure.get_figheight()
    return figure.add_axes((left, bottom / height, 0.98 - left, inches / height))


def _name_rows(axes: Axes, scored: Scored) -> None:
    place = axes.get_yaxis_transform()
    for row, (label, members) in enumerate(scored.varied):
        short = label if len(label) <= _LONGEST else f"{label[:16]}…{label[-17:]}"
        weight = "bold" if members is None else "normal"
        axes.text(
            -0.01,
            row,
            literal(short),
            transform=place,
            ha="right",
            va="center",
            size=8,
            weight=weight,
        )
    axes.set(yticks=[], ylim=(len(scored.varied) - 0.5, -0.5))


def _stacked(scored: Scored, inches: float) -> tuple[Figure, Axes, Axes]:
    """Axes of this height, over those for a grid of the options."""
    grid = _ROW_INCHES * len(scored.varied)
    height = 0.45 + inches + 0.1 + grid + 0.4
    figure = Figure(figsize=(7.5, height))
    return (
        figure,
        _add_axes(figure, scored, 0.5 + grid, inches),
        _add_axes(figure, scored, 0.4, grid),
    )


def _grid(axes: Axes, scored: Scored, order: Ints, strong: Bools) -> None:
    """A mark under each pipeline for each of its options, darker where it is ``strong``."""
    shades = np.where(strong[order, None], [0, 114, 178], [170, 170, 170])
    image = np.full((len(scored.varied), 5, len(order), 3), 255, np.uint8)
    for row, (_, members) in zip(image, scored.varied, strict=True):
        if members is not None:
            row[1:4, members[order]] = shades[members[order]]
    if scored.varied:
        extent = (0.5, len(order) + 0.5, len(image) - 0.5, -0.5)
        how = "none" if len(order) <= MANY_POINTS else "antialiased"
        axes.imshow(np.vstack(list(image)), aspect="auto", extent=extent, interpolation=how)
        _name_rows(axes, scored)
    else:
        axes.set(yticks=[], xlim=(0.5, len(order) + 0.5))
    axes.spines[:].set_visible(False)
    axes.set_xticks([])


def specification_curve(scored: Scored) -> Figure:
    figure, axes, below = _stacked(scored, 2.2)
    order, ranks = np.argsort(scored.scores, kind="stable"), np.arange(1, len(scored.scores) + 1)
    survives, many = (scored.p_corrected <= ALPHA) & ~scored.suspect, len(order) > MANY_POINTS
    for own, colour, marker, label in (
        (survives, BLUE, "o", "Survives"),
        (~survives & ~scored.suspect, "0.6", "v", "Does not"),
        (scored.suspect, "black", "x", "No valid test"),
    ):
        if (shown := own[order]).any():
            size = np.clip(60 / len(order) ** 0.5, 2, 6)
            points = ranks[shown], scored.scores[order][shown], marker
            axes.plot(*points, color=colour, markersize=size, label=label, rasterized=many)
    if np.isfinite(scored.critical_scores).any():
        edges, label = np.arange(len(order) + 1) + 0.5, "Critical score"
        thresholds = scored.critical_scores[order]
        axes.hlines(thresholds, edges[:-1], edges[1:], VERMILION, label=label, rasterized=many)
    axes.set(xticks=[], xlim=(0.5, len(order) + 0.5))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=9)
    tidy(axes, "", scored.name)
    _grid(below, scored, order, survives)
    below.set_xlabel(f"{len(order):,} pipelines, from worst to best")
    return figure


def scores_by_option(scored: Scored) -> Figure:
    """For each option, the range, the middle half and the median of its pipelines' scores."""
    height = _ROW_INCHES * 1.2 * len(scored.varied) + 0.7
    figure = Figure(figsize=(7.5, height))
    axes = _add_axes(figure, scored, 0.55, height - 0.65)
    used = {row: own for row, (_, own) in enumerate(scored.varied) if own is not None}
    spans = np.array(
        [np.quantile(scored.scores[own], np.linspace(0, 1, 5)) for own in used.values()]
    )
    axes.hlines(list(used), spans[:, 0], spans[:, 4], BLUE, linewidth=1)
    axes.hlines(list(used), spans[:, 1], spans[:, 3], BLUE, linewidth=6, alpha=0.5)
    axes.plot(spans[:, 2], list(used), "ko", markersize=4)
    _name_rows(axes, scored)
    tidy(axes, scored.name, "")
    return figure


def similarity(scored: Scored, pipelines: Sequence[int], r: Floats) -> Figure:
    """The correlations of these pipelines, with like ones side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    order = leaves_list(linkage(np.nan_to_num(r), "average", optimal_ordering=True))
    # Only the steps that vary among these pipelines.
    options = {step: [own[j] for j in pipelines] for step, own in scored.options.items()}
    among = replace(scored, options=options)
    figure, axes, below = _stacked(among, 3.4)
    low = float(np.nanmin(r, initial=0.9))
    image = axes.imshow(
        r[np.ix_(order, order)], "cividis", aspect="auto", vmin=low, vmax=1, interpolation="none"
    )
    axes.set_axis_off()
    bar = figure.colorbar(image, axes.inset_axes((-0.04, 0.2, 0.02, 0.6)), label="Correlation")
    bar.ax.yaxis.set(ticks_position="left", label_position="left")
    _grid(below, among, order, np.ones(len(order), bool))
    return figure

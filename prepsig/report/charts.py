"""The figures of the two papers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubplotParams
from matplotlib.ticker import FuncFormatter, NullFormatter

from prepsig.arrays import Floats, Ints
from prepsig.report.colours import BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION
from prepsig.stats.corrections import ALPHA, critical_score

MANY_POINTS = 1000  # past this, points are drawn as pixels to keep the page small


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def tidy(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x[:1].upper() + x[1:], ylabel=y[:1].upper() + y[1:])
    axes.spines[["top", "right"]].set_visible(False)


def _figure(height: float, legend: float) -> Figure:
    """With this many inches above the axes. Fixed margins halve the time that drawing takes."""
    margins = SubplotParams(0.11, 0.55 / height, 0.98, 1 - legend / height, hspace=0.38)
    return Figure(figsize=(7.5, height), subplotpars=margins)


def score_against_p(scores: Floats, uncorrected: Floats, corrected: Floats, name: str) -> Figure:
    """Figure 2 of Nørgaard et al. (2019)."""
    figure = _figure(3.8, 0.4)
    axes, many = figure.subplots(), len(scores) > MANY_POINTS
    axes.scatter(
        uncorrected, scores, 42, "none", edgecolors=BLUE, label="Uncorrected", rasterized=many
    )
    axes.scatter(corrected, scores, 12, "black", label="Corrected", rasterized=many)
    axes.axvline(ALPHA, color=VERMILION, linestyle=":", label=f"p = {ALPHA}")
    axes.set(xscale="log", xlim=(min(uncorrected.min(), 0.01) / 1.4, 1.2))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    tidy(axes, "p-value", name)
    figure.legend(loc="upper center", ncols=3, frameon=False)
    return figure


def null_distributions(matrix: Floats, name: str) -> Figure:
    """Figure 3 of Nørgaard et al. (2019), from a score matrix with the observed row first."""
    figure, scores, null = _figure(4.6, 0.35), matrix[0], matrix[1:]
    maxima = null.max(axis=1)
    edges = np.histogram_bin_edges([null.min(), null.max(), scores.min(), scores.max()], 40)
    panels = (
        (
            "A",
            null.ravel(),
            GREEN,
            "Permuted, every pipeline",
            np.quantile(null, 1 - ALPHA),
            "95th percentile",
        ),
        ("B", maxima, BLUE, "Permuted, best pipeline", critical_score(maxima), "95th percentile"),
    )
    for axes, (letter, values, colour, label, line, mark) in zip(
        figure.subplots(2, sharex=True), panels, strict=True
    ):
        shares = [np.histogram(own, edges)[0] / len(own) for own in (values, scores)]
        axes.stairs(shares[0], edges, fill=True, color=colour, alpha=0.55, label=label)
        axes.stairs(shares[1], edges, color=VERMILION, linewidth=1.6, label="True labels")
        if line is not None:
            axes.axvline(line, color="black", linestyle=":", label=f"{mark}: {line:.3f}")
        axes.set_title(letter, loc="left", fontweight="bold")
        axes.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=3,
            frameon=False,
            fontsize=9,
            borderaxespad=0,
        )
        tidy(axes, name if letter == "B" else "", "Share")
    return figure


def prediction_against_reproducibility(
    prediction: Floats, reproducibility: Floats, models: Sequence[str], name: str, chance: float
) -> Figure:
    """The NPAIRS plot of Strother et al. (2002), with arcs of equal distance from (1, 1).

    With accuracy in place of prediction, it is Figure 1 of Zhang et al. (2008).
    """
    named = list(dict.fromkeys(models))
    columns = 2 if max(map(len, models)) > 20 else 4
    legend = 0.25 + 0.2 * -(-(min(len(named), 12) + 2) // columns)
    figure = _figure(4 + legend, legend)
    axes, angle = figure.subplots(), np.linspace(0, np.pi / 2, 60)
    for radius in np.arange(0.2, 1.7, 0.2):
        axes.plot(
            1 - radius * np.cos(angle),
            1 - radius * np.sin(angle),
            color="0.88",
            linewidth=0.8,
            zorder=0,
        )
    colours = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
    for number, model in enumerate(named):
        own = np.array(models) == model
        axes.scatter(
            reproducibility[own],
            prediction[own],
            26,
            colours[number % len(colours)],
            marker="os^DvP<"[number % 7],
            alpha=0.8,
            label=literal(model) if number < 12 else None,
            rasterized=len(models) > MANY_POINTS,
        )
    front = pareto_front(reproducibility, prediction)
    axes.plot(reproducibility[front], prediction[front], "k.-", linewidth=1, label="Pareto front")
    axes.scatter(1, 1, 110, "black", marker="*", label="Perfect")
    axes.set(
        xlim=(min(0, reproducibility.min() - 0.03), 1.03),
        ylim=(min(chance, prediction.min()) - 0.02, 1.02),
    )
    tidy(axes, "Reproducibility", name)
    figure.legend(loc="upper center", ncols=columns, frameon=False, fontsize=9)
    return figure


def pareto_front(first: Floats, second: Floats) -> Ints:
    """The points that no other betters in one measure at no cost in the other."""
    order = np.lexsort((-second, -first))
    return order[np.diff(np.maximum.accumulate(second[order]), prepend=-np.inf) > 0]

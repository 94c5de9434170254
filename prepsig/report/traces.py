"""Small line charts, written as SVG directly, as every scan has some."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from prepsig.arrays import Floats

_WIDTH, _LEFT, _RIGHT, _LINE = 360, 38, 350, 14
# Paths are in whole numbers of this part of a pixel.
_FINE = 4


@dataclass(frozen=True)
class Trace:
    """Values that are not finite are left out. Only a trace with a ``name`` is in the legend."""

    x: Floats
    y: Floats
    colour: str
    name: str = ""
    dots: bool = False


@dataclass(frozen=True)
class Panel:
    """Its axis reaches 0 and at least ``least``, so that a still head looks still."""

    title: str
    traces: Sequence[Trace]
    height: int = 46
    least: tuple[float, ...] = ()


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    shown = escape("".join(filter(str.isprintable, text)))
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{shown}</text>'


def _span(values: Sequence[Floats], *more: float) -> tuple[float, float]:
    every = np.concatenate([*values, [0, *more]])
    low, high = every[np.isfinite(every)].min(), every[np.isfinite(every)].max()
    return low, high if high > low else low + 1


def _ticks(low: float, high: float, most: int) -> Floats:
    rough = (high - low) / most
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough * 0.999][0]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def _number(value: float) -> str:
    unit, suffix = next((own for own in ((1e6, "M"), (1e3, "k")) if abs(value) >= own[0]), (1, ""))
    return f"{value / unit:.3g}{suffix}".replace("-", "−")


def _path(x: Floats, y: Floats, trace: Trace) -> str:
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not known.size:
        return ""
    if len(known) > 2 * _WIDTH:  # the extremes of each pixel's points, so that no spike is lost
        parts = np.array_split(known, _WIDTH)
        known = np.unique([(own[y[own].argmin()], own[y[own].argmax()]) for own in parts])
    steps = np.diff(np.rint(_FINE * np.c_[x, y][known]).astype(int), axis=0, prepend=0).tolist()
    d = "".join(f"m{a} {b}h0" if trace.dots else f"{a} {b} " for a, b in steps)
    width = 4 if trace.dots else 1.2 if len(known) < 100 else 0.8
    return (
        f'<path d="{"" if trace.dots else "m"}{d}" stroke="{trace.colour}" fill="none" '
        f'stroke-width="{width * _FINE:g}" transform="scale({1 / _FINE})"/>'
    )


def _heading(panel: Panel, top: int) -> tuple[list[str], int]:
    """The title and the legend, which goes beside it if it is short; and where they end."""
    named = [trace for trace in panel.traces if trace.name]
    beside, parts = all(len(trace.name) < 3 for trace in named), [_text(2, top, panel.title)]
    for number, trace in enumerate(named):
        x = _RIGHT - 30 * (len(named) - number) if beside else _LEFT
        top += 0 if beside else _LINE
        parts.append(f'<path d="M{x} {top - 4}h9" stroke="{trace.colour}" stroke-width="3"/>')
        parts.append(_text(x + 14, top, trace.name))
    return parts, top + 9


def _plot(panel: Panel, top: int, across: tuple[float, float]) -> Iterator[str]:
    span, rows = _span([t.y for t in panel.traces], *panel.least), (top + panel.height, top)
    for tick in _ticks(*span, max(panel.height // 28, 3)):
        y = float(np.interp(tick, span, rows))
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd" stroke-width=".7"/>'
        yield _text(_LEFT - 4, y + 4, _number(tick), "end")
    for trace in panel.traces:
        x = np.interp(trace.x, across, (_LEFT, _RIGHT))
        yield _path(x, np.interp(trace.y, span, rows), trace)


def chart(panels: Sequence[Panel], x_label: str) -> bytes:
    """Panels above each other, over one axis."""
    across, parts, top = _span([t.x for panel in panels for t in panel.traces]), [], 0
    for panel in panels:
        heading, top = _heading(panel, top + _LINE + 3)
        parts += [*heading, *_plot(panel, top, across)]
        top += panel.height
    for tick in _ticks(*across, 7):
        x = float(np.interp(tick, across, (_LEFT, _RIGHT)))
        parts.append(_text(x, top + _LINE + 1, _number(tick), "middle"))
    parts.append(_text((_LEFT + _RIGHT) / 2, top + 2 * _LINE + 1, x_label, "middle"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {top + 2 * _LINE + 6}" '
        'font-family="sans-serif" font-size="11" fill="#333" stroke-linecap="round" '
        f'stroke-linejoin="round" style="background:#fff">{"".join(parts)}</svg>'
    ).encode()

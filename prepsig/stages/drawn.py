"""A quality check with its figure, before either is written."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, TypeAlias

from prepsig.results.checks import Check
from prepsig.study.choices import Choice

Drawn: TypeAlias = tuple[Check, bytes]


def drawn(
    kind: str,
    scan: str,
    choices: Iterable[Choice],
    numbers: Mapping[str, Any],
    figure: bytes = b"",
    **more: Any,
) -> Drawn:
    """``choices`` are those that it depends on. Numbers that are not finite are left out."""
    keys = {choice.key: (choice.step, choice.label) for choice in choices}
    known = {name: float(f"{value:.4g}") for name, value in numbers.items() if isfinite(value)}
    return Check(kind, scan, dict(keys.values()), list(keys), known, **more), figure

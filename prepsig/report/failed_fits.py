"""What the report says of failed kinetic fits: their counts by cause, and what to set."""

from collections.abc import Mapping
from typing import Any

from prepsig.errors import some_of
from prepsig.pet.fit_result import MAX_RELATIVE_ERROR, FitStatus
from prepsig.report.listings import Listing

_UNSTABLE = (
    "Fits with fewer free parameters fail less: use logan, or srtm2 or mrtm2 with a numeric "
    "k2_prime. If the tracer's BP can truly pass a bound, set min_bp or max_bp."
)
K2_PRIME_ADVICE = (
    "Where k2′ cannot be estimated from the high_binding regions, all fits of the scan fail. Under "
    "[pet], set high_binding to regions that have specific binding in every scan; or give the "
    "kinetic option a numeric k2_prime, as a blocking study needs."
)
FAILURE_RULE = (
    "A fit failed, and was treated as missing, if its outcome was on or beyond a bound or had a "
    f"standard error above {MAX_RELATIVE_ERROR:.0%} of 1 + BP_ND or of SUVR."
)
_UNSTABLE_FRACTION = 0.05
_CAUSES = [status for status in FitStatus if status != FitStatus.OK]


def _select_failures(summary: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    options = summary.get("fit_counts", {}).items()
    return {label: counts for label, counts in options if sum(counts.values()) > counts["ok"]}


def format_percent(fraction: float) -> str:
    """Return two significant digits, or three for 100%."""
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def _format_failure_rate(counts: Mapping[str, int]) -> str:
    return format_percent(1 - counts["ok"] / sum(counts.values()))


def describe_failed_fits(summary: Mapping[str, Any]) -> list[str]:
    """Return sentences for the opening of the report; none if no fit failed."""
    if not (failures := _select_failures(summary)):
        return []
    rates = some_of((f"{_format_failure_rate(counts)} of {n}" for n, counts in failures.items()), 6)
    sentences = [f"Failed kinetic fits are missing values: {rates}."]
    if any(
        sum(counts[cause.label] for cause in _CAUSES if cause >= FitStatus.ON_BOUND)
        > _UNSTABLE_FRACTION * sum(counts.values())
        for counts in failures.values()
    ):
        sentences[0] += f" {_UNSTABLE}"
    if any(counts[FitStatus.K2_PRIME_FAILED.label] for counts in failures.values()):
        sentences.append(K2_PRIME_ADVICE)
    return sentences


def tabulate_failed_fits(summary: Mapping[str, Any]) -> Listing | None:
    """Return each kinetic option's counts by cause, or None if no fit failed."""
    if not _select_failures(summary):
        return None
    rows = [
        [label, f"{sum(counts.values()):,}", _format_failure_rate(counts)]
        + [f"{counts[cause.label]:,}" for cause in _CAUSES]
        for label, counts in summary["fit_counts"].items()
    ]
    names = ["Kinetic option", "Fits", "Failed", *(cause.description for cause in _CAUSES)]
    return Listing(names, [False] + [True] * (len(names) - 1), rows, len(rows))

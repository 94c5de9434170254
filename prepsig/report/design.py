"""The parts of a design that the verdict and the methods text both name."""

from collections.abc import Mapping
from typing import Any


def list_covariates(summary: Mapping[str, Any]) -> list[str]:
    """Return the study's covariates, and the session order if it was added to them."""
    automatic = ["session order"] if summary.get("session_order") == "adjusted" else []
    return [*summary["study"]["design"].get("covariates", ()), *automatic]


def describe_units(summary: Mapping[str, Any]) -> list[str]:
    """Return a sentence on the clusters, if some participants share one."""
    participant_count = len(summary["participants"])
    if (unit_count := summary.get("independent_units", participant_count)) == participant_count:
        return []
    shared = "folds and permutations"
    if "participants_with_effect" in summary:
        shared = "their signs in any population-level test"
    return [
        f"The {participant_count} participants formed {unit_count} independent units by "
        f"{summary['study']['design']['unit']}, whose members shared {shared}."
    ]

"""The report's sentences on missing feature values."""

from collections.abc import Mapping
from typing import Any

from prepsig.report.failed_fits import format_percent
from prepsig.stats.failures import SCREENING_ALPHA
from prepsig.study.evaluation import UNFOLDED_SCORES


def describe_missing_values(summary: Mapping[str, Any]) -> list[str]:
    """Return the sentences that qualify the result, from the content of ``summary.json``."""
    sentences = []
    if count := summary.get("with_missing"):
        sentences.append(
            f"In {count} pipeline(s), up to {format_percent(summary['most_missing'])} of the "
            "values are missing, as where a region vanished or a fit failed."
        )
    if count := summary.get("with_omitted"):
        sentences.append(
            f"In {count} pipeline(s), up to {format_percent(summary['most_omitted'])} of the "
            "features are omitted from the test, because the rate of missing values depends on "
            "the target. The score and p-values are those of the other features."
        )
    return sentences


def describe_missing_value_methods(summary: Mapping[str, Any]) -> list[str]:
    """Return the methods sentences; none if a stored summary predates ``with_omitted``."""
    if "with_omitted" not in summary or not summary["with_missing"]:
        return []
    sentences = [
        "Missingness was tested for association with the target by permutation, by feature and by "
        f"each scan's count of missing values (p ≤ {SCREENING_ALPHA} each, or the smallest "
        "attainable p up to 0.05). Where it was associated, the affected features were omitted, "
        "and a pipeline with no feature left was given no p-value."
    ]
    if summary["study"]["inference"]["score"] not in UNFOLDED_SCORES:
        sentences.append(
            "For predictive models, other missing values were drawn at random given the scan's "
            "observed features, from a Gaussian copula factor model that was fitted to each "
            "training set without the labels."
        )
    return sentences

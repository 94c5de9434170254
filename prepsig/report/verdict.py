"""The result in plain sentences, from the summary alone."""

from collections.abc import Mapping
from typing import Any

from prepsig.errors import some_of
from prepsig.report.acquisition import describe_acquisition
from prepsig.report.design import describe_units, list_covariates
from prepsig.report.failed_fits import describe_failed_fits
from prepsig.report.missing_values import describe_missing_values
from prepsig.report.regions import describe_ttests
from prepsig.stats.group import DRIFT_REASON

SCORE_NAMES = {
    "distance": "negated distance",
    "brier": "negated Brier score",
    "auc": "AUC",
    "r2": "R²",
    "t": "largest |z|",
    "mahalanobis": "standardized distance",
}
CORRECTION_NAMES = {
    "stepdown": "studentized step-down",
    "max": "single-step maximum",
    "minp": "min-p",
}
_MAX_LISTED_SUSPECTS = 8


def score_name(summary: Mapping[str, Any]) -> str:
    score = str(summary["study"]["inference"]["score"])
    return SCORE_NAMES.get(score, score)


def get_correction(summary: Mapping[str, Any]) -> str:
    """Return the method of ``p_corrected``. A stored summary without the key used the maximum."""
    return str(summary.get("correction", "max"))


def compared(summary: Mapping[str, Any]) -> str:
    return " against ".join(summary["classes"]) or str(summary["study"]["design"]["target"])


def _leading_step(summary: Mapping[str, Any]) -> list[str]:
    steps = [term for term in summary["variance"] if len(term["steps"]) == 1]
    if len(steps) < 2:
        return []
    top = max(steps, key=lambda term: term["share"])
    interval = (
        "" if top["low"] is None else f" (95% interval {top['low']:.0%} to {top['high']:.0%})"
    )
    return [
        f"The step that changed the {score_name(summary)} most is {top['steps'][0]}, with "
        f"{top['share']:.0%} of its variance{interval}."
    ]


def _left_out(excluded: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in excluded.items():
        by_reason.setdefault(reason, []).append(name)
    parts = [f"{some_of(names, 4)}: {reason}" for reason, names in by_reason.items()]
    more = "; and others" * (len(parts) > 3)
    return f"{len(excluded)} participant(s) or scan(s) were left out. {'; '.join(parts[:3])}{more}."


def _of_the_whole(summary: Mapping[str, Any]) -> list[str]:
    overall, name = summary["overall"], score_name(summary)
    sentences = []
    is_unanimous = summary["significant_corrected"] == summary["pipelines"]
    if is_unanimous and overall["p_all"] <= summary["alpha"]:
        sentences.append(
            f"There is evidence that every pipeline works (p = {overall['p_all']:.3g})."
        )
    if "significant_weighted" in summary:
        sentences.append(
            "The study's weights apply only to p_weighted in pipelines.tsv, a separate correction."
        )
    uses_min_p = "significant_weighted" in summary or get_correction(summary) == "minp"
    if uses_min_p and overall["smallest_p_minp"] > summary["alpha"]:
        sentences.append("Weights and min-p need more permutations for this many pipelines.")
    sentences += _leading_step(summary)
    if summary["honest_score"] is not None:
        # Equal scores can differ in their last bit, and would then round apart.
        best, honest = (round(summary[key], 9) for key in ("best_score", "honest_score"))
        sentences.append(
            f"The best pipeline's {name} is {best:.3f}. Picking the best, and "
            f"scoring it on participants who had no part in that, gives {honest:.3f}."
        )
    return sentences


def _describe_level(summary: Mapping[str, Any]) -> list[str]:
    count, testable_count = len(summary["participants"]), summary["participants_testable"]
    if summary.get("level") == "population":
        scope = "The test is about the population: the effect must be consistent over participants."
    else:
        scope = "The test can show an effect in at least one participant, not in the population."
    individuals = (
        f"On their own, {summary['participants_with_effect']} of {count} participants show it"
    )
    if testable_count < count:
        individuals += f", of the {testable_count} whose design could"
    if bound := int(100 * summary.get("prevalence_low", 0)):
        prevalence = f"With 95% confidence, its prevalence in the population is at least {bound}%."
    else:
        prevalence = "Up to one in twenty would by chance."
        if "prevalence_low" in summary:
            prevalence += " The 95% lower bound on its prevalence is 0%."
    return [scope, f"{individuals}. {prevalence}"]


def _describe_suspects(summary: Mapping[str, Any]) -> list[str]:
    """One sentence for each reason. A stored summary may list no reasons."""
    is_series = "participants_with_effect" in summary
    default = DRIFT_REASON if is_series else "its missing values may predict the target"
    by_reason: dict[str, list[str]] = {}
    for pipeline, options in summary["suspect"].items():
        reason = summary.get("suspect_reasons", {}).get(pipeline, default)
        by_reason.setdefault(reason, []).append(options)
    return [
        f"{len(listed)} pipeline(s) have no valid test and are not counted. For each, {reason}: "
        + "; ".join(listed[:_MAX_LISTED_SUSPECTS])
        + ("; and more." if len(listed) > _MAX_LISTED_SUSPECTS else ".")
        for reason, listed in by_reason.items()
    ]


def _describe_count(summary: Mapping[str, Any]) -> list[str]:
    """The count of significant pipelines, and its division by score type."""
    alpha, total = summary["alpha"], summary["pipelines"]
    names, design = summary["classes"], summary["study"]["design"]
    if not names:
        task = f"find a relation to {design['target']}"
    else:
        task = f"tell {', '.join(names)} apart" if names[2:] else f"tell {' from '.join(names)}"
    if allowed := [*list_covariates(summary), *filter(None, [design.get("blocks")])]:
        task += f", allowing for {' and '.join(dict.fromkeys(allowed))},"
    if len(summary["suspect"]) == total:
        return [
            f"0 of {total} pipelines have a valid test, so the study cannot show whether they "
            f"{task.removesuffix(',')}."
        ]
    sentences = [
        f"{summary['significant_corrected']} of {total} pipelines {task} "
        f"after correction for trying them all "
        f"({CORRECTION_NAMES[get_correction(summary)]}, p ≤ {alpha}); "
        f"{summary['significant_uncorrected']} would without it."
    ]
    if summary["significant_corrected"] and "significant_distance" in summary:
        distance_count = summary["significant_distance"]
        sentences.append(
            f"The significant pipelines are {summary['significant_corrected'] - distance_count} by "
            f"{score_name(summary)} and {distance_count} by the Mahalanobis distance, which tests "
            "the class means and predicts no scan."
        )
    return sentences


def verdict(summary: Mapping[str, Any]) -> list[str]:
    """The first sentence is the answer, and the others qualify it."""
    alpha, total = summary["alpha"], summary["pipelines"]
    names, design = summary["classes"], summary["study"]["design"]
    sentences = _describe_count(summary)
    sentences += describe_acquisition(summary)
    if summary["smallest_p"] > alpha:
        sentences.append(
            f"No result could have been significant: with {summary['permutations']} relabellings, "
            f"the smallest p that this design gives is {summary['smallest_p']:.3g}."
        )
    elif len(summary["suspect"]) < total:
        if get_correction(summary) == "max" and summary["critical_score"] is not None:
            noun = "predictive pipeline" if "significant_distance" in summary else "pipeline"
            sentences.append(
                f"To survive, a {noun}'s {score_name(summary)} had to exceed "
                f"{summary['critical_score']:.3f}."
            )
        sentences.append(
            f"The smallest p that the {summary['permutations']:,} permutations could give is "
            f"{summary['smallest_p']:.3g}."
        )
    sentences += describe_ttests(summary)
    if not names and summary["permuted"] in ("within participants", "within units"):
        sentences.append(f"Only changes of {design['target']} {summary['permuted']} were tested.")
    sentences += describe_units(summary)
    if summary["study"]["inference"]["score"] == "r2" and (summary["best_score"] or 0) <= 0:
        sentences.append("No pipeline predicts it better than its mean does.")
    if "overall" in summary and total > max(1, len(summary["suspect"])):
        sentences += _of_the_whole(summary)
    count = len(summary["participants"])
    if "participants_with_effect" in summary and count > 1:
        sentences += _describe_level(summary)
        if summary["independent_orders"] < count:
            sentences.append(
                "Participants share their relabellings of trials, and of blocks that came in the "
                "same order, because a drift that favours an order does so in all of them."
            )
    if adjusted_for := summary.get("effects_adjusted_for"):
        sentences.append(
            f"The effect sizes in effects.tsv are adjusted for {', '.join(adjusted_for)}."
        )
    sentences += _describe_suspects(summary)
    sentences += describe_missing_values(summary)
    sentences += describe_failed_fits(summary)
    if summary["excluded"]:
        sentences.append(_left_out(summary["excluded"]))
    return sentences + list(summary["notes"])

"""What the report says of the t-tests: which regions differ, and in which direction."""

from collections.abc import Mapping
from typing import Any

from prepsig.report.listings import Listing

_MAX_NAMED_REGIONS = 4


def get_feature_noun(summary: Mapping[str, Any]) -> str:
    """Return what one feature of the study is."""
    features = summary["study"]["evaluation"]["features"]
    return {"connectivity": "connection", "voxel": "voxel"}.get(features, "region")


def _get_direction_phrases(summary: Mapping[str, Any]) -> dict[str | None, str]:
    classes, target = summary["classes"], summary["study"]["design"]["target"]
    if classes:
        higher, lower = (f"{classes[1]} is {way} than {classes[0]}" for way in ("higher", "lower"))
    else:
        higher, lower = (f"values {way} with {target}" for way in ("increase", "decrease"))
    mixed = "the direction depends on the preprocessing"
    return {"higher": higher, "lower": lower, "mixed": mixed, None: "the classes differ"}


def _describe_regions(summary: Mapping[str, Any]) -> str:
    tests, noun = summary["ttests"], get_feature_noun(summary)
    if not tests["tested_pipelines"]:
        return f"No pipeline has valid t-tests, so no {noun} was tested."
    method = f"t-tests corrected over {noun}s and preprocessing pipelines"
    if summary["study"]["inference"]["score"] != "t":
        method += " (a separate family from the models' tests)"
    if not (region_count := tests["significant_regions"]):
        return f"No single {noun} is significant in {method}."
    clauses = []
    for direction, phrase in _get_direction_phrases(summary).items():
        count = (tests["directions"] or {None: region_count}).get(direction, 0)
        names = [entry["region"] for entry in tests["regions"] if entry["direction"] == direction]
        names = names[:_MAX_NAMED_REGIONS]
        if count > len(names):
            names.append(f"{count - len(names):,} more" if names else f"{count:,}")
        if count:
            listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            clauses.append(f"{phrase} in {listed}")
    subject = f"1 {noun} is" if region_count == 1 else f"{region_count:,} {noun}s are"
    return f"In {method}, {subject} significant in at least one pipeline: {'; '.join(clauses)}."


def describe_ttests(summary: Mapping[str, Any]) -> list[str]:
    """Return sentences for the opening of the report; none if the summary has no t-tests."""
    tests = summary.get("ttests", {})
    sentences = [_describe_regions(summary)] if "regions" in tests else []
    if count := tests.get("discordant_pipelines"):
        noun = get_feature_noun(summary)
        sentences.append(
            f"In {count} pipeline(s), the pipeline's test and its {noun}s' tests fall on different "
            f"sides of {summary['alpha']}. A {noun} is compared with the largest |z| of all "
            f"{noun}s and pipelines, and a pipeline is tested as a whole, with "
            f'correction = "{summary["correction"]}".'
        )
    return sentences


def tabulate_regions(summary: Mapping[str, Any]) -> Listing | None:
    """Return the significant regions, or None if there are none."""
    tests = summary.get("ttests", {})
    if not tests.get("regions"):
        return None
    phrases = _get_direction_phrases(summary)
    rows = [
        [
            entry["region"],
            phrases[entry["direction"]],
            f"{entry['significant_pipelines']} of {tests['tested_pipelines']}",
            " to ".join(dict.fromkeys(f"{entry[key]:.2f}" for key in ("min_t", "max_t"))),
            f"{entry['p_corrected']:.2g}",
        ]
        for entry in tests["regions"]
    ]
    names = [get_feature_noun(summary).capitalize(), "Finding", "Significant pipelines"]
    names += ["t over pipelines", "Smallest corrected p"]
    return Listing(names, [False, False, True, True, True], rows, tests["significant_regions"])


def describe_ttest_methods(summary: Mapping[str, Any]) -> list[str]:
    """Return sentences for the methods text; none if the summary has no t-tests."""
    if "ttests" not in summary:
        return []
    noun = get_feature_noun(summary)
    if summary["study"]["inference"]["score"] == "t":
        text = f"Each {noun}'s t-test was"
    else:
        text = (
            f"As a separate family of tests, each {noun} was given a t-test that does not assume "
            "equal variances. On the same permutations, it was"
        )
    sentences = [
        f"{text} corrected by the single-step maximum of |z| over all {noun}s and preprocessing "
        "pipelines."
    ]
    if draw_count := summary["ttests"].get("bootstrap_draws"):
        sentences.append(
            "The t-tests' p-values were the larger of those from the permutations and from a wild "
            f"bootstrap ({draw_count:,} Rademacher draws, HC2 standard errors)."
        )
    return sentences

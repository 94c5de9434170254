"""The methods text, with its references, from what the summary says was run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

from prepsig.report.design import describe_units, list_covariates
from prepsig.report.failed_fits import FAILURE_RULE
from prepsig.report.missing_values import describe_missing_value_methods
from prepsig.report.regions import describe_ttest_methods
from prepsig.report.verdict import compared, get_correction, score_name
from prepsig.stats.inference import DISTANCE_SCORE
from prepsig.study.evaluation import UNFOLDED_SCORES

_MAXIMUM = (
    "Nørgaard et al. (2019), Preprocessing, Prediction and Significance: Framework and Application "
    "to Brain Imaging."
)
_NPAIRS = "Strother et al. (2002), NeuroImage 15:747."
_NIPYPE = "Gorgolewski et al. (2011), Frontiers in Neuroinformatics 5:13."
_STEP_DOWN = "Westfall and Young (1993), Resampling-Based Multiple Testing. Wiley."
_CONDITIONAL = "Berrett et al. (2020), Journal of the Royal Statistical Society B 82:175."
_HALVES = "which predicted each other and whose maps were correlated"
_CORRECTIONS = {
    "stepdown": (
        "the scores were studentized and corrected by the step-down maximum over all pipelines",
        _STEP_DOWN,
    ),
    "max": ("each score was set against every permutation's maximum over all pipelines", _MAXIMUM),
    "minp": (
        "each p-value was set against every permutation's minimum over all pipelines",
        _STEP_DOWN,
    ),
}
_MOST_LISTED = 12


@dataclass(frozen=True)
class Methods:
    paragraphs: list[str]
    references: list[str]

    def markdown(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"([\\`*_<>&#|]|\](?=[(:]))", r"\\\1", " ".join(text.split()))

        listed = "\n".join(f"{n}. {plain(text)}" for n, text in enumerate(self.references, 1))
        parts = ["# Methods", *map(plain, self.paragraphs), "## References", listed]
        return "\n\n".join(parts) + "\n"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _merged(sentences: list[str]) -> list[str]:
    """Those that differ in one number become one, which lists the numbers."""
    alike: dict[str, list[list[str]]] = {}
    for text in dict.fromkeys(sentences):
        parts = re.split(r"(?<![\w.])(\d+(?:\.\d+)?)(?!\w)", text)
        alike.setdefault("".join(parts[::2]), []).append(parts)
    merged: list[str] = []
    for own in alike.values():
        columns = [list(dict.fromkeys(column)) for column in zip(*own, strict=True)]
        if sum(len(column) > 1 for column in columns) > 1:
            merged += map("".join, own)
        else:
            merged.append("".join(map(_either, columns)))
    return merged


def _either(values: list[str]) -> str:
    if len(values) > _MOST_LISTED:
        return f"one of {len(values)} values from {values[0]} to {values[-1]}"
    return " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))


def _step(name: str, labels: list[str], texts: list[str]) -> str:
    name = name.replace("_", " ")
    listed = "; ".join(labels[:_MOST_LISTED]) + "; and others" * (len(labels) > _MOST_LISTED)
    ways = _merged(list(filter(None, texts)))
    if len(labels) == 1 and ways:
        return ways[0]
    if len(ways) > 1:
        ways = [f"({letter}) {way}" for letter, way in zip(ascii_lowercase, ways, strict=False)]
    return " ".join([f"The {name} step had {counted(len(labels), 'option')} ({listed}).", *ways])


def _evaluation(summary: Mapping[str, Any]) -> str:
    study, name = summary["study"], score_name(summary)
    evaluation = study["evaluation"]
    if "independent_orders" in summary:
        if evaluation["scheme"] == "cv":
            how = f"cross-validated in up to {evaluation['folds']} folds"
        else:
            how = f"split in halves, {_HALVES}"
        return f"Each participant's runs were {how}. The score was the group's mean {name}."
    if evaluation["scheme"] == "npairs":
        split = f"split in halves {evaluation['splits']} times, {_HALVES}"
        return f"The participants were {split}. The score was the {name}."
    if study["inference"]["score"] == "t":
        return f"The score was the {name} over features."
    if study["inference"]["score"] == DISTANCE_SCORE:
        return f"The score was the {name}."
    subject = "score of the predictive models" if "significant_distance" in summary else "score"
    return (
        f"The {subject} was the {name} in {evaluation['repeats']} repeats of "
        f"{evaluation['folds']}-fold cross-validation, with a participant's scans in one fold"
        f"{' and the classes weighed equally' * bool(summary['classes'])}."
    )


def methods(summary: Mapping[str, Any]) -> Methods:
    study = summary["study"]
    references: list[str] = []
    design, cited = study["design"], summary.get("cited", {})

    def cite(text: str, *works: str) -> str:
        references.extend(work for work in dict.fromkeys(works) if work and work not in references)
        numbers = sorted({references.index(work) + 1 for work in works if work})
        return f"{text[:-1]} {numbers}." if numbers else text

    versions, from_table = summary["versions"], study["modality"] == "table"
    first = [
        f"The analysis of {compared(summary)} took "
        f"{counted(len(summary['participants']), 'participant')} through "
        f"{counted(summary['pipelines'], 'pipeline')}, with prepsig {versions['prepsig']}.",
        "The features were made by other tools."
        if from_table
        else cite(f"It ran on Nipype {versions['nipype']}.", _NIPYPE),
        *[f"Of further participants or scans, it left out {len(summary['excluded'])}."]
        * bool(summary["excluded"]),
        *(
            cite(_step(step, summary["options"][step], texts), *cited.get(step, ()))
            for step, texts in summary["methods"].items()
        ),
        *summary.get("input_methods", ()),
        *([FAILURE_RULE] if "fit_counts" in summary else []),
    ]
    second = [cite(_evaluation(summary), *[_NPAIRS] * (study["evaluation"]["scheme"] == "npairs"))]
    second += describe_missing_value_methods(summary)
    second += describe_units(summary)
    if covariates := list_covariates(summary):
        is_unfolded = study["inference"]["score"] in UNFOLDED_SCORES
        where = "" if is_unfolded else " within each training set"
        if "significant_distance" in summary:
            where += " (for the distance, over all scans)"
        types = design.get("covariate_types", {})
        named = [f"{name} ({types[name]})" if name in types else name for name in covariates]
        text = (
            f"The features were adjusted for {', '.join(named)}{where}, and permutations kept "
            "the target's relation to them."
        )
        second.append(cite(text, _CONDITIONAL))
    blocks = f", within each {design['blocks']}," if "blocks" in design else ""
    correction, work = _CORRECTIONS[get_correction(summary)]
    text = (
        f"Labels were permuted {summary['permuted']}{blocks} {summary['permutations']:,} times "
        f"(seed {summary['seed']}), and {correction}, which controls the family-wise error."
    )
    second.append(cite(text, _MAXIMUM, work))
    if "significant_distance" in summary and get_correction(summary) == "max":
        second.append("The two scores had separate maxima, combined by Bonferroni's rule.")
    if summary.get("distance_bootstrap"):
        second.append(
            "To allow for unequal variances, the distance was also tested by a wild bootstrap of "
            f"the participants ({summary['permutations']:,} draws of Rademacher signs), and its "
            "p-values were the larger of the two tests'."
        )
    if summary.get("level") == "population":
        second.append(
            "For inference about the population, the signs of the participants' winsorized "
            "effects were also flipped, and each p-value was the larger of the two tests'."
        )
    if suspect_count := len(summary.get("suspect_reasons", ())):
        second.append(
            f"The correction left out {counted(suspect_count, 'pipeline')} with no valid test."
        )
    if "significant_weighted" in summary:
        text = "A min-p correction with a weight for each pipeline was computed too."
        second.append(cite(text, _STEP_DOWN))
    second += describe_ttest_methods(summary)
    if adjusted_for := summary.get("effects_adjusted_for"):
        second.append(
            f"Effect sizes were adjusted for {', '.join(adjusted_for)} by least squares, with "
            "heteroscedasticity-robust, uncorrected 95% confidence intervals."
        )
    cite("", *summary["citations"])
    return Methods([" ".join(first), " ".join(second)], references)

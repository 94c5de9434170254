"""What any design hands on once it is scored, and the tables that all designs have."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from prepsig.arrays import Floats
from prepsig.plan.types import Cohort
from prepsig.results.checks import provenance
from prepsig.results.files import write_json
from prepsig.results.long_tables import numbers, write_lines
from prepsig.results.summary import summarise
from prepsig.results.tsv import write_rows, write_table
from prepsig.stats.inference import PermutationTest
from prepsig.stats.robustness import compute_overall
from prepsig.stats.variance import variance_shares
from prepsig.study.pipelines import choices_of
from prepsig.study.result_columns import UNEXPLAINED_TERM, get_header


@dataclass(frozen=True)
class Outcome:
    """``columns`` go into ``pipelines.tsv``, and ``about`` into the summary.

    ``resampled`` is pipelines × resamples of the participants, or NaN.
    """

    columns: Mapping[str, Floats]
    about: Mapping[str, Any]
    resampled: Floats
    honest_score: float | None


def get_test_columns(test: PermutationTest, measures: Mapping[str, Floats]) -> dict[str, Any]:
    """Return the columns of ``pipelines.tsv`` that follow the steps, including ``measures``."""
    columns = {
        "score": test.scores,
        "score_type": None if test.matrix.is_primary.all() else test.matrix.score_types,
        "p_uncorrected": test.p_uncorrected,
        "p_corrected": test.p_corrected,
        **measures,
        "suspect": test.suspect.astype(int),
        "p_stepdown": test.p_stepdown,
        "p_minp": test.p_minp,
        "p_weighted": test.p_weighted,
        "weight": test.weights,
        "p_max": test.p_max,
        "critical_score": test.critical_scores,
        "suspect_reason": [reason or None for reason in test.suspect_reasons],
    }
    return {name: column for name, column in columns.items() if column is not None}


def write_outcome(
    folder: Path, cohort: Cohort, test: PermutationTest, outcome: Outcome, notes: Sequence[str] = ()
) -> None:
    """The summary is written last, and lists all that the folder then holds.

    ``notes`` are what the participant level found in the images; they follow the planner's.
    """
    pipelines = cohort.pipelines
    ids = [pipeline.id for pipeline in pipelines]
    labels = {step: [p.labels[step] for p in pipelines] for step in pipelines[0].labels}
    columns = {"pipeline": ids, **labels, **get_test_columns(test, outcome.columns)}
    assert {*columns} <= {*get_header("pipelines", labels)}, "a column's name is not reserved"
    write_table(folder / "pipelines.tsv", columns)
    write_lines(folder / "null.tsv", ids, zip(numbers(test.null)))

    is_counted = test.matrix.is_primary & ~test.suspect
    shares = variance_shares(labels, test.scores, outcome.resampled, is_counted)
    rows = (
        [":".join(own.steps) or UNEXPLAINED_TERM, own.share, own.low, own.high] for own in shares
    )
    write_rows(folder / "variance.tsv", ["term", "share", "ci_low", "ci_high"], rows)
    findings = {
        "overall": asdict(compute_overall(test)),
        "honest_score": outcome.honest_score,
        **provenance(cohort),
        "notes": [*cohort.notes, *notes],
        "cited": {
            step: sorted({own.declaration.citation for own in choices_of(pipelines, step)} - {""})
            for step in labels
        },
        "variance": list(map(asdict, shares)),
        "tables": sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*")),
    }
    write_json(folder / "summary.json", summarise(cohort, test, outcome.about) | findings)

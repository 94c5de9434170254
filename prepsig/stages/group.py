"""The end of the group level: ``group/`` and the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from prepsig.plan.types import Cohort
from prepsig.report.failure import clear_failure
from prepsig.results.acquisition import write_acquisition
from prepsig.results.checks import describe_incomplete_scans
from prepsig.results.folder import REPORT, new_group
from prepsig.results.outcome import write_outcome
from prepsig.results.scores import Scores, load_scores
from prepsig.stages.group_scans import Features, load_features, write_scans
from prepsig.stages.group_series import write_series
from prepsig.stages.score_files import load_test


def write_group(
    cohort: Cohort,
    score_files: Sequence[Path],
    test_file: Path,
    output_dir: Path,
    gathered: Features | Scores | None = None,
) -> Path:
    """The tables, the summary and the report, whose path it returns.

    What was ``gathered`` for the test is by default read again from the participants' results.
    """
    from prepsig.report.page import write_report  # matplotlib is slow to import, for one node

    weights = np.array(cohort.weights) if cohort.weights else None
    test = replace(load_test(test_file)[1], weights=weights)
    with new_group(output_dir, cohort.key) as staging:
        clear_failure(output_dir)
        folder = staging / "group"
        if gathered is None and cohort.study.of_series:
            gathered = load_scores(cohort, output_dir, staging)
        if isinstance(gathered, Scores):
            outcome = write_series(folder, cohort, gathered, output_dir, test)
        else:
            features = gathered or load_features(cohort, output_dir)
            outcome = write_scans(folder, cohort, features, test, score_files)
        acquisition = write_acquisition(folder, cohort, output_dir)
        outcome = replace(outcome, about={**outcome.about, **acquisition})
        write_outcome(folder, cohort, test, outcome, describe_incomplete_scans(cohort, output_dir))
        write_report(staging, output_dir)
    return output_dir / REPORT

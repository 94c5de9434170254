"""The numbers of valid and failed kinetic fits, for the summary."""

from collections.abc import Sequence

import numpy as np

from prepsig.arrays import Ints
from prepsig.pet.fit_result import FitStatus
from prepsig.results.manifest import Stored
from prepsig.study.pipelines import Pipeline


def get_fit_counts(results: Sequence[Stored]) -> Ints:
    """Return one participant's counts, (n_pipelines, len(FitStatus)). BOLD has only zeros."""
    no_fits = np.zeros(len(FitStatus), int)
    return np.array([result.arrays.get("fit_counts", no_fits) for result in results])


def summarize_fit_counts(
    pipelines: Sequence[Pipeline], counts: Sequence[Ints] | Ints
) -> dict[str, dict[str, int]]:
    """Return, for each kinetic option, its number of fits with each status.

    ``counts`` has a row for each pipeline. Pipelines that differ only in their predictive model
    share their fits, which are counted once.
    """
    distinct = {
        p.features_key: (p["kinetic"].label, row) for p, row in zip(pipelines, counts, strict=True)
    }
    totals: dict[str, Ints] = {}
    for label, row in distinct.values():
        totals[label] = totals.get(label, 0) + row
    return {
        label: {status.label: int(row[status]) for status in FitStatus}
        for label, row in totals.items()
    }

"""``ttests.tsv``, and the summary of which regions differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from prepsig.arrays import Floats
from prepsig.results.long_tables import cells, numbers, write_lines
from prepsig.stats.corrections import ALPHA
from prepsig.stats.feature_tests import FeatureTests
from prepsig.study.pipelines import Pipeline
from prepsig.study.result_columns import get_header

MAX_LISTED_REGIONS = 100


def select_distinct_preprocessing(pipelines: Sequence[Pipeline]) -> list[int]:
    """Return the index of one pipeline per preprocessing: that of the first model by label."""
    first_index: dict[tuple[str, ...], int] = {}
    for index in sorted(range(len(pipelines)), key=lambda index: pipelines[index].model.label):
        first_index.setdefault(pipelines[index].slugs, index)
    return sorted(first_index.values())


def write_ttests(
    output_directory: Path,
    pipelines: Sequence[Pipeline],
    regions: Sequence[Sequence[str]],
    tests: FeatureTests,
) -> None:
    """Write a row per pipeline and region. Only a study of ``ttest`` has a ``model`` column.

    Parameters
    ----------
    output_directory : Path
    pipelines, regions : sequence
        The tested pipelines, and each one's region names, in the order of ``tests``.
    tests : FeatureTests
    """
    has_model = pipelines[0].model.is_built_in("ttest")
    steps = [step for step in pipelines[0].labels if step != "model" or has_model]
    region_cells = {name: cells([name]) for name in set().union(*regions)}

    def format_lines() -> Iterator[tuple[str, ...]]:
        for index, (pipeline, names) in enumerate(zip(pipelines, regions, strict=True)):
            suspect = np.full(len(names), tests.suspect[index])
            columns = tests.t[index], tests.z[index], tests.p_corrected[index], suspect
            prefix = cells([pipeline.id, *(pipeline.labels[step] for step in steps)])
            name_cells = map(region_cells.__getitem__, names)
            yield from zip(repeat(prefix), name_cells, numbers(np.column_stack(columns)))

    write_lines(output_directory / "ttests.tsv", get_header("ttests", steps), format_lines())


def count_discordant_pipelines(tests: FeatureTests, p_corrected: Floats) -> int:
    """Count the significant pipelines without a significant feature, and the reverse."""
    has_significant_feature = np.array([(p <= ALPHA).any() for p in tests.p_corrected])
    return int((has_significant_feature != (p_corrected <= ALPHA)).sum())


def summarize_regions(
    regions: Sequence[Sequence[str]], tests: FeatureTests, class_count: int
) -> dict[str, Any]:
    """Summarize the significant regions, most significant first, for ``summary.json``.

    Parameters
    ----------
    regions : sequence of sequence of str
        Each pipeline's region names.
    tests : FeatureTests
    class_count : int
        With more than two classes a t has no sign, so no region has a direction.
    """
    valid = np.flatnonzero(~tests.suspect).tolist()
    names = sorted(set().union(*(regions[index] for index in valid)))
    column_index = {name: index for index, name in enumerate(names)}
    t, p = np.full((2, len(valid), len(names)), np.nan)
    for row, index in enumerate(valid):
        columns = [column_index[name] for name in regions[index]]
        t[row, columns], p[row, columns] = tests.t[index], tests.p_corrected[index]
    entries: list[dict[str, Any]] = []
    for column in np.flatnonzero((p <= ALPHA).any(axis=0)):
        significant_t = t[p[:, column] <= ALPHA, column]
        signs = {"higher" if value > 0 else "lower" for value in significant_t}
        direction = signs.pop() if len(signs) == 1 else "mixed"
        entries.append(
            {
                "region": names[column],
                "direction": direction if class_count <= 2 else None,
                "significant_pipelines": len(significant_t),
                "min_t": float(np.nanmin(t[:, column])),
                "max_t": float(np.nanmax(t[:, column])),
                "p_corrected": float(np.nanmin(p[:, column])),
            }
        )
    entries.sort(
        key=lambda entry: (
            entry["p_corrected"],
            -entry["significant_pipelines"],
            -round(max(entry["max_t"], -entry["min_t"]), 9),
        )
    )
    return {
        "tested_pipelines": len(valid),
        "tested_regions": len(names),
        "significant_regions": len(entries),
        "directions": dict(Counter(entry["direction"] for entry in entries if entry["direction"])),
        "regions": entries[:MAX_LISTED_REGIONS],
    }

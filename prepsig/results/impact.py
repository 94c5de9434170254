"""The impact of each option: ``impact.tsv``, and ``impact_levels.tsv``."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from prepsig.arrays import Bools, Floats, Strings
from prepsig.results.tsv import write_rows
from prepsig.stats.effects import IMPACT, impact
from prepsig.study.choices import BestOf, Choice
from prepsig.study.pipelines import Pipeline, choices_of
from prepsig.study.result_columns import get_header

_ANY = "any"
_Rows: TypeAlias = list[list[object]]


def _is_tuned(choice: Choice) -> bool:
    return any(isinstance(value, BestOf) for _, value in choice.parameters)


def write_impact(
    folder: Path,
    pipelines: Sequence[Pipeline],
    measures: str | Strings,
    merit: Floats,
    suspect: Bools | bool = False,
) -> None:
    """Each option against its step's first, over the pairs of pipelines that differ only in that.

    ``merit`` is independent units × pipelines, higher being better. Cross-validated participants
    share their training data, so there the whole cohort is one unit and there is no test.
    ``measures`` names the score of all pipelines or of each. No pair has two different measures,
    or a ``suspect`` pipeline.
    """
    measures, steps = np.full(len(pipelines), measures, object), list(pipelines[0].labels)
    is_valid = ~np.full(len(pipelines), suspect)
    overall: _Rows = []
    by_level: _Rows = []
    for measure in dict.fromkeys(measures):
        subset = measures == measure
        tables = _compare_options(
            list(compress(pipelines, subset)), measure, merit[:, subset], is_valid[subset]
        )
        overall += tables[0]
        by_level += tables[1]
    write_rows(folder / "impact.tsv", get_header("impact", steps), overall)
    write_rows(folder / "impact_levels.tsv", get_header("impact_levels", steps), by_level)


def _compare_options(
    pipelines: Sequence[Pipeline], measure: str, merit: Floats, is_valid: Bools
) -> tuple[_Rows, _Rows]:
    """The rows of both tables, for pipelines of one measure."""
    labels = [pipeline.labels for pipeline in pipelines]
    number, steps = {tuple(own.values()): j for j, own in enumerate(labels)}, list(labels[0])
    overall: _Rows = []
    by_level: _Rows = []
    for step in steps:
        options = [choice.label for choice in choices_of(pipelines, step)]
        valid_options = {row[step] for row in compress(labels, is_valid)}
        first = min(options, key=lambda option: option not in valid_options)
        paired: dict[str, list[tuple[int, int]]] = {}
        for j, own in enumerate(labels):
            twin = number.get(tuple((own | {step: first}).values()))
            if twin is not None and is_valid[j] and is_valid[twin]:
                paired.setdefault(own[step], []).append((j, twin))
        options.remove(first)
        for option in options:
            pairs = paired.get(option)
            if not pairs:
                overall.append([step, option, first, measure, 0, *[None] * len(IMPACT)])
                continue
            gains = np.column_stack([merit[:, j] - merit[:, twin] for j, twin in pairs])
            cells, members = zip(*_levels([labels[j] for j, _ in pairs]), strict=True)
            means = np.column_stack([gains[:, own].mean(axis=1) for own in members])
            statistics = impact(means)
            # A value that is chosen and scored on the same runs gains on pure noise.
            if step == "model" and any(_is_tuned(pipelines[j].model) for j in pairs[0]):
                statistics[IMPACT.index("p_wilcoxon")] = np.nan
            rows = [[measure, len(own), *x] for own, x in zip(members, statistics.T, strict=True)]
            overall.append([step, option, first, *rows[0]])
            by_level += [
                [step, first, *c, *row] for c, row in zip(cells[1:], rows[1:], strict=True)
            ]
    return overall, by_level


def _levels(labels: Sequence[dict[str, str]]) -> Iterator[tuple[list[str], list[int]]]:
    """Subsets of pipelines: all, those at each level of a step, and each on its own.

    A subset comes with a cell for each step: the option that its members share, or "any".
    """
    everyone = list(range(len(labels)))
    varied = [name for name in labels[0] if len({own[name] for own in labels}) > 1]
    subsets = [everyone]
    for name in varied:
        levels: dict[str, list[int]] = {}
        for j in everyone:
            levels.setdefault(labels[j][name], []).append(j)
        subsets += levels.values()
    subsets += [[j] for j in everyone]
    for own in dict.fromkeys(map(tuple, subsets)):
        shared = [{labels[j][name] for j in own} for name in labels[0]]
        yield [found.pop() if len(found) == 1 else _ANY for found in shared], list(own)
